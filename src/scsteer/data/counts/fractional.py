"""Values that no transform turns into whole numbers: counts that were corrected or shared out, or something else."""

import numpy as np
from scipy import sparse

from scsteer.data.counts.transforms import FLOAT_ERROR, LOGS, MAX_LOG, with_data

Problem = tuple[str, bool]
"""Why values are no counts, and whether that is only a doubt, which the user may settle."""


def is_rooted(cells: sparse.csr_array) -> bool:
    """Whether the values that are not whole are the square roots of whole numbers."""
    squares = np.square(cells.data[cells.data != np.rint(cells.data)], dtype=np.float64)
    return bool(np.mean(np.abs(squares - np.rint(squares)) <= 2 * FLOAT_ERROR * squares) > 0.9)


def compressed(cells: sparse.csr_array, least_share: float) -> np.ndarray:
    """For cells with counts, whether a log or a root was taken of them.

    A cell's many single molecules then share its smallest value, and the next is less than twice that.
    """
    starts, sizes = cells.indptr[:-1], np.diff(cells.indptr)
    smallest = np.minimum.reduceat(cells.data, starts)
    is_smallest = cells.data == np.repeat(smallest, sizes)
    second = np.minimum.reduceat(np.where(is_smallest, np.inf, cells.data), starts)
    n_smallest = np.add.reduceat(is_smallest, starts, dtype=np.int64)
    return (n_smallest >= np.maximum(3, least_share * sizes)) & (second < 1.95 * smallest)


def problem_of(cells: sparse.csr_array) -> Problem | None:
    """Fractional counts have to look like counts: mostly zeros, with about one molecule where a faint gene is seen."""
    largest = cells.data.max()
    for log, factor in LOGS.items() if largest <= MAX_LOG else ():
        if all_equal(with_data(cells, np.expm1(cells.data * factor)).sum(axis=1)):
            return f"is {log} of normalised values, and undoing that gives no whole numbers", False
    if all_equal(cells.power(2).sum(axis=1)):
        return "is the square root of normalised values, or scaled to length 1 as in TF-IDF", False
    if _has_unit_variance(cells):
        return "is scaled (every gene has a variance of 1)", False
    faint, moderate = _typical_values(cells)
    if faint > 1.6 * moderate:
        return "weighs rare genes above common ones, as Pearson residuals and TF-IDF do", False
    if all_equal(cells.sum(axis=1)):
        return "is normalised (all cells have one total), and undoing that gives no whole numbers", True
    if largest <= MAX_LOG:
        return f"has fractional values of at most {largest:.3g}, which could be counts, logs or corrected values", True
    if compressed(cells, 0.25).mean() > 0.5:
        return "is a root or a logarithm of counts, which cannot be undone", False
    if not 0.5 <= faint <= 1.5 or (faint > 1.05 and faint > 1.15 * moderate):
        return f"has fractional values, about {faint:.2g} for a faint gene, which could be corrected values", True
    return None


def all_equal(totals: np.ndarray) -> bool:
    return len(totals) > 2 and bool(np.ptp(totals) < 2e-3 * totals.max())


def _typical_values(cells: sparse.csr_array) -> tuple[float, float]:
    """The median value of the rarest and of the commonest genes, among those that many cells lack. In counts, 1."""
    detection = (np.bincount(cells.indices, minlength=cells.shape[1]) / cells.shape[0])[cells.indices]
    if not (lacked := detection < 0.6).any():
        return (float(np.median(cells.data)),) * 2
    rare, common = np.quantile(detection[lacked], [1 / 3, 2 / 3])
    return float(np.median(cells.data[detection <= rare])), float(np.median(cells.data[lacked & (detection >= common)]))


def _has_unit_variance(cells: sparse.csr_array) -> bool:
    """Whether genes of different means all vary alike, as after scaling without centring. In counts they never do."""
    n_cells = cells.shape[0]
    common = np.bincount(cells.indices, minlength=cells.shape[1]) >= max(10, n_cells / 5)
    if common.sum() < 10:
        return False
    means = cells.sum(axis=0)[common] / n_cells
    variances = cells.power(2).sum(axis=0)[common] / n_cells - means**2
    return bool(np.mean((variances > 0.5) & (variances < 2)) > 0.95 and means.max() > 3 * means.min())
