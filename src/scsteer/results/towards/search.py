"""The search for a few features and their alphas."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scsteer._constants import NEUTRAL
from scsteer.features.fit import Fit
from scsteer.features.weights import restore_sae
from scsteer.models.backbone import Backbone, State
from scsteer.models.devices import add_at, free_memory
from scsteer.results.run import edit_of, tested_genes
from scsteer.results.towards.groups import Sides
from scsteer.runner import Chunk, Runner
from scsteer.steering.edits import Edit
from scsteer.steering.optimiser import Aims, Readout, optimise, pooled, shortened

_CANDIDATES = 256
_VALIDATION = 0.25


class Budget(NamedTuple):
    cells: int
    """Of each side, to search on and to score on."""
    step_cells: int
    steps: int

    @classmethod
    def of(cls, model: Backbone) -> "Budget":
        return cls(256, 8, 96) if model.gene_tokens else cls(2000, 64, 200)


@dataclass(frozen=True)
class _Cells:
    """Sums over some cells, and those of their states that fit in memory."""

    n_cells: int
    readout: Tensor
    activity: Tensor
    hidden: Tensor
    """For each gene's token, and how often it had one."""
    tokens: Tensor
    states: list[State]

    def __add__(self, other: "_Cells") -> "_Cells":
        return _Cells(*(value + getattr(other, name) for name, value in vars(self).items()))

    @property
    def centre(self) -> Tensor:
        return self.readout / self.n_cells


@dataclass(frozen=True)
class _Task:
    """To move `source` to `target`."""

    source: _Cells
    target: _Cells

    @property
    def shift(self) -> Tensor:
        return self.target.centre - self.source.centre

    @property
    def plain(self) -> Tensor:
        """The difference of the mean hidden states, for each gene's token that both sides have."""
        ours, theirs = (side.hidden / side.tokens.clamp_min(1)[:, None] for side in (self.source, self.target))
        return (theirs - ours) * (self.source.tokens * self.target.tokens > 0)[:, None]


class Search:
    def __init__(self, runner: Runner, fit: Fit, budget: Budget, rng: np.random.Generator) -> None:
        self.runner, self.fit, self.budget, self.rng = runner, fit, budget, rng
        self.sae = restore_sae(fit.sae).to(runner.device)
        self.genes = torch.tensor(tested_genes(runner, fit).positions, dtype=torch.int64, device=runner.device)

    def expression(self, state: State, hidden: Tensor) -> Tensor:
        return self.runner.model.decoder(state, self.genes)(torch.arange(len(hidden), device=hidden.device), hidden)

    def states(self, rows: np.ndarray) -> Iterator[tuple[State, np.ndarray]]:
        """Batches of those cells that have counts, and their rows."""

        def nonempty(state: State, cells: Chunk) -> tuple[State, np.ndarray]:
            kept = np.flatnonzero(cells.n_detected)
            return state.take(torch.from_numpy(kept).to(state.hidden.device)), cells.rows[kept]

        return (batch for batch in self.runner.each(nonempty, rows, "Encoding") if len(batch[1]))

    @torch.no_grad()
    def run(self, cells: Sides, mode: str, objective: str, max_features: int) -> tuple[Edit, Tensor]:
        """The edit, and the plain alternative to it."""
        _, step_cells, steps = self.budget
        self.runner.announce(2 * sum(map(len, cells)), step_cells * (5 * steps + 5 * max_features))
        readout = self.expression if objective == "expression" else pooled
        source, target = (self._parts(rows, readout, keep=rows is cells.source) for rows in cells)
        training, validation = _Task(source[0], target[0]), _Task(source[1], target[1])
        whole = _Task(source[0] + source[1], target[0] + target[1])
        if not (gap := float(whole.shift.norm())) > 0:
            raise ValueError("The model sees no difference between source and target.")

        aims = partial(self._aims, readout, mode)
        tune = partial(optimise, self.sae, readout=readout, gap=gap, max_features=max_features)
        edit = tune(self._candidates(training, mode), draw=partial(aims, training, step_cells), steps=steps)
        if len(edit.features) > 1:
            checks = aims(validation, min(4 * step_cells, validation.source.n_cells))
            edit = shortened(self.sae, edit, readout, aims(training, step_cells), checks, gap)
        return tune(edit, draw=partial(aims, whole, step_cells), steps=steps // 4), whole.plain

    def _parts(self, rows: np.ndarray, readout: Readout, *, keep: bool) -> Sequence[_Cells]:
        """The cells to train on, and those to validate on."""
        parts = np.split(self.rng.permutation(rows), [min(round((1 - _VALIDATION) * len(rows)), len(rows) - 1)])
        found = [self._summed(np.sort(part), readout, keep=keep) for part in parts]
        if not any(part.n_cells for part in found):
            raise ValueError("The cells of source or target have no counts.")
        return [part if part.n_cells else other for part, other in zip(found, found[::-1], strict=True)]

    def _summed(self, rows: np.ndarray, readout: Readout, *, keep: bool) -> _Cells:
        sae, device = self.sae, self.runner.device
        n_slots = len(self.runner.model.genes) + 1 if self.runner.model.gene_tokens else 1
        hidden, tokens = torch.zeros(n_slots, sae.width, device=device), torch.zeros(n_slots, device=device)
        activity, total, n_cells = torch.zeros(sae.n_features, device=device), torch.zeros((), device=device), 0
        states: list[State] = []
        room = free_memory(device) // 5
        for state, _ in self.states(rows):
            real = ~state.padding
            values, features = sae.encode(state.hidden[real])
            add_at(activity, features.flatten(), values.flatten())
            add_at(hidden, state.genes[real] % n_slots, state.hidden[real])
            tokens += torch.bincount(state.genes[real] % n_slots, minlength=n_slots)
            total, n_cells = total + readout(state, state.hidden).sum(0), n_cells + len(state.hidden)
            if keep and ((room := room - state.hidden.nbytes) > 0 or not states):
                states.append(state)
        return _Cells(n_cells, total, activity, hidden, tokens, states)

    def _candidates(self, task: _Task, mode: str) -> Edit:
        """The features that differ most, at their neutral alpha."""
        ours, theirs = (side.activity / side.n_cells for side in (task.source, task.target))
        differs = (theirs - ours).abs() * self.sae.decoder.norm(dim=1)
        usable = ours != 0 if mode == "scale" else torch.tensor(self.fit.sae["typical"] != 0)
        order = differs.cpu().argsort(descending=True, stable=True)
        features = order[usable.cpu()[order]][:_CANDIDATES].numpy()
        edit = edit_of(self.runner, self.fit, features, mode, None)
        return replace(edit, alphas=torch.full((len(features),), NEUTRAL[mode])).to(self.runner.device)

    def _aims(self, readout: Readout, mode: str, task: _Task, n_cells: int) -> Aims:
        """A random `n_cells` of the source."""
        states = task.source.states
        sizes = np.array([len(state.hidden) for state in states])
        while n_cells > 0:
            state = states[self.rng.choice(len(states), p=sizes / sizes.sum())]
            size = min(n_cells, self.runner.batcher.size, self.budget.step_cells, len(state.hidden))
            state = state.take(torch.from_numpy(self.rng.permutation(len(state.hidden))[:size]).to(self.runner.device))
            n_cells -= size
            # Adding gives every cell the same push. Aimed at one point, it would overshoot to where outputs all
            # look alike.
            origin = readout(state, state.hidden) if mode == "add" else task.source.centre.expand(size, -1)
            yield state, origin + task.shift
