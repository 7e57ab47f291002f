"""The dictionary of a cell-level model: the candidates on which several runs agree, with one decoder for all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scsteer.sae.autoencoder import SAE, Dictionary
from scsteer.sae.candidates import Candidates, broad_axes, gene_modules, sparse_dictionaries
from scsteer.sae.whitening import standardised

_BROAD_AXES, _MODULES = (10, 12, 14, 16, 18, 20), (20, 24, 26, 28, 30, 32)
_SHARE_OF_CELLS = 0.7
_SAME_AXIS, _SAME_SPARSE, _DUPLICATE = 0.75, 0.65, 0.83
_BROAD_RIDGE, _HEAVY_RIDGE, _FINE_RIDGE = 0.01, 0.6, 0.1
_NESTED_POWER = 10
# The leading genes' mean correlation, in standard errors.
_LEADING_GENES, _BY_CHANCE, _CLEARLY = 10, 1.3, 2.0
_DOUBTFUL, _RARE = 0.65, 0.1
_COMPARED = 96


class Replicates(NamedTuple):
    """Two readings (cells, width) of the same cells' hidden states that share no noise, and those cells' depths."""

    first: Tensor
    second: Tensor
    depths: Tensor


def learn_consensus(
    hidden: Tensor, expression: Tensor, replicates: Replicates, n_features: int | None, k: int | None, seed: int
) -> Dictionary:
    """A dictionary of cells' `hidden` states, and each feature's stability. `expression` is (cells, variable genes)."""
    generator, n_cells = torch.Generator().manual_seed(seed), len(hidden)
    size = max(2, int(_SHARE_OF_CELLS * n_cells))
    subsets = torch.stack([torch.randperm(n_cells, generator=generator)[:size] for _ in _MODULES])
    broad_runs, module_runs = [], []
    for rows, n_axes, n_modules in zip(subsets, _BROAD_AXES, _MODULES, strict=True):
        centred = torch.zeros_like(hidden).index_copy_(0, rows, hidden[rows] - hidden[rows].mean(0))
        loadings = expression.T @ centred / size
        broad_runs.append(broad_axes(hidden[rows], loadings, n_axes))
        module_runs.append(gene_modules(hidden[rows], loadings, n_modules))
    whole_runs = sparse_dictionaries(hidden, subsets, n_features or 0, generator)
    sparse_runs = [run.take(slice(_COMPARED)) for run in whole_runs]

    broad = _agreed(broad_runs, hidden, _SAME_AXIS)
    found = Candidates.joined(
        [broad, _agreed(sparse_runs, hidden, _SAME_SPARSE), _agreed(module_runs, hidden, _SAME_AXIS)]
    )
    kept = _distinct(found.activations(hidden))
    features, n_broad = found.take(kept), int((kept < broad.size).sum())
    if (n_spare := (n_features or 1) - features.size) > 0:
        features = Candidates.joined([features, _spare(whole_runs[0], features, hidden, n_spare)])

    runs = [Candidates.joined(kinds) for kinds in zip(broad_runs, module_runs, sparse_runs, strict=True)]
    activations = features.activations(hidden)
    n_firing = (activations != 0).sum(0)
    # The runs share cells, so they agree even on a feature of one. This is the chance that two halves both have it.
    in_both_halves = (1 - 0.5 ** (n_firing - 1)).clamp_min(0)
    stability = _agreement(activations, runs, hidden) * _reliability(features, replicates) * in_both_halves
    stability *= _coexpression(activations, expression, replicates.depths)
    best = stability.argsort(descending=True, stable=True)[:n_features]
    if n_features is None:
        # An unstable feature of few cells may be a state too rare to test. One of many cells is noise.
        wanted = (stability >= _DOUBTFUL) | (n_firing <= _RARE * n_cells)
        best = best[wanted[best]] if wanted.any() else best[:1]
    return Dictionary(_with_decoder(features.take(best), hidden, best < n_broad, stability[best], k), stability[best])


def _agreed(runs: Sequence[Candidates], hidden: Tensor, alike: float) -> Candidates:
    """The mean of each group of features, one from each of at least half the runs, whose activations are `alike`."""
    everyone = Candidates.joined(runs)
    activations = everyone.activations(hidden)
    everyone = everyone.scaled(1 / activations.std(0, correction=0).clamp_min(1e-6))
    units = standardised(activations)
    likeness = (units.T @ units).numpy()
    run_of = np.repeat(np.arange(len(runs)), [run.size for run in runs])
    in_run = run_of == np.arange(len(runs))[:, None]
    support = sum(likeness[:, members].max(1, initial=0) for members in in_run)
    free, groups = np.ones(everyone.size, bool), [everyone.take([])]
    for leader in np.argsort(-support, kind="stable"):
        offers = likeness[leader] * (in_run & free)
        members = offers.argmax(1)[offers.max(1) >= alike]
        if free[leader] and 2 * len(members) >= len(runs):
            free[members] = False
            groups.append(Candidates(*(values.mean(0, keepdim=True) for values in everyone.take(members.tolist()))))
    return Candidates.joined(groups)


def _distinct(activations: Tensor) -> Tensor:
    """The features that fire, and that repeat no earlier one."""
    units = standardised(activations)
    likeness = units.T @ units
    kept: list[int] = []
    for feature in range(len(likeness)):
        if likeness[feature, feature] > 0 and not (likeness[feature, kept] >= _DUPLICATE).any():
            kept.append(feature)
    return torch.tensor(kept, dtype=torch.int64)


def _spare(run: Candidates, features: Candidates, hidden: Tensor, count: int) -> Candidates:
    """Those of one run's features that add most to `features`, for a dictionary that has to be larger."""
    units = standardised(run.activations(hidden))
    likeness = (units.T @ standardised(features.activations(hidden))).numpy().max(1, initial=0)
    likeness[~units.any(0).numpy()] = np.inf
    return run.take(np.argsort(likeness, kind="stable")[:count].tolist())


def _agreement(activations: Tensor, runs: Sequence[Candidates], hidden: Tensor) -> Tensor:
    """Each feature's correlation with its best match in a run, averaged over the runs."""
    units = standardised(activations)
    return torch.stack([(units.T @ standardised(run.activations(hidden))).amax(1) for run in runs]).mean(0).clamp(0, 1)


def _reliability(features: Candidates, replicates: Replicates) -> Tensor:
    """Each feature's correlation with its noiseless self, from how its two replicates agree at equal depth."""
    readings = (features.activations(hidden) for hidden in (replicates.first, replicates.second))
    first, second = (_at_equal_depth(values, replicates.depths) for values in readings)
    halves = (first * second).sum(0).clamp(0, 1)
    # Spearman and Brown's step from two halves to the whole.
    return (2 * halves / (1 + halves)).sqrt()


def _at_equal_depth(values: Tensor, depths: Tensor) -> Tensor:
    """Standardised columns, without their trend in the cells' depths."""
    logs = standardised(depths.log()[:, None])
    trend = torch.linalg.qr(torch.cat([logs**power for power in range(4)], 1))[0]
    return standardised(values - trend @ (trend.T @ values))


def _coexpression(activations: Tensor, expression: Tensor, depths: Tensor) -> Tensor:
    """1 where a feature's leading genes clearly vary together, falling to 0 where they do no more than by chance.

    A gene that is merely overdispersed is read alike in any cells, and in both halves of a cell, but is no programme.
    The first cells count, whose `depths` are given.
    """
    activations, expression = (_at_equal_depth(values[: len(depths)], depths) for values in (activations, expression))
    n_cells, n_leading = len(expression), min(_LEADING_GENES, expression.shape[1])
    leading = (activations.T @ expression).topk(n_leading).indices
    squares = torch.stack([expression[:, genes].sum(1).square().sum() for genes in leading])
    pairwise = (squares - n_leading) / max(1, n_leading * (n_leading - 1))
    # Genes that were picked for following one feature correlate a little even in noise.
    return ((pairwise * n_cells**0.5 - _BY_CHANCE) / (_CLEARLY - _BY_CHANCE)).clamp(0, 1)


def _with_decoder(features: Candidates, hidden: Tensor, broad: Tensor, stability: Tensor, k: int | None) -> SAE:
    """A regression of the hidden states on all the activations, so that what features share is counted once.

    A fine feature that fires within a broad one's cells is held back by a heavy ridge, so the broad one takes what they
    share. The fine ones are then fitted again, to what is left.
    """
    activations = features.activations(hidden)
    units, lengths = standardised(activations), (activations - activations.mean(0)).norm(dim=0)
    left, doubt = hidden - hidden.mean(0), (1 - stability).square()
    within = activations.T @ (activations[:, broad] != 0).float() / activations.sum(0).clamp_min(1e-12)[:, None]
    held_back = _FINE_RIDGE + _HEAVY_RIDGE * torch.from_numpy(within.numpy().max(1, initial=0)) ** _NESTED_POWER
    decoder = _ridge_regression(units, left, torch.where(broad, _BROAD_RIDGE, held_back) + doubt)
    left -= units[:, broad] @ decoder[broad]
    decoder[~broad] = _ridge_regression(units[:, ~broad], left, _FINE_RIDGE + doubt[~broad])
    decoder /= lengths.clamp_min(1e-12)[:, None]
    offset = hidden.mean(0) - activations.mean(0) @ decoder
    # With directions of unit length, an activation is the length of what the feature adds.
    norms = decoder.norm(dim=1).clamp_min(1e-12)
    encoder, bias, threshold = features.scaled(norms)
    return SAE(encoder, bias, decoder / norms[:, None], offset, min(k or len(bias), len(bias)), threshold=threshold)


def _ridge_regression(units: Tensor, targets: Tensor, ridges: Tensor) -> Tensor:
    return torch.linalg.solve((units.T @ units + ridges.diag()).double(), (units.T @ targets).double()).float()
