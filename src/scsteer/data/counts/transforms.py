"""Undoing log1p and size factors."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

LOGS = {"log1p": 1.0, "log2(1 + x)": np.log(2), "log10(1 + x)": np.log(10)}
FLOAT_ERROR = 4 * float(np.finfo(np.float32).eps)  # of a value that has been through a few float32 operations
MAX_LOG = 20  # log2 of a million: no logged matrix goes higher
_MAX_COUNT = 1e8
_MAX_SMALLEST = 1000  # the largest that a cell's smallest count may be


@dataclass(frozen=True)
class Transform:
    """What was done to whole counts: each cell divided by a size factor, a logarithm, rounding to some decimals."""

    log: str | None
    size_factors: bool
    rounding: float = 0.0

    def __str__(self) -> str:
        return " and ".join(filter(None, [self.log, "size factors" if self.size_factors else None]))

    def undo(self, cells: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
        """The whole numbers behind `cells.data`, which is positive, and for each cell whether they came back."""
        values = cells.data.astype(np.float64)
        error = FLOAT_ERROR * values + self.rounding
        if self.log:
            values = np.expm1(np.minimum(values * LOGS[self.log], 100))
            error = (error * LOGS[self.log] + FLOAT_ERROR / 4) * (1 + values)  # 1 + x may have been rounded too
            error[values > 1e40] = np.inf  # cut short above, so they say nothing
        error = error / values + FLOAT_ERROR  # from here on, relative

        sizes = np.diff(cells.indptr)
        filled = np.flatnonzero(sizes)
        starts, sizes = cells.indptr[filled], sizes[filled]
        recovered = np.ones(cells.shape[0], dtype=bool)
        if not len(filled):
            return values, recovered
        if self.size_factors:
            # Nearly every cell has a gene that was counted once, whose value is the size factor.
            values /= np.repeat(np.minimum.reduceat(values, starts), sizes)
            error += np.repeat(np.maximum.reduceat(np.where(values == 1, error, 0), starts), sizes)
        fits = np.logical_and.reduceat(_is_whole(values, error), starts)
        if self.size_factors:
            for cell in np.flatnonzero(~fits):
                own = slice(starts[cell], starts[cell] + sizes[cell])
                if smallest := _smallest_count(values[own], error[own]):
                    values[own] *= smallest
                    fits[cell] = True
        if self.log:
            # 2ⁿ − 1 is whole too, so plain counts would pass for logs.
            is_plain = np.logical_and.reduceat(cells.data == np.rint(cells.data), starts)
            fits &= ~(is_plain & (np.maximum.reduceat(cells.data, starts) > 3))
        # Where the error is as wide as a count, anything looks whole.
        sure = values * error < 0.25
        recovered[filled] = fits & (2 * np.add.reduceat(sure, starts, dtype=np.int64) >= sizes)
        if self.size_factors:
            # The counts that are beyond doubt give a finer size factor, which the largest ones need.
            exact, found = (np.add.reduceat(counts * sure, starts).clip(1) for counts in (np.rint(values), values))
            values *= np.repeat(exact / found, sizes)
        return np.rint(values), recovered


def _is_whole(values: np.ndarray, error: np.ndarray) -> np.ndarray:
    return (np.abs(values - np.rint(values)) <= values * error) & (values < _MAX_COUNT)


def _smallest_count(ratios: np.ndarray, error: np.ndarray) -> int:
    """The least multiplier that makes all of a cell's ratios to its smallest value whole, or 0."""
    distinct, first = np.unique(ratios, return_index=True)
    error = error[first]
    tried = np.arange(2, _MAX_SMALLEST + 1)
    for ratio, its_error in zip(distinct[1:6], error[1:6], strict=True):
        tried = tried[_is_whole(tried * ratio, its_error)]
    for count in tried[:8]:
        if _is_whole(count * distinct, error).all():
            # Some multiplier always fits if enough are tried: this one must be more than luck.
            luck = count * np.minimum(2 * count * distinct[1:] * error[1:], 1).prod()
            return int(count) if luck < 0.01 else 0
    return 0


def with_data(cells: sparse.csr_array, data: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((data, cells.indices, cells.indptr), shape=cells.shape)
