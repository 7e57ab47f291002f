"""How two fits to disjoint halves are judged, from their activations (cells, programmes) on all the cells."""

import numpy as np
from scipy import sparse

REPLICATES, TRIVIAL = 0.7, 0.9


def standardised(values):
    """Columns of zero mean and unit length, whose products are correlations."""
    centred = np.asarray(values, np.float64) - np.mean(values, 0, dtype=np.float64)
    return centred / np.maximum(np.linalg.norm(centred, axis=0), 1e-12)


def is_trivial(activations, counts):
    """Whether a programme is only one gene, or depth: those replicate whatever the method."""
    totals = np.asarray(counts.sum(1), np.float64).ravel()
    logs = sparse.csr_array(sparse.diags_array(1e4 / totals) @ counts).log1p()
    lengths = np.sqrt(np.maximum((logs * logs).sum(0) - logs.sum(0) ** 2 / len(totals), 1e-12))
    units = standardised(activations)
    with_genes = logs.T @ units / lengths[:, None]
    with_depth = standardised(np.column_stack([totals, np.log(totals)])).T @ units
    return np.abs(np.vstack([with_genes, with_depth])).max(0) >= TRIVIAL


def judged(trial, fits, claimed=None, signed=True):
    """`claimed` marks the programmes that each fit stands behind. Without `signed`, a programme's sign is arbitrary."""

    def correlations(left, right):
        found = standardised(left).T @ standardised(right)
        return found if signed else np.abs(found)

    def best_match(truth):
        if not truth.shape[1]:
            return np.nan
        return np.mean([correlations(truth, fit).max(1, initial=0) for fit in offered])

    claimed = claimed or [np.ones(fit.shape[1], bool) for fit in fits]
    offered = [fit[:, own] for fit, own in zip(fits, claimed, strict=True)]
    counted = [own & ~is_trivial(fit, trial.cells.X) for fit, own in zip(fits, claimed, strict=True)]
    across = correlations(*fits)
    replicates = np.concatenate([across.max(1)[counted[0]], across.max(0)[counted[1]]]) >= REPLICATES
    first, second = (fit[:, own] for fit, own in zip(fits, counted, strict=True))
    return {
        "programmes": len(replicates) / 2,
        "replicate": replicates.mean() if len(replicates) else np.nan,
        "distinct": n_distinct(correlations(first, second), correlations(first, first), correlations(second, second)),
        "planted": best_match(trial.usages),
        "labels": best_match(trial.labels),
    }


def n_distinct(across, within_first, within_second):
    """Replicating pairs, best first, skipping any of which a member is like one already taken."""
    firsts, seconds = [], []
    pairs = np.argwhere(across >= REPLICATES)
    for first, second in pairs[np.argsort(-across[across >= REPLICATES])]:
        likeness = np.concatenate([within_first[first, firsts], within_second[second, seconds]])
        if not (likeness >= REPLICATES).any():
            firsts.append(first)
            seconds.append(second)
    return len(firsts)
