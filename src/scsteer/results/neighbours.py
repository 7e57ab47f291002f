"""The real cells that are nearest to edited ones, by the model's output."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.results.layers import layer_columns
from scsteer.results.redo import LazyRunner, values_of
from scsteer.results.result import Result
from scsteer.stats.sampling import at_most

_REAL_CELLS, _REAL_TOKEN_CELLS, _GENES, _PILOT_SHARE, _QUERIED_CELLS = 5000, 1000, 2000, 0.1, 2048


@dataclass(frozen=True)
class Neighbours:
    """A sample of real cells, and their unsteered output in its most variable genes."""

    target: Target
    fit: Fit
    result: Result
    runner: LazyRunner
    real: np.ndarray
    genes: np.ndarray
    outputs: np.ndarray

    @classmethod
    def among(cls, target: Target, fit: Fit, result: Result, runner: LazyRunner, rows: np.ndarray) -> Self:
        rng, limit = np.random.default_rng(result.edit.rng), _REAL_TOKEN_CELLS if fit.gene_tokens else _REAL_CELLS
        real, shown = at_most(rows, limit, rng), np.flatnonzero(layer_columns(target, result.background) >= 0)
        pilot = values_of(target, fit, result, runner, at_most(real, int(_PILOT_SHARE * limit), rng), shown, None)[0]
        genes = shown[np.argsort(-pilot.var(0))[:_GENES]]
        outputs = values_of(target, fit, result, runner, real, genes, None)[0]
        return cls(target, fit, result, runner, real, genes, outputs)

    def nearest(self, rows: np.ndarray, n: int, edit: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """For sorted `rows`, the rows of their `n` nearest other cells, nearest first: before an edit and after it."""
        centre, n = self.outputs.mean(0), max(1, min(n, len(self.real) - 1))
        real, found = self.outputs - centre, []
        lengths = np.square(real).sum(1)
        for part in np.split(rows, range(_QUERIED_CELLS, len(rows), _QUERIED_CELLS)):
            for outputs in values_of(self.target, self.fit, self.result, self.runner, part, self.genes, edit):
                distances = lengths - 2 * (outputs - centre) @ real.T
                distances[part[:, None] == self.real] = np.inf
                nearest = np.argpartition(distances, n - 1, axis=1)[:, :n]
                order = np.take_along_axis(distances, nearest, 1).argsort(1)
                found.append(self.real[np.take_along_axis(nearest, order, 1)])
        return np.concatenate(found[0::2]), np.concatenate(found[1::2])
