"""Tests of measured cells: which features differ between each condition and a reference."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import gammaincc, ndtr, stdtr

from scsteer.stats.differential import paired_test
from scsteer.stats.features import group_sums

MIN_CELLS = 3
# With fewer degrees of freedom even distinct cell types are often missed, so "no difference" would mislead.
_LEAST_FREEDOM = 3


class Contrasts(NamedTuple):
    """Each is (conditions, features). A `score` or a `pval` is NaN where there are too few cells or samples."""

    level: np.ndarray
    """The condition's mean activation."""
    difference: np.ndarray
    auroc: np.ndarray
    score: np.ndarray
    pval: np.ndarray


class _Samples(NamedTuple):
    """The mean activations (samples, features) of a condition and of the reference."""

    ours: np.ndarray
    theirs: np.ndarray
    paired: bool

    @property
    def freedom(self) -> int:
        n, m = len(self.ours), len(self.theirs)
        return 0 if min(n, m) < 2 else n - 1 if self.paired else n + m - 2


def contrasts(values: sparse.csr_array, conditions: np.ndarray, samples: np.ndarray | None) -> Contrasts:
    """Conditions 1, 2, … against condition 0, all of which have cells: by rank sums, or by a t-test of `samples`."""
    sizes = np.bincount(conditions)
    means = group_sums(values, conditions, len(sizes)) / sizes[:, None]
    auroc, score, pval = _rank_sums(sparse.csc_array(values), conditions, sizes)
    if samples is not None:
        for row, sides in enumerate(_by_sample(values, conditions, samples)):
            score[row], pval[row] = _t_test(sides) if sides.freedom else (np.nan, np.nan)
    too_few = np.minimum(sizes[1:], sizes[0]) < MIN_CELLS
    score[too_few] = pval[too_few] = np.nan
    return Contrasts(means[1:], means[1:] - means[0], auroc, score, pval)


def any_difference(values: sparse.csr_array, treated: np.ndarray, samples: np.ndarray | None) -> float:
    """The p-value that two groups differ in no feature, or NaN if the samples are too few to say."""
    in_a_feature = float(adjusted(contrasts(values, treated.astype(int), samples).pval).min())
    if samples is None:
        return in_a_feature
    (sides,) = _by_sample(values, treated.astype(int), samples)
    if sides.freedom < _LEAST_FREEDOM:
        return float("nan")
    # Läuter's test. The samples' main axis is found without their labels, so a t-test along it needs no adjustment,
    # and a few samples are enough.
    both = np.concatenate([sides.ours, sides.theirs])
    axis = np.linalg.svd(sides.ours - sides.theirs if sides.paired else both - both.mean(0), full_matrices=False)[2][:1]
    overall = _t_test(_Samples(sides.ours @ axis.T, sides.theirs @ axis.T, sides.paired))[1].item()
    return min(1.0, 2 * in_a_feature, 2 * overall)


def _by_sample(values: sparse.csr_array, conditions: np.ndarray, samples: np.ndarray) -> Iterator[_Samples]:
    """For each condition. Paired where samples hold both sides, unless that would leave out most of them."""
    n_samples = samples.max() + 1
    pairs, strata, sizes = np.unique(conditions * n_samples + samples, return_inverse=True, return_counts=True)
    means = group_sums(values, strata, len(pairs)) / sizes[:, None]
    owners, names = np.divmod(pairs, n_samples)
    reference, *others = np.split(np.arange(len(pairs)), np.flatnonzero(np.diff(owners)) + 1)
    for own in others:
        shared, here, there = np.intersect1d(names[own], names[reference], return_indices=True)
        if len(shared) >= max(2, min(len(own), len(reference)) / 2):
            yield _Samples(means[own[here]], means[reference[there]], paired=True)
        else:
            yield _Samples(means[own], means[reference], paired=False)


def _rank_sums(values: sparse.csc_array, conditions: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Wilcoxon's test, in which only the cells where a feature fires are ranked, and the reference's only once."""
    wins, negative, silent = np.zeros((3, len(sizes), values.shape[1]))
    for feature in range(values.shape[1]):
        entries = slice(*values.indptr[feature : feature + 2])
        active, owners = values.data[entries], conditions[values.indices[entries]]
        active, owners = active[active != 0], owners[active != 0]
        silent[:, feature] = sizes - np.bincount(owners, minlength=len(sizes))
        negative[:, feature] = np.bincount(owners[active < 0], minlength=len(sizes))
        reference = np.sort(active[owners == 0])
        below = (np.searchsorted(reference, active) + np.searchsorted(reference, active, side="right")) / 2
        wins[:, feature] = np.bincount(owners, below + silent[0, feature] * (active > 0), len(sizes))
    wins = (wins + silent * (negative[0] + silent[0] / 2))[1:]

    # The variance and skew of the rank sum under shuffling, given that the silent cells are tied.
    n, m, tied = sizes[1:, None].astype(float), float(sizes[0]), silent[1:] + silent[0]
    total, ties = n + m, tied**3 - tied
    variance = np.maximum(n * m * (total**3 - total - ties) / (12 * total * (total - 1)), 1e-12)
    tied_rank = negative[1:] + negative[0] + (tied - total) / 2
    third = -tied_rank * ties / (4 * total) * n * m * (m - n) / ((total - 1) * np.maximum(total - 2, 1))
    score = (wins - n * m / 2) / np.sqrt(variance)
    return wins / (n * m), score, np.minimum(2 * _tail(np.abs(score), np.sign(score) * third / variance**1.5), 1)


def _tail(score: np.ndarray, skew: np.ndarray) -> np.ndarray:
    """A rare feature in a small condition has a far longer tail than the normal, which a gamma law follows."""
    shape = 4 / np.maximum(skew, 1e-2) ** 2
    return np.maximum(ndtr(-score), np.where(skew > 1e-2, gammaincc(shape, shape + score * np.sqrt(shape)), 0))


def _t_test(sides: _Samples) -> tuple[np.ndarray, np.ndarray]:
    ours, theirs, paired = sides
    n, m = len(ours), len(theirs)
    if paired:
        table = paired_test(n, (ours - theirs).sum(0), np.square(ours - theirs).sum(0))
        return table["score"].to_numpy(), table["pval"].to_numpy()
    our_spread, their_spread = ours.var(0, ddof=1) + 1e-30, theirs.var(0, ddof=1) + 1e-30
    welch = our_spread / n + their_spread / m
    freedom = welch**2 / ((our_spread / n) ** 2 / (n - 1) + (their_spread / m) ** 2 / (m - 1))
    # Welch's error is too small where a feature happens to be silent in the few samples of the smaller side.
    student = ((n - 1) * our_spread + (m - 1) * their_spread) / (n + m - 2) * (1 / n + 1 / m)
    score = (ours.mean(0) - theirs.mean(0)) / np.sqrt(np.maximum(welch, student))
    return score, 2 * stdtr(freedom, -np.abs(score))


def adjusted(pvals: np.ndarray) -> np.ndarray:
    """Benjamini–Hochberg over each contrast's (row's) features, and then Holm over the contrasts.

    So a contrast in which nothing differs gets a finding at most 5% of the time, however many contrasts there are.
    """
    from scipy.stats import false_discovery_control

    found, tested = np.full(pvals.shape, np.nan), np.flatnonzero(~np.isnan(pvals).any(1))
    if len(tested):
        within = false_discovery_control(pvals[tested], axis=1).reshape(len(tested), -1)
        order = np.argsort(within.min(1), kind="stable")
        scaled = within[order] * np.arange(len(order), 0, -1)[:, None]
        found[tested[order]] = np.clip(scaled, np.maximum.accumulate(scaled.min(1))[:, None], None).clip(max=1)
    return found
