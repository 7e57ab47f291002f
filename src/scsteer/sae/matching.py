"""Matching the features of two large dictionaries by their activations on the same tokens."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from scsteer.sae.autoencoder import SAE, Code

_SLICE_ENTRIES = 2**25


def best_correlations(sae: SAE, other: SAE, tokens: Tensor) -> Tensor:
    """Each feature's highest correlation with a feature of `other`; 0 if it never fires."""
    ours, theirs = (Code(*(part.cpu() for part in each.encode(tokens))) for each in (sae, other))
    (means, spreads), (other_means, other_spreads) = _moments(ours, sae.n_features), _moments(theirs, other.n_features)
    rows, starts, order = by_feature(ours.features, sae.n_features)
    values, best = ours.values.flatten()[order], torch.zeros(sae.n_features)
    for features in torch.arange(other.n_features).split(max(1, _SLICE_ENTRIES // len(tokens))):
        dense = theirs.of(features, other.n_features).contiguous()
        products = embedding_bag(rows, dense, starts, per_sample_weights=values, mode="sum") / len(tokens)
        scale = spreads.outer(other_spreads[features]).clamp_min(1e-30)
        best = best.maximum(((products - means.outer(other_means[features])) / scale).amax(1))
    return best


def by_feature(features: Tensor, n_features: int) -> tuple[Tensor, Tensor, Tensor]:
    """The (token, feature) pairs in feature order: their tokens, where each feature's begin, and the order itself.

    With them `embedding_bag` sums rows over each feature's tokens.
    """
    flat, order = features.flatten().int().sort(stable=True)
    starts = torch.searchsorted(flat, torch.arange(n_features, device=flat.device).int())
    return order // features.shape[1], starts, order


def _moments(code: Code, n_features: int) -> tuple[Tensor, Tensor]:
    values, features = code.values.flatten().double(), code.features.flatten()
    means, squares = (torch.bincount(features, values**power, n_features) / len(code.values) for power in (1, 2))
    return means.float(), (squares - means.square()).relu().sqrt().float()
