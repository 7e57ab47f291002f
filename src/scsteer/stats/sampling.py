"""Counts on the measured scale, and samples of cells: at random, or keeping their rare states."""

from collections.abc import Callable

import numpy as np
from scipy import sparse


def log_normalised(counts: sparse.csr_array) -> sparse.csr_array:
    """log1p of counts per 10,000."""
    totals = np.repeat(counts.sum(1), np.diff(counts.indptr))
    return sparse.csr_array((np.log1p(counts.data * (1e4 / totals)), counts.indices, counts.indptr), counts.shape)


def as_measured(log_expression: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """The mean `log_normalised` value of each gene that sequencing these cells to their `totals` would give.

    A model gives the log of an expected count, and a measurement the expected log, which is lower for faint genes.
    """
    rates = np.expm1(np.clip(log_expression, 0, 20)) * (totals / 1e4).astype(np.float32)[:, None]
    chance, mean = np.exp(-rates), np.zeros_like(rates)
    for count in range(1, 25):
        # Chances far below float32's resolution are dropped, since arithmetic on denormal numbers is very slow.
        chance = np.where(chance > 1e-12, chance * rates / count, 0)
        mean += chance * np.log1p(1e4 * count / totals).astype(np.float32)[:, None]
    return np.where(rates > 10, log_expression - 0.5 / np.maximum(rates, 10), mean).mean(0, dtype=np.float64)


def _standardised(counts: sparse.csr_array, n_genes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The most dispersed genes, their log-normalised values as z-scores, and their means and spreads."""
    totals, sums = counts.sum(1).astype(np.float64), counts.sum(0).astype(np.float64)
    expected = np.repeat(totals, np.diff(counts.indptr)) * (sums / sums.sum())[counts.indices]
    surprise = np.minimum(counts.data**2 / expected, counts.shape[0])
    dispersion = np.bincount(counts.indices, surprise, counts.shape[1]) - sums
    genes = np.argsort(-dispersion, kind="stable")[:n_genes]
    values = log_normalised(counts)[:, genes].toarray()
    mean, spread = values.mean(0), values.std(0) + 1e-3
    return genes, (values - mean) / spread, mean, spread


def leverage_scorer(pilot: sparse.csr_array, seed: int) -> Callable[[sparse.csr_array], np.ndarray]:
    """A function from counts to each cell's leverage on the main axes of the `pilot` cells' variable genes.

    Genes are standardised, so a rare state's markers get an axis of their own, far along which its cells lie.
    """
    from scipy.linalg import svd

    genes, values, mean, spread = _standardised(pilot, 1500)
    axes = np.random.default_rng(seed).standard_normal((len(genes), min(32, len(genes))), dtype=np.float32)
    for _ in range(4):
        axes = np.linalg.qr(values.T @ (values @ axes))[0]
    _, lengths, turn = svd(values @ axes, full_matrices=False)
    whitening = axes @ turn.T / (lengths + 1e-6) / spread[:, None]
    centre = mean @ whitening

    def leverage(counts: sparse.csr_array) -> np.ndarray:
        part = counts[:, genes]
        part.data = np.log1p(part.data * np.repeat(1e4 / np.maximum(counts.sum(1), 1e-6), np.diff(part.indptr)))
        return np.square(part @ whitening - centre).sum(1)

    return leverage


def weighted_sample(weights: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    """Sorted positions, drawn without replacement in proportion to `weights`."""
    return np.sort(np.argpartition(rng.exponential(size=len(weights)) / (weights + 1e-30), size)[:size])


def evenly_by_size(activations: np.ndarray, size: int) -> np.ndarray:
    """At most `size` of the cells where a feature fires, at even steps from its weakest activation to its strongest."""
    firing = np.flatnonzero(activations)
    count = min(len(firing), size)
    ranks = ((np.arange(count) + 0.5) * len(firing) / max(1, count)).astype(int)
    return firing[np.argsort(activations[firing], kind="stable")[ranks]]


def at_most(rows: np.ndarray, size: int | None, rng: np.random.Generator) -> np.ndarray:
    """The `rows`, or a sorted random sample of them if they are more than `size`."""
    return rows if size is None or len(rows) <= size else np.sort(rng.choice(rows, size, replace=False))
