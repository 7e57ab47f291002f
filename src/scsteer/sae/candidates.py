"""Three ways to propose features of cells' hidden states. Each finds what the others miss.

Broad axes hold a programme whole that many cell types share, where a sparse code would cut it up by type. Gene modules
hold graded programmes, which no cluster of cells marks. Sparse dictionaries hold fine states and rare ones.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from scsteer.sae.adam import Adam
from scsteer.sae.rotations import sharpened, varimax
from scsteer.sae.whitening import covariance_of, matrix_power

_NESTS, _ACTIVE, _WHITENING = (16, 48, 96), 3.0, 0.7
_STEPS, _BATCH, _RATE = 250, 256, 0.015
_ZERO_QUANTILE, _SILENT_BELOW, _BIPOLAR = 0.3, 0.3, 0.3
_MODULE_WHITENING, _MAIN_AXES = 0.75, 16


class Candidates(NamedTuple):
    """Features with no decoder yet: z = x · encoderᵀ + bias where that is above the threshold, and otherwise 0."""

    encoder: Tensor
    bias: Tensor
    threshold: Tensor

    @classmethod
    def joined(cls, parts: Sequence["Candidates"]) -> Self:
        return cls(*(torch.cat(tensors) for tensors in zip(*parts, strict=True)))

    @property
    def size(self) -> int:
        return len(self.bias)

    def take(self, rows: Tensor | slice | list[int]) -> "Candidates":
        return Candidates(self.encoder[rows], self.bias[rows], self.threshold[rows])

    def scaled(self, factors: Tensor) -> "Candidates":
        return Candidates(self.encoder * factors[:, None], self.bias * factors, self.threshold * factors)

    def activations(self, hidden: Tensor) -> Tensor:
        values = torch.addmm(self.bias, hidden, self.encoder.T)
        return values.mul_(values > self.threshold)


def gene_modules(hidden: Tensor, loadings: Tensor, n_axes: int) -> Candidates:
    """`loadings` (genes, width) is the covariance of the genes' expression with the cells' `hidden` states."""
    return _rectified(_module_axes(hidden, loadings, n_axes), hidden, loadings)


def broad_axes(hidden: Tensor, loadings: Tensor, n_axes: int) -> Candidates:
    """A few gene modules, each turned within the main axes until it best parts the cells that have it from the rest."""
    variances, axes = torch.linalg.eigh(covariance_of(hidden))
    spreads = (variances.clamp_min(0) + 1e-6 * variances.mean() + 1e-30).sqrt()
    whitener, colouring = ((axes * spreads**power)[:, -_MAIN_AXES:].float() for power in (-1, 1))
    starts = (_module_axes(hidden, loadings, n_axes) @ colouring).T
    return _rectified((whitener @ sharpened((hidden - hidden.mean(0)) @ whitener, starts)).T, hidden, loadings)


def _module_axes(hidden: Tensor, loadings: Tensor, n_axes: int) -> Tensor:
    """The axes that explain most of the genes' expression, turned so that each has few genes."""
    whitener = matrix_power(covariance_of(hidden), -0.5, floor=1e-3).float()
    genes, strengths, axes = torch.linalg.svd(loadings @ whitener, full_matrices=False)
    genes, strengths, axes = genes[:, :n_axes], strengths[:n_axes], axes[:n_axes]
    rotation = varimax(genes * strengths ** (1 - _MODULE_WHITENING))
    return (whitener @ (axes.T * strengths**_MODULE_WHITENING) @ rotation).T


def _rectified(axes: Tensor, hidden: Tensor, loadings: Tensor) -> Candidates:
    """A feature for each side of an axis on which genes go up or a few cells stand out: absence is no programme."""
    axes = axes / (hidden @ axes.T).std(0, correction=0).clamp_min(1e-12)[:, None]
    axes = torch.cat([axes, -axes])
    scores, cubes = hidden @ axes.T, (loadings @ axes.T) ** 3
    gene_skew, cell_skew = cubes.sum(0) / cubes.abs().sum(0), ((scores - scores.mean(0)) ** 3).mean(0)
    zero = scores.kthvalue(1 + int(_ZERO_QUANTILE * len(scores)), dim=0).values
    above = (scores - zero).relu()
    # Weighted by their squares, the activations are those of the cells that the axis is about, however few.
    level = (above**3).sum(0) / above.square().sum(0).clamp_min(1e-12)
    return Candidates(axes, -zero, _SILENT_BELOW * level).take((gene_skew > -_BIPOLAR) | (cell_skew > 0.5))


def sparse_dictionaries(hidden: Tensor, subsets: Tensor, size: int, generator: torch.Generator) -> list[Candidates]:
    """A dictionary of at least `size` features for each row of `subsets`, all trained as one batched product.

    A few features are active on average over a batch, not in each cell (BatchTopK), so none has to fire where it means
    nothing. The first few must also do the work alone (Matryoshka), which keeps them general.
    """
    nests = [0, *_NESTS, size] if size > _NESTS[-1] else [0, *_NESTS]
    parts = [slice(*ends) for ends in pairwise(nests)]
    (n_runs, n_cells), n_features, centre = subsets.shape, nests[-1], hidden.mean(0)
    turn = matrix_power(covariance_of(hidden), -_WHITENING / 2, floor=0.05).float()
    turn /= ((hidden - centre) @ turn).var(0, correction=0).sum().sqrt().clamp_min(1e-12)
    cells = (hidden - centre) @ turn

    def drawn(count: int) -> Tensor:
        return cells[subsets.gather(1, torch.randint(n_cells, (n_runs, count), generator=generator))]

    noise = torch.randn(n_runs, n_features, cells.shape[1], generator=generator)
    decoder = normalize(normalize(drawn(n_features), dim=-1) + normalize(noise, dim=-1) / 2, dim=-1)
    encoder, bias, offset = decoder / 2, torch.zeros(n_runs, 1, n_features), torch.zeros(n_runs, 1, cells.shape[1])
    optimiser = Adam([encoder, bias, decoder, offset])
    threshold, n_active = torch.zeros(n_runs, 1, 1), int(_ACTIVE * _BATCH)
    for step in range(_STEPS):
        batch = drawn(_BATCH)
        values = torch.baddbmm(bias, batch, encoder.mT)
        # numpy's selection is several times as fast as torch's.
        least = torch.from_numpy(np.partition(values.flatten(1).numpy(), -n_active)[:, -n_active, None, None]).relu()
        threshold.lerp_(least, 0.1)
        active = values.gt(least).float()
        values *= active

        errors = [offset - batch]
        for part in parts:
            errors.append(torch.baddbmm(errors[-1], values[..., part], decoder[:, part]))
        # A feature answers for the error of its own nest, and of every larger one.
        slopes, along, error = torch.empty_like(values), torch.empty_like(decoder), torch.zeros_like(batch)
        for part, nest_error in zip(reversed(parts), reversed(errors), strict=False):
            error += nest_error
            slopes[..., part], along[:, part] = error @ decoder[:, part].mT, values[..., part].mT @ error
        slopes *= active
        along -= decoder * (along * decoder).sum(-1, keepdim=True)
        gradients = slopes.mT @ batch, slopes.sum(1)[:, None], along, error.sum(1)[:, None]
        optimiser.step(gradients, _RATE * min(1, (step + 1) / 20, 3 * (1 - step / _STEPS)))
        decoder /= decoder.norm(dim=-1, keepdim=True)

    encoders = encoder @ turn.T
    biases, thresholds = bias[:, 0] - encoders @ centre, threshold[:, 0].expand(-1, n_features)
    return [Candidates(*run) for run in zip(encoders, biases, thresholds, strict=True)]
