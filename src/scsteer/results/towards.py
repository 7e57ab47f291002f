"""Moving one group of cells to another: the search on some cells, and the score on others."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from scsteer._arguments import as_list
from scsteer._constants import NEUTRAL
from scsteer._messages import unknown
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.features.weights import restore_sae
from scsteer.models.backbone import State
from scsteer.models.devices import add_at, free_memory
from scsteer.results.run import edit_of, tested_genes
from scsteer.runner import Chunk, Runner
from scsteer.stats.sampling import at_most
from scsteer.steering.edits import Edit
from scsteer.steering.optimiser import Readout, edited, optimise, pooled

MIN_CELLS = 10
_HELD_OUT = 0.3
_CANDIDATES = 256
# Cells of each kind, cells a step, and steps: for cell-level models, and for gene-token ones.
_BUDGET, _TOKEN_BUDGET = (2000, 64, 300), (256, 8, 120)


@dataclass(frozen=True)
class Groups:
    """The source's cells, and the rows of source and target to search on and to score on."""

    source: np.ndarray
    training: tuple[np.ndarray, np.ndarray]
    held_out: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(
        cls, target: Target, groupby: str, groups: tuple[Any, Any], sample_key: str | None, rng: np.random.Generator
    ) -> Self:
        labels = target.labels(groupby)
        names = [[str(name) for name in as_list(group)] for group in groups]
        for name in names[0] + names[1]:
            if name not in labels.categories:
                raise unknown(f"group in obs[{groupby!r}]", name, labels.categories)
        if both := set(names[0]) & set(names[1]):
            raise ValueError(f"source and target must differ, but both have {sorted(both)}.")
        members = [np.flatnonzero(labels.isin(group)) for group in names]
        for group, rows in zip(names, members, strict=True):
            if len(rows) < MIN_CELLS:
                raise ValueError(
                    f"{group} has {len(rows)} cells, too few to hold some out: each side needs {MIN_CELLS}."
                )
        units = np.arange(len(labels)) if sample_key is None else target.labels(sample_key).codes
        of_source, of_target = (np.setdiff1d(units[rows], [-1]) for rows in members)
        held = np.isin(units, _held_out_units(of_source, of_target, rng))
        sides = [[rows[(held[rows] == side) & (units[rows] >= 0)] for rows in members] for side in (False, True)]
        if min(len(rows) for side in sides for rows in side) < 2:
            raise ValueError(
                f"obs[{sample_key!r}] has too few samples to hold some out: source and target each need cells "
                "in at least "
                "two. Leave out sample_key to hold out cells."
            )
        return cls(labels.isin(names[0]), (sides[0][0], sides[0][1]), (sides[1][0], sides[1][1]))


def _held_out_units(source: np.ndarray, target: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A share of the samples (or cells) that both sides have, and of those that only one has."""
    shared, held = np.intersect1d(source, target), []
    n_shared = int(np.ceil(_HELD_OUT * len(shared))) if len(shared) > 1 else 0
    for side in (source, target):
        own = np.setdiff1d(side, shared)
        held.append(rng.permutation(own)[: max(round(_HELD_OUT * len(own)), 0 if n_shared else 1)])
    return np.concatenate([rng.permutation(shared)[:n_shared], *held])


class Search:
    def __init__(self, runner: Runner, fit: Fit, groups: Groups, seed: int) -> None:
        self.runner, self.fit, self.sae = runner, fit, restore_sae(fit.sae).to(runner.device)
        self.rng = np.random.default_rng(seed)
        n_cells, self.step_cells, self.steps = _TOKEN_BUDGET if runner.model.gene_tokens else _BUDGET
        self.training, self.held_out = (
            [at_most(rows, n_cells, self.rng) for rows in side] for side in (groups.training, groups.held_out)
        )
        self.genes = torch.tensor(tested_genes(runner, fit).positions, dtype=torch.int64, device=runner.device)
        n_rows = sum(map(len, self.training + self.held_out))
        runner.announce(n_rows, n_rows + 4 * self.steps * self.step_cells)

    def expression(self, state: State, hidden: Tensor) -> Tensor:
        return self.runner.model.decoder(state, self.genes)(torch.arange(len(hidden), device=hidden.device), hidden)

    def states(self, rows: np.ndarray) -> Iterator[State]:
        def nonempty(state: State, cells: Chunk) -> State:
            return state.take(torch.from_numpy(np.flatnonzero(cells.n_detected)).to(state.hidden.device))

        return (state for state in self.runner.each(nonempty, rows, "Encoding") if len(state.hidden))

    @torch.no_grad()
    def run(self, mode: str, objective: str, max_features: int) -> tuple[Edit, dict[str, float]]:
        """The edit, and its scores on the held-out cells."""
        readout = self.expression if objective == "expression" else pooled
        cache: list[State] = []
        source, target = self._centre(self.training[0], readout, cache), self._centre(self.training[1], readout, None)
        gap = float((target.readout - source.readout).norm())
        if not gap > 0:
            raise ValueError("The model sees no difference between source and target.")
        differs = (target.activity - source.activity).abs() * self.sae.decoder.norm(dim=1)
        usable = source.activity != 0 if mode == "scale" else torch.tensor(self.fit.sae["typical"] != 0)
        order = differs.cpu().argsort(descending=True, stable=True)
        features = order[usable.cpu()[order]][:_CANDIDATES].numpy()
        start = replace(
            edit_of(self.runner, self.fit, features, mode, None), alphas=torch.full((len(features),), NEUTRAL[mode])
        )

        def draw() -> Iterator[tuple[State, Tensor]]:
            n_cells = 0
            while n_cells < self.step_cells:
                state = cache[self.rng.choice(len(cache), p=sizes / sizes.sum())]
                size = min(self.step_cells - n_cells, self.runner.batcher.size, len(state.hidden))
                state = state.take(torch.from_numpy(self.rng.permutation(len(state.hidden))[:size])).to(
                    self.runner.device
                )
                n_cells += size
                # Adding gives every cell the same push. Aimed at one point, it would overshoot to where outputs all
                # look alike.
                origin = readout(state, state.hidden) if mode == "add" else source.readout.expand(size, -1)
                yield state, origin + target.readout - source.readout

        sizes = np.array([len(state.hidden) for state in cache])
        edit = optimise(
            self.sae,
            start.to(self.runner.device),
            readout,
            draw,
            gap=gap,
            max_features=max_features,
            steps=self.steps,
        )
        return edit, self._score(edit, (target.by_gene - source.by_gene) * (target.seen & source.seen)[:, None])

    def _centre(self, rows: np.ndarray, readout: Readout, cache: list[State] | None) -> "_Centre":
        """A group's means. Its states go into `cache` for as long as they fit in a quarter of the free memory."""
        sae, device = self.sae, self.runner.device
        n_slots = len(self.runner.model.genes) + 1 if self.runner.model.gene_tokens else 1
        hidden, tokens = torch.zeros(n_slots, sae.width, device=device), torch.zeros(n_slots, device=device)
        activity, total, n_cells = torch.zeros(sae.n_features, device=device), torch.zeros((), device=device), 0
        room = free_memory(device) // 4
        for state in self.states(rows):
            real = ~state.padding
            values, features = sae.encode(state.hidden[real])
            add_at(activity, features.flatten(), values.flatten())
            add_at(hidden, state.genes[real] % n_slots, state.hidden[real])
            tokens += torch.bincount(state.genes[real] % n_slots, minlength=n_slots)
            total, n_cells = total + readout(state, state.hidden).sum(0), n_cells + len(state.hidden)
            if cache is not None and ((room := room - state.hidden.nbytes) > 0 or not cache):
                cache.append(state)
        if not n_cells:
            raise ValueError("The cells of source or target have no counts.")
        return _Centre(total / n_cells, activity / n_cells, hidden / tokens.clamp_min(1)[:, None], tokens > 0)

    def _score(self, edit: Edit, difference: Tensor) -> dict[str, float]:
        """`difference` is the plain alternative: the groups' mean hidden difference, for each gene's token."""
        goal = self._centre(self.held_out[1], self.expression, None).readout
        sums, closer, n_cells = torch.zeros(3, len(goal), device=goal.device), 0, 0
        for state in self.states(self.held_out[0]):
            plain = state.hidden + difference[state.genes % len(difference)] * ~state.padding[..., None]
            outputs = torch.stack(
                [self.expression(state, hidden) for hidden in (state.hidden, edited(self.sae, state, edit), plain)]
            )
            before, after, _ = (outputs - goal).norm(dim=-1)
            sums, closer, n_cells = sums + outputs.sum(1), closer + int((after < before).sum()), n_cells + len(before)
        gap, left, left_plain = (sums / n_cells - goal).norm(dim=1).tolist()
        return {
            "fraction_closer": closer / n_cells,
            "gap_closed": 1 - left / gap,
            "gap_closed_mean_difference": 1 - left_plain / gap,
            "n_held_out": n_cells,
        }


@dataclass(frozen=True)
class _Centre:
    readout: Tensor
    activity: Tensor
    by_gene: Tensor
    seen: Tensor
