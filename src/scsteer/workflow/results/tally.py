"""The engine's task: edits run over one chunk of cells, and what is kept of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from scsteer.data.cells import Chunk
from scsteer.models.backbone import State
from scsteer.steering.edits import Edit
from scsteer.steering.engine import Steering
from scsteer.steering.moments import Moments
from scsteer.steering.nearness import nearest
from scsteer.workflow.tasks import Machine


class Outputs(NamedTuple):
    """A batch's decoded cells, and those of them that the first edit reached, by their rows in the object."""

    rows: np.ndarray
    baseline: np.ndarray
    reached: np.ndarray
    steered: np.ndarray


@dataclass
class Tally:
    """What some cells add to a result."""

    moments: list[Moments]
    rows: np.ndarray
    marks: np.ndarray
    fired: np.ndarray
    """Whether each edited feature fires in each cell (features, cells), if the cell is chosen."""
    sizes: np.ndarray
    """Each edit's size (edits, cells); 0 where it did not reach."""
    distances: np.ndarray
    """To the nearest real cell (1 + edits, cells): unedited, then under each edit. NaN where not measured."""
    outputs: list[Outputs] = field(default_factory=list)

    PER_CELL = ("rows", "marks", "fired", "sizes", "distances")

    @classmethod
    def joined(cls, tallies: Iterable["Tally"]) -> Self:
        """The sum, in the order given, so that it does not depend on who worked fastest."""
        moments: list[Moments] = []
        per_cell, outputs = [], []
        for tally in tallies:
            moments = moments or [Moments() for _ in tally.moments]
            for total, more in zip(moments, tally.moments, strict=True):
                total += more
            per_cell.append([getattr(tally, name) for name in cls.PER_CELL])
            outputs += tally.outputs
        rows, marks, fired, sizes, distances = (np.concatenate(parts, axis=-1) for parts in zip(*per_cell, strict=True))
        return cls(moments, rows, marks, fired, sizes, distances, outputs)


class Reference(NamedTuple):
    """Real cells' sketched outputs and seeds, and the matrix that sketches an output."""

    sketches: Tensor
    seeds: Tensor
    matrix: Tensor
    share: float
    """The largest share of a batch's cells to measure. A median needs no more than a sample."""

    def to(self, device: torch.device) -> "Reference":
        return Reference(self.sketches.to(device), self.seeds.to(device), self.matrix.to(device), self.share)


@dataclass(frozen=True)
class SteerJob:
    edits: Sequence[Edit]
    genes: Tensor
    """The model's genes to decode. The first `n_tested` are summed."""
    n_tested: int
    pseudobulk: bool = False
    keep_outputs: bool = False
    everyone: bool = False
    reference: Reference | None = None

    def __call__(self, machine: Machine, chunk: Chunk, chosen: np.ndarray, strata: np.ndarray) -> Tally:
        device = machine.device
        reference = self.reference and self.reference.to(device)
        on_device = ([edit.to(device) for edit in self.edits], self.genes.to(device), reference)
        return Tally.joined(machine.map(partial(self._batch, machine, *on_device, chosen, strata), chunk))

    def _batch(
        self,
        machine: Machine,
        edits: list[Edit],
        genes: Tensor,
        reference: Reference | None,
        chosen: np.ndarray,
        strata: np.ndarray,
        state: State,
        cells: Chunk,
        where: np.ndarray,
    ) -> Tally:
        chosen, strata = chosen[where] & (cells.n_detected > 0), strata[where]
        edited = torch.from_numpy(chosen).to(machine.device)
        steering = Steering(
            machine.model, machine.sae, state, edits, chosen=edited, genes=genes, everyone=self.everyone
        )
        fired = steering.active.cpu().numpy().T & chosen
        sizes = np.zeros((len(edits), len(cells)), np.float32)
        distances = np.full((1 + len(edits), len(cells)), np.nan, np.float32)
        tally = Tally([], cells.rows, cells.marks, fired, sizes, distances)
        for number, outcome in enumerate(steering.outcomes()):
            rows = outcome.rows.cpu().numpy()
            sizes[number, rows] = outcome.size.cpu().numpy()
            before, after = outcome.baseline[:, : self.n_tested], outcome.steered[:, : self.n_tested]
            tally.moments.append(
                Moments.of(before, after, strata[rows], cells.totals[rows] if self.pseudobulk else None)
            )
            if reference is not None and len(rows):
                some = np.argsort(cells.seeds[rows])[: int(np.ceil(reference.share * len(cells)))]
                measured, among = rows[some], torch.from_numpy(some).to(machine.device)
                if np.isnan(distances[0, measured]).any():
                    distances[0, measured] = _distances(outcome.baseline[among], cells.seeds[measured], reference)
                distances[1 + number, measured] = _distances(outcome.steered[among], cells.seeds[measured], reference)
            if self.keep_outputs:
                decoded, baseline, steered = (
                    t.cpu().numpy() for t in (steering.rows, steering.baseline, outcome.steered)
                )
                tally.outputs.append(Outputs(cells.rows[decoded], baseline, cells.rows[rows], steered))
        return tally


def _distances(output: Tensor, seeds: np.ndarray, reference: Reference) -> np.ndarray:
    itself = torch.from_numpy(seeds).to(output.device)[:, None] == reference.seeds
    return nearest(output[:, : len(reference.matrix)] @ reference.matrix, reference.sketches, itself).cpu().numpy()
