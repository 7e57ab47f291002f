"""Telling counts from what was made of them."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from scsteer.data.counts.fractional import all_equal, compressed, is_rooted, problem_of
from scsteer.data.counts.transforms import FLOAT_ERROR, LOGS, Transform, with_data

_N_TRIED = 32  # cells on which each transform is tried


@dataclass(frozen=True)
class Verdict:
    """What a matrix holds: counts as they are, counts behind a `transform`, or no counts because of a `problem`."""

    transform: Transform | None = None
    problem: str = ""
    fractional: bool = False
    mostly_whole: bool = False  # many cells have whole numbers alone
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
        return Verdict(empty=cells.nnz == 0, mostly_whole=True)

    cells = cells[np.flatnonzero(np.diff(cells.indptr))]
    tried = cells[:: -(-cells.shape[0] // _N_TRIED)]
    rounding = _rounding(cells.data)
    logs = [Transform(log, size_factors, rounding) for size_factors in (False, True) for log in LOGS]
    share, best = _best(logs, tried) if rounding < 1e-3 else (0.0, logs[0])  # two decimals of a log are too few
    if share >= 0.9:
        return Verdict(best)
    if share >= 0.2:
        return Verdict(problem=f"mixes cells that are {best.log} of counts with cells that are not")
    if is_rooted(cells):
        return Verdict(problem="is the square root of counts")
    if whole[cells.data < 10].sum() > 0.3 * cells.nnz:  # EM shares out some reads and leaves the rest whole
        return Verdict(fractional=True, mostly_whole=np.logical_and.reduceat(whole, cells.indptr[:-1]).mean() > 0.3)

    share, linear = _best([Transform(None, size_factors=True, rounding=rounding)], tried)
    if share >= 0.9:
        one_factor = all_equal(tried.sum(axis=1) / with_data(tried, linear.undo(tried)[0]).sum(axis=1))
        if not one_factor or all_equal(cells.sum(axis=1)):
            return Verdict(linear)
    problem, doubtful = problem_of(cells) or ("", False)
    return Verdict(problem=problem, fractional=doubtful or not problem, doubtful=doubtful)


def odd_cells(cells: sparse.csr_array, *, mostly_whole: bool) -> tuple[int, str] | None:
    """In a matrix that passed for counts, the first of some cells that hold none, and what they hold instead."""
    is_fraction = cells.data != np.rint(cells.data)
    if not is_fraction.any():
        return None
    fractional = np.flatnonzero(with_data(cells, is_fraction).sum(1))
    for rows, strict in ((fractional[compressed(cells[fractional], 0.05)], False), (fractional, True)):
        if len(rows) and (mostly_whole or not strict):
            verdict = judge(cells[rows[:_N_TRIED]])
            if verdict.transform:
                return int(rows[0]), f"is counts after {verdict.transform}"
            if verdict.problem and (mostly_whole or not verdict.doubtful):
                return int(rows[0]), verdict.problem
    return None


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


def _rounding(values: np.ndarray) -> float:
    """Half of the last decimal place, if the values were saved with two to six decimals."""
    for decimals in range(2, 7):
        if (np.abs(values - values.round(decimals)) <= FLOAT_ERROR / 4 * values).all():
            return 0.5 * 10.0**-decimals
    return 0.0
