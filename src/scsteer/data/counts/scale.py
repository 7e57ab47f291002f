"""Telling counts from what was made of them, and undoing log1p and size factors."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

_LOGS = {"log1p": 1.0, "log2(1 + x)": np.log(2), "log10(1 + x)": np.log(10)}
_FLOAT_ERROR = 4 * float(np.finfo(np.float32).eps)  # of a value that has been through a few float32 operations
_MAX_LOG = 20  # log2 of a million: no logged matrix goes higher
_MAX_COUNT = 1e8
_MAX_SMALLEST = 1000  # the largest that a cell's smallest count may be
_N_TRIED = 32  # cells on which each transform is tried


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
        error = _FLOAT_ERROR * values + self.rounding
        if self.log:
            values = np.expm1(np.minimum(values * _LOGS[self.log], 100))
            error = (error * _LOGS[self.log] + _FLOAT_ERROR / 4) * (1 + values)  # 1 + x may have been rounded too
            error[values > 1e40] = np.inf  # cut short above, so they say nothing
        error = error / values + _FLOAT_ERROR  # from here on, relative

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


@dataclass(frozen=True)
class Verdict:
    """What a matrix holds: counts as they are, counts behind a `transform`, or no counts because of a `problem`."""

    transform: Transform | None = None
    problem: str = ""
    fractional: bool = False
    empty: bool = False
    doubtful: bool = False  # the problem is only that it cannot be told


def judge(sample: sparse.csr_array) -> Verdict:
    """Decide from some of a matrix's cells. A stray NaN or negative value is left for the reader to name."""
    cells = sample.astype(np.float64)
    cells.data[~np.isfinite(cells.data)] = 0
    negative = cells.data[cells.data < 0]
    if len(negative) > max(3, 0.01 * cells.nnz) and (negative != np.rint(negative)).any():
        return Verdict(problem=f"is scaled or batch-corrected (values down to {negative.min():.3g})")
    cells.data[cells.data < 0] = 0
    cells.eliminate_zeros()
    whole = cells.data == np.rint(cells.data)
    if whole.all():
        return Verdict(empty=cells.nnz == 0)

    cells = cells[np.flatnonzero(np.diff(cells.indptr))]
    tried = cells[:: -(-cells.shape[0] // _N_TRIED)]
    rounding = _rounding(cells.data)
    logs = [Transform(log, size_factors, rounding) for size_factors in (False, True) for log in _LOGS]
    share, best = _best(logs, tried) if rounding < 1e-3 else (0.0, logs[0])  # two decimals of a log are too few
    if share >= 0.9:
        return Verdict(best)
    if share >= 0.2:
        return Verdict(problem=f"mixes cells that are {best.log} of counts with cells that are not")
    if whole[cells.data < 10].sum() > 0.3 * cells.nnz:  # EM shares out some reads and leaves the rest whole
        return Verdict(fractional=True)

    share, linear = _best([Transform(None, size_factors=True, rounding=rounding)], tried)
    if share >= 0.9:
        one_factor = _all_equal(tried.sum(axis=1) / _with_data(tried, linear.undo(tried)[0]).sum(axis=1))
        if not one_factor or _all_equal(cells.sum(axis=1)):
            return Verdict(linear)
    return _judge_fractional(cells)


def _judge_fractional(cells: sparse.csr_array) -> Verdict:
    """For values that no transform turns into whole numbers."""
    largest = cells.data.max()
    if largest <= _MAX_LOG:
        for log, factor in _LOGS.items():
            if _all_equal(_with_data(cells, np.expm1(cells.data * factor)).sum(axis=1)):
                return Verdict(problem=f"is {log} of normalised values, and undoing that gives no whole numbers")
    if _all_equal(cells.power(2).sum(axis=1)):
        return Verdict(problem="is the square root of normalised values")
    if _has_unit_variance(cells):
        return Verdict(problem="is scaled (every gene has a variance of 1)")
    if _all_equal(cells.sum(axis=1)):
        problem = "is normalised (all cells have one total), and undoing that gives no whole numbers"
        return Verdict(problem=problem, fractional=True, doubtful=True)
    if largest <= _MAX_LOG:
        problem = f"has fractional values of at most {largest:.3g}, which could be counts, logs or corrected values"
        return Verdict(problem=problem, fractional=True, doubtful=True)
    return Verdict(fractional=True)


def _best(transforms: list[Transform], cells: sparse.csr_array) -> tuple[float, Transform]:
    """The first transform that explains the largest share of the cells, and that share."""
    starts = cells.indptr[:-1]
    varied = np.minimum.reduceat(cells.data, starts) < np.maximum.reduceat(cells.data, starts)
    best = (0.0, transforms[0])
    for transform in transforms:
        # A cell with one distinct value fits any size factor.
        recovered = transform.undo(cells)[1][varied | (not transform.size_factors)]
        if len(recovered) and recovered.mean() > best[0]:
            best = (recovered.mean(), transform)
        if best[0] == 1:
            break
    return best


def _with_data(cells: sparse.csr_array, data: np.ndarray) -> sparse.csr_array:
    return sparse.csr_array((data, cells.indices, cells.indptr), shape=cells.shape)


def _all_equal(totals: np.ndarray) -> bool:
    return len(totals) > 2 and bool(np.ptp(totals) < 2e-3 * totals.max())


def _rounding(values: np.ndarray) -> float:
    """Half of the last decimal place, if the values were saved with two to six decimals."""
    for decimals in range(2, 7):
        if (np.abs(values - values.round(decimals)) <= _FLOAT_ERROR / 4 * values).all():
            return 0.5 * 10.0**-decimals
    return 0.0


def _has_unit_variance(cells: sparse.csr_array) -> bool:
    """Whether genes of different means all vary alike, as after scaling without centring. In counts they never do."""
    n_cells = cells.shape[0]
    common = np.bincount(cells.indices, minlength=cells.shape[1]) >= max(10, n_cells / 5)
    if common.sum() < 10:
        return False
    means = cells.sum(axis=0)[common] / n_cells
    variances = cells.power(2).sum(axis=0)[common] / n_cells - means**2
    return bool(np.mean((variances > 0.5) & (variances < 2)) > 0.95 and means.max() > 3 * means.min())
