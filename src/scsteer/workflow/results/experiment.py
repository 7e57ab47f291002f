"""A result's parameters as edits, and the passes of the engine over its cells."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from scsteer.steering.edits import Edit
from scsteer.steering.nearness import sketch_matrix
from scsteer.workflow.results.design import Design
from scsteer.workflow.results.tally import Reference, SteerJob, Tally
from scsteer.workflow.session import Session
from scsteer.workflow.tasks import Job

_MEASURED_CELLS = 1000


def edit_of(session: Session, features: np.ndarray, mode: Any, at_genes: Sequence[str] | None) -> Edit:
    """An edit of some features, with its alphas still to be set."""
    fit, model = session.fit, session.model
    where = None
    if at_genes is not None and not model.gene_tokens:
        raise ValueError(
            f"at_genes chooses gene tokens, and {model.name} has one token for the whole cell. Leave it out."
        )
    if at_genes is not None or (model.gene_tokens and mode != "scale"):
        where = torch.zeros(len(model.genes) + 1, len(features), dtype=torch.bool)
        own = fit.gene_lists()
        if at_genes is not None:
            where[session.locate(at_genes, "at_genes")] = True
        else:
            for column, feature in enumerate(features):
                where[session.positions[own[feature]], column] = True
    typical = torch.tensor(fit["sae"]["typical"][features])
    return Edit(torch.tensor(features), torch.zeros(len(features)), mode, typical, where)


class Experiment:
    def __init__(self, session: Session, params: Mapping[str, Any], design: Design) -> None:
        self.session, self.params, self.design = session, params, design
        edit = edit_of(session, params["features"], params["mode"], params["at_genes"])
        self.edits = [replace(edit, alphas=torch.tensor(alphas, dtype=torch.float32)) for alphas in params["alphas"]]
        self.tested = session.positions[session.present]

    @cached_property
    def edited_genes(self) -> np.ndarray:
        """Which tested genes are the edit's own: those that it is confined to, or else its features' own."""
        if (where := self.edits[0].where) is not None:
            return where.any(1).numpy()[self.tested]
        own = self.session.fit.gene_lists()
        return np.isin(self.session.present, np.concatenate([own[feature] for feature in self.params["features"]]))

    def job(self, *, layers: bool) -> SteerJob:
        """The main pass. It decodes the tested genes, the rest of the fit's, and for layers all the others."""
        session = self.session
        genes = np.concatenate([self.tested, np.setdiff1d(session.positions, self.tested)])
        stored = session.fit["reference"]
        sketches, seeds = torch.tensor(stored["sketches"]), torch.tensor(stored["seeds"])
        reference = Reference(sketches, seeds, sketch_matrix(genes), _MEASURED_CELLS / self.design.chosen.sum())
        if layers:
            genes = np.concatenate([genes, np.setdiff1d(np.flatnonzero(session.cells.columns >= 0), genes)])
        return SteerJob(
            self.edits,
            torch.from_numpy(genes),
            len(self.tested),
            pseudobulk=self.design.method == "deseq2",
            keep_outputs=layers,
            everyone=layers,
            reference=reference,
        )

    def run(self, job: Job[Tally], parts: Sequence[np.ndarray], description: str) -> Iterable[Tally]:
        """A tally for each part of the cells, in order."""
        cells, design = self.session.cells, self.design

        def tasks() -> Iterator[tuple]:
            return ((cells.read(rows), design.chosen[rows], design.strata[rows]) for rows in parts)

        return self.session.run(job, tasks(), len(parts), description)

    def of_sample(self, edits: Sequence[Edit], rows: np.ndarray, description: str, *, outputs: bool = False) -> Tally:
        """Run other edits on a few of the cells, for the tested genes."""
        job = SteerJob(edits, torch.from_numpy(self.tested), len(self.tested), keep_outputs=outputs)
        self.session.announce(len(rows), len(rows) * (1 + len(edits)))
        return Tally.joined(self.run(job, self.session.parts(rows), description))

    def values(self, edit: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The baseline and steered output (cells, tested genes) of sorted `rows` that an edit reaches."""
        outputs = self.of_sample([self.edits[edit]], rows, "Steering a sample", outputs=True).outputs
        reached, baseline, steered = (
            np.concatenate([getattr(o, n) for o in outputs]) for n in ("reached", "baseline", "steered")
        )
        order = np.argsort(reached)
        return baseline[order], steered[order]
