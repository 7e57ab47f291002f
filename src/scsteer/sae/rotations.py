"""Turning a set of axes so that each means one thing."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

# Hyvärinen's weights of the odd and the even term of negentropy.
_ODD, _EVEN = 36 / (8 * 3**0.5 - 9), 24 / (16 * 3**0.5 - 27)


def orthonormal(matrix: Tensor) -> Tensor:
    """The nearest matrix with orthonormal columns."""
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    return left @ right


def varimax(loadings: Tensor, steps: int = 30) -> Tensor:
    """The rotation that gives each axis of `loadings` (genes, axes) a few strong genes."""
    rotation = torch.eye(loadings.shape[1])
    for _ in range(steps):
        turned = loadings @ rotation
        squares = turned.square()
        rotation = orthonormal(loadings.T @ (turned * (squares - squares.mean(0))))
    return rotation


def sharpened(scores: Tensor, axes: Tensor, steps: int = 15) -> Tensor:
    """Each of the `axes` (columns) of whitened `scores`, turned to the nearest one that is least like a Gaussian.

    This is one-unit ICA with damped steps. Unlike full ICA it leaves the axes free to correlate, as a response does
    with the cell type that responds most. Without the odd term, a programme of a quarter of the cells looks Gaussian.
    """
    axes = normalize(axes, dim=0)
    for _ in range(steps):
        values = scores @ axes
        squares = values.square()
        bell = (squares / -2).clamp_min_(-30).exp_()
        odd, even = _ODD * (values * bell).mean(0), _EVEN * (bell.mean(0) - 0.5**0.5)
        gradient = scores.T @ ((odd * (1 - squares) - even * values) * bell) / len(scores)
        curvature = ((odd * values * (squares - 3) + even * (squares - 1)) * bell).mean(0)
        along = (gradient * axes).sum(0)
        axes = normalize(axes + (gradient - along * axes) / (2 * (along - curvature).abs().clamp_min(0.05)), dim=0)
    return axes
