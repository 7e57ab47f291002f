"""The spread of hidden states: which tokens are ordinary, and the space in which every direction varies alike."""

import torch
from torch import Tensor

_OUTLIER_FACTOR, _OUTLIER_QUANTILE = 5.0, 0.8


def ordinary(tokens: Tensor) -> Tensor:
    """Which tokens are no outliers. A trained transformer has a few that are tens of times as long as the rest."""
    distances = (tokens - tokens.median(0).values).norm(dim=1)
    usual = distances.quantile(_OUTLIER_QUANTILE)
    return (distances <= _OUTLIER_FACTOR * usual) | (usual == 0)


def covariance_of(tokens: Tensor) -> Tensor:
    centred = tokens - tokens.mean(0)
    return (centred.T @ centred).double() / len(tokens)


def matrix_power(covariance: Tensor, power: float, floor: float) -> Tensor:
    """The symmetric power of a covariance, whose variances are raised by `floor` times their mean.

    It is unique, so it does not depend on the signs that the solver gives its axes.
    """
    variances, axes = torch.linalg.eigh(covariance.double())
    floored = variances.clamp_min(0) + floor * variances.mean().clamp_min(1e-30)
    return (axes * floored**power) @ axes.T


def standardised(values: Tensor) -> Tensor:
    """Columns of zero mean and unit length, whose products are correlations. A constant column becomes zero."""
    centred = values - values.mean(0)
    return centred / centred.norm(dim=0).clamp_min(1e-12)
