"""Sums over the cells of each stratum: all that the paired test and DESeq2 read."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

BASELINE, CHANGE, CHANGE_SQUARED, BASELINE_COUNTS, STEERED_COUNTS = range(5)
_PAIR_OF_BAGS = 128


class Strata:
    """Sums over the cells of each stratum in a batch, at a cost that does not grow with the strata. -1 is none.

    They are taken in float32 over a few cells at a time, and those parts are added in float64.
    """

    def __init__(self, strata: np.ndarray, device: torch.device) -> None:
        self._strata = strata
        cells = np.argsort(strata, kind="stable")[np.count_nonzero(strata < 0) :]
        self.present, starts, self.sizes = np.unique(strata[cells], return_index=True, return_counts=True)
        # An even number of equal parts, so that each thread reads the rows that it has just written.
        n_bags = np.minimum(self.sizes, 2 * -(-self.sizes // _PAIR_OF_BAGS))
        bags = np.concatenate(
            [starts[:0], *(a + np.arange(n) * size // n for a, size, n in zip(starts, self.sizes, n_bags, strict=True))]
        )
        self._ends = np.cumsum(n_bags)
        self._cells, self._bags = torch.from_numpy(cells).to(device), torch.from_numpy(bags).to(device)

    def sums(self, values: Tensor, weights: Tensor | None = None) -> np.ndarray:
        """Of `values` (cells, genes), for each of the strata that are `present`."""
        if not len(self.present) or not values.shape[1]:
            return np.zeros((len(self.present), values.shape[1]))
        weights = None if weights is None else weights[self._cells]
        parts = embedding_bag(self._cells, values, self._bags, mode="sum", per_sample_weights=weights).cpu().numpy()
        return np.array([own.sum(0, np.float64) for own in np.split(parts, self._ends[:-1])])

    def of_cells(self, values: np.ndarray) -> Tensor:
        """Each cell's row of `values` (strata, genes), or one row for all."""
        rows = torch.from_numpy(values.astype(np.float32)).to(self._cells.device)
        if len(rows) > 1:
            return rows.index_select(0, torch.from_numpy(np.searchsorted(self.present, self._strata)).to(rows.device))
        return rows.sum(0)


@dataclass
class Moments:
    """For each stratum (a group within a sample), its number of cells and its sums (quantities, genes).

    They add up, across batches and across machines.
    """

    cells: dict[int, int] = field(default_factory=dict)
    sums: dict[int, np.ndarray] = field(default_factory=dict)

    def __iadd__(self, other: "Moments") -> Self:
        for stratum, sums in other.sums.items():
            self.cells[stratum] = self.cells.get(stratum, 0) + other.cells[stratum]
            if stratum in self.sums:
                self.sums[stratum] += sums
            else:
                self.sums[stratum] = sums.copy()
        return self

    def stacked(self, strata: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
        """The cells (strata) and sums (strata, quantities, genes) of those `strata` that have a cell."""
        present = [stratum for stratum in strata if stratum in self.cells]
        return np.array([self.cells[s] for s in present]), np.array([self.sums[s] for s in present])


class Baseline:
    """Some cells' unedited output, summed once for all the edits that reach just these cells.

    With their observed `totals`, predicted counts are summed too.
    """

    def __init__(self, output: Tensor, strata: np.ndarray, totals: np.ndarray | None = None) -> None:
        self.output, self.strata = output, Strata(strata, output.device)
        self.totals = None if totals is None else torch.from_numpy(totals.astype(np.float32)).to(output.device)
        self.sums, self.counts = self.strata.sums(output), self._counts(output)

    def moments(self, steered: Tensor) -> Moments:
        """`steered` is overwritten, so that the work stays in the cache."""
        counts, change, strata = self._counts(steered), steered.sub_(self.output), self.strata
        changes = strata.sums(change)
        means = changes / strata.sizes[:, None]
        # Squares are taken about the mean, or float32 would lose a small spread.
        squares = strata.sums(change.sub_(strata.of_cells(means)).square_()) + changes * means
        sums = np.stack([self.sums, changes, squares, *self.counts, *counts], axis=1)
        return Moments(
            *(dict(zip(strata.present.tolist(), each, strict=True)) for each in (strata.sizes.tolist(), sums))
        )

    def _counts(self, output: Tensor) -> list[np.ndarray]:
        return [] if self.totals is None else [self.strata.sums(shares(output), self.totals)]


def shares(log_expression: Tensor) -> Tensor:
    """Each gene's share of its cell."""
    expression = log_expression.clamp(0, 80).expm1_()
    return expression.div_(expression.sum(1, keepdim=True).clamp_min(1e-30))
