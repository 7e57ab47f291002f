"""Running a result's edits: the engine's job on one chunk of cells, and what is kept of it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from scsteer.data.genes import GeneIndex
from scsteer.features.fit import Fit, Reference
from scsteer.features.weights import restore_sae
from scsteer.models.backbone import Backbone, State
from scsteer.models.devices import Batcher
from scsteer.results.layers import Values, cell_checksums, row_checksums
from scsteer.results.result import EditSettings
from scsteer.runner import Chunk, Runner
from scsteer.sae.autoencoder import SAE
from scsteer.sae.products import product
from scsteer.steering.edits import Edit
from scsteer.steering.engine import Outcome, Steering
from scsteer.steering.moments import Baseline, Moments
from scsteer.steering.nearness import nearest, sketch_matrix

PER_CELL = ("rows", "marks", "fired", "sizes", "distances", "checksums")
Outputs = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
"""A batch's decoded rows and their baseline; then the rows that the edit reached, and their steered output."""


def tested_genes(runner: Runner, fit: Fit) -> GeneIndex:
    """The fit's background genes that the object still has, under the fit's symbols."""
    _, ours, theirs = np.intersect1d(runner.modelled.positions, fit.background.positions, return_indices=True)
    return replace(runner.modelled.take(ours), symbols=fit.background.symbols[theirs], ids=fit.background.ids[theirs])


def edit_of(runner: Runner, fit: Fit, features: np.ndarray, mode: str, at_genes: Sequence[str] | None) -> Edit:
    """An edit of some features, with its alphas still to be set."""
    model, where = runner.model, None
    if at_genes is not None and not model.gene_tokens:
        raise ValueError(
            f"at_genes chooses gene tokens, and {model.name} has one token for the whole cell. Leave it out."
        )
    if at_genes is not None or (model.gene_tokens and mode != "scale"):
        where = torch.zeros(len(model.genes) + 1, len(features), dtype=torch.bool)
        if at_genes is not None:
            rows = runner.modelled.rows_of(at_genes, "in at_genes, among those that the model covers")
            where[runner.modelled.positions[rows]] = True
        else:
            for column, feature in enumerate(features):
                where[fit.background.positions[fit.own_genes[feature]], column] = True
    typical = torch.tensor(fit.sae["typical"][features])
    return Edit(torch.tensor(features), torch.zeros(len(features)), mode, typical, where)  # type: ignore[arg-type]


def edits_of(runner: Runner, fit: Fit, settings: EditSettings) -> list[Edit]:
    at_genes = None if settings.at_genes is None else list(settings.at_genes)
    edit = edit_of(runner, fit, settings.features, settings.mode, at_genes)
    return [replace(edit, alphas=torch.tensor(alphas, dtype=torch.float32)) for alphas in settings.alphas]


@dataclass(frozen=True)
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
    checksums: np.ndarray
    outputs: list[Outputs]

    @classmethod
    def joined(cls, tallies: Iterable["Tally"]) -> Self:
        """The sum, in the order given, so that it does not depend on who worked fastest."""
        moments: list[Moments] = []
        per_cell, outputs = [], []
        for tally in tallies:
            moments = moments or [Moments() for _ in tally.moments]
            for total, more in zip(moments, tally.moments, strict=True):
                total += more
            per_cell.append([getattr(tally, name) for name in PER_CELL])
            outputs += tally.outputs
        arrays = (np.concatenate(parts, axis=-1) for parts in zip(*per_cell, strict=True))
        return cls(moments, **dict(zip(PER_CELL, arrays, strict=True)), outputs=outputs)


@dataclass(frozen=True)
class SteerJob:
    edits: Sequence[Edit]
    genes: np.ndarray
    """The model's genes to decode. The first `n_tested` are summed."""
    n_tested: int
    pseudobulk: bool = False
    keep_outputs: bool = False
    """Whether every cell is decoded and kept, reached or not."""
    layer_keys: np.ndarray | None = None
    """Each decoded gene's key in the layers' checksums."""
    reference: Reference | None = None
    """With it, `share` of the cells have their distance to real cells measured, in the first `n_sketched` genes."""
    n_sketched: int = 0
    share: float = 1.0

    def __call__(self, model: Backbone, sae: SAE, batcher: Batcher, chunk: Chunk) -> Tally:
        edits, genes = [edit.to(batcher.device) for edit in self.edits], torch.tensor(self.genes, dtype=torch.int64)
        work = partial(self._batch, model, sae, edits, genes.to(batcher.device), self._sketch.to(batcher.device))
        return Tally.joined(chunk.encoded(model, batcher, work))

    @cached_property
    def _sketch(self) -> Tensor:
        return sketch_matrix(self.genes[: self.n_sketched])

    def _batch(
        self, model: Backbone, sae: SAE, edits: list[Edit], genes: Tensor, sketch: Tensor, state: State, cells: Chunk
    ) -> Tally:
        chosen, everyone = (cells.strata >= 0) & (cells.n_detected > 0), self.keep_outputs
        edited = torch.from_numpy(chosen).to(genes.device)
        steering = Steering(model, sae, state, edits, chosen=edited, genes=genes, everyone=everyone)
        sizes, checksums = np.zeros((len(edits), len(cells)), np.float32), np.zeros(len(cells), np.uint32)
        moments: list[Moments] = []
        outputs, sketched, baselines = [], [], {}
        for outcome in steering.outcomes():
            rows = outcome.rows.cpu().numpy()
            sizes[len(moments), rows] = outcome.size.cpu().numpy()
            if self.reference is not None:
                sketched.append(self._sketched(outcome, cells, sketch))
            after = outcome.steered[:, : self.n_tested]
            if everyone:
                decoded, baseline, steered = (
                    t.cpu().numpy() for t in (steering.rows, steering.baseline, outcome.steered)
                )
                outputs.append((cells.rows[decoded], baseline, cells.rows[rows], steered))
                after = after.clone()
                if self.layer_keys is not None:
                    of_baseline = row_checksums(baseline, self.layer_keys)
                    of_steered = of_baseline.copy()
                    of_steered[rows] = row_checksums(steered, self.layer_keys)
                    checksums = cell_checksums(of_baseline, of_steered, sizes[0])
            if (reached := rows.tobytes()) not in baselines:
                totals = cells.totals[rows] if self.pseudobulk else None
                baselines[reached] = Baseline(outcome.baseline[:, : self.n_tested], cells.strata[rows], totals)
            moments.append(baselines[reached].moments(after))
            del outcome, after  # The next edit's output takes their memory.
        fired, distances = steering.active.cpu().numpy().T & chosen, self._distances(steering, sketched, cells, sketch)
        return Tally(moments, cells.rows, cells.marks, fired, sizes, distances, checksums, outputs)

    def _sketched(self, outcome: Outcome, cells: Chunk, sketch: Tensor) -> tuple[Tensor, Tensor]:
        """Some of the rows that were reached, and their steered sketches. A median needs no more than a sample."""
        some = np.argsort(cells.seeds[outcome.rows.cpu().numpy()])[: int(np.ceil(self.share * len(cells)))]
        among = torch.from_numpy(some).to(sketch.device)
        return outcome.rows[among], product(outcome.steered.index_select(0, among)[:, : len(sketch)], sketch.T)

    def _distances(
        self, steering: Steering, sketched: list[tuple[Tensor, Tensor]], cells: Chunk, sketch: Tensor
    ) -> np.ndarray:
        distances = np.full((1 + len(self.edits), len(cells)), np.nan, np.float32)
        if self.reference is not None:
            unedited = torch.cat([rows for rows, _ in sketched]).unique()
            baseline = steering.baseline.index_select(0, torch.searchsorted(steering.rows, unedited))
            rows, sketches = zip((unedited, product(baseline[:, : len(sketch)], sketch.T)), *sketched, strict=True)
            measured, edit = torch.cat(rows).cpu().numpy(), np.repeat(np.arange(len(rows)), list(map(len, rows)))
            real = torch.tensor(self.reference["sketches"], device=sketch.device)
            itself = torch.from_numpy(cells.seeds[measured, None] == self.reference["seeds"]).to(sketch.device)
            distances[edit, measured] = nearest(torch.cat(sketches), real, itself).cpu().numpy()
        return distances


def model_parts(
    runner: Runner,
    fit: Fit,
    settings: EditSettings,
    edit: int,
    rows: np.ndarray,
    genes: np.ndarray | None = None,
    chosen: np.ndarray | None = None,
) -> Iterator[tuple[np.ndarray, Values]]:
    """Sorted `rows` a part at a time, with their baseline and steered output for some of the model's `genes`.

    By default those are the tested genes, and all the cells are `chosen` for the edit.
    """
    genes = tested_genes(runner, fit).positions if genes is None else genes
    job = SteerJob([edits_of(runner, fit, settings)[edit]], genes, 0, keep_outputs=True)
    strata = None if chosen is None else np.where(chosen, 0, -1)
    runner.announce(len(rows), 2 * len(rows))
    for tally in runner.map(job, restore_sae(fit.sae), runner.parts(rows, dense=True), "Steering", strata):
        # Gene-token models batch cells of like length, so only a whole part is a run of rows.
        yield from map(_in_order, [tally.outputs] if fit.gene_tokens else [[batch] for batch in tally.outputs])


def _in_order(outputs: list[Outputs]) -> tuple[np.ndarray, Values]:
    rows, baseline, reached, changed = (
        outputs[0] if len(outputs) == 1 else map(np.concatenate, zip(*outputs, strict=True))
    )
    order = np.argsort(rows)
    if np.array_equal(rows[order], reached):
        return rows, (baseline, changed)
    steered = baseline[order]
    steered[np.searchsorted(rows[order], reached)] = changed
    return rows[order], (baseline[order], steered)


def model_values(
    runner: Runner,
    fit: Fit,
    settings: EditSettings,
    edit: int,
    rows: np.ndarray,
    genes: np.ndarray | None = None,
    chosen: np.ndarray | None = None,
) -> Values:
    """All the `model_parts` as one."""
    baseline, steered = zip(
        *(values for _, values in model_parts(runner, fit, settings, edit, rows, genes, chosen)), strict=True
    )
    return np.concatenate(baseline), np.concatenate(steered)
