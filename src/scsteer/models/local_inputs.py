"""What the local model reads: the variable genes, on a scale of even noise, and their sparse principal axes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from scsteer.models.local import normalised
from scsteer.sae.products import product
from scsteer.sae.rotations import orthonormal, varimax

if TYPE_CHECKING:
    from scipy.sparse import csr_array

N_VARIABLE = 3000
_OVERDISPERSION = 0.01
# A gene's value is linear up to this many standard deviations of its noise, and logarithmic beyond.
_LINEAR_RANGE = 4.0
_LOADING_Z = 3.0


@dataclass(frozen=True)
class VariableGenes:
    """The most variable genes' `values` (cells, genes): (`normalised` counts - the batch's `centre`) · `scale`."""

    genes: Tensor
    gain: Tensor
    centre: Tensor
    scale: Tensor
    values: Tensor

    @classmethod
    def of(cls, counts: "csr_array", batches: np.ndarray, profiles: np.ndarray) -> Self:
        """`profiles` (batches, genes) is each gene's share of each batch's counts."""
        totals = np.maximum(counts.sum(1), 1e-6)
        genes = _most_variable(counts, totals, batches, profiles)
        depth = np.median(totals)
        mean = counts.sum(0)[genes] * depth / totals.sum()
        noise = np.sqrt(mean + _OVERDISPERSION * mean**2)
        # A batch effect multiplies a gene's counts, so it is divided out before anything is subtracted.
        common = np.bincount(batches, totals, len(profiles)) @ profiles[:, genes] / totals.sum()
        gain = as_tensor(depth / (_LINEAR_RANGE * noise) * (common / profiles[:, genes]))
        values = normalised(as_tensor(counts[:, genes].toarray()), as_tensor(totals), gain[batches])

        members = as_tensor(batches == np.arange(len(profiles))[:, None])
        # A small batch's mean is drawn towards the common one.
        centre = (members @ values + values.mean(0)) / (members.sum(1, keepdim=True) + 1)
        values.addmm_(members.T, centre, alpha=-1)
        # Noise of one for every gene; then those that vary far beyond it are held back, or each would take an axis.
        scale = as_tensor(_LINEAR_RANGE + mean / noise)
        variance = (values.norm(dim=0) * scale).square() / len(values)
        scale /= (variance + variance.median() + 1e-12) ** 0.25
        return cls(torch.from_numpy(genes), gain, centre, scale, values.mul_(scale))


def batch_profiles(counts: "csr_array", batches: np.ndarray, n_batches: int) -> tuple[np.ndarray, np.ndarray]:
    """Each gene's share of all counts, and of each batch's, drawn towards the former where its counts are few."""
    sums = (batches == np.arange(n_batches)[:, None]).astype(np.float64) @ counts
    common = (sums.sum(0) + 0.5) / (sums.sum() + 0.5 * counts.shape[1])
    return common, common * (sums + 2) / (sums.sum(1, keepdims=True) * common + 2)


def _most_variable(counts: "csr_array", totals: np.ndarray, batches: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """The genes whose Pearson residuals exceed their noise most surely."""
    (n_cells, n_genes), lengths = counts.shape, np.diff(counts.indptr)
    expected = np.repeat(totals, lengths) * profiles[np.repeat(batches, lengths), counts.indices]
    # Clipped, so that one cell cannot make a gene variable. A zero's squared residual is its expected count.
    squared = np.minimum((counts.data - expected) ** 2 / (expected + _OVERDISPERSION * expected**2), 2 * n_cells**0.5)
    mean = np.bincount(batches, totals, len(profiles)) @ profiles / n_cells
    variance = np.bincount(counts.indices, squared - expected, n_genes) / n_cells + mean
    excess = (variance - 1) / np.sqrt(2 + 1 / mean)
    expressed = np.flatnonzero(counts.sum(0) > 0)
    return np.sort(expressed[np.argsort(-excess[expressed], kind="stable")[:N_VARIABLE]])


def sparse_axes(values: Tensor, n_axes: int, generator: torch.Generator, steps: int = 8) -> Tensor:
    """Principal axes (genes, axes) of centred `values`, each left with the genes whose loadings stand above noise.

    With more genes than cells, the noise of the other genes would bury a programme of a few cells.
    """
    basis = torch.randn(values.shape[1], n_axes + 16, generator=generator)
    for _ in range(4):
        basis = torch.linalg.qr(product(product(values, basis.T).T, values.T).T)[0]
    axes = basis @ torch.linalg.svd(values @ basis, full_matrices=False)[2][:n_axes].T
    axes = axes @ varimax(axes)
    squares, freedom = values.norm(dim=0).square()[:, None], max(1, len(values) - n_axes)
    for _ in range(steps):
        loadings = product(orthonormal(product(values, axes.T)).T, values.T).T
        noise = (squares - loadings.square().sum(1, keepdim=True)).relu() / freedom
        # The non-negative garrote. The little that it leaves of every loading keeps an axis of no genes defined.
        axes = loadings * ((1 - _LOADING_Z**2 * noise / (loadings.square() + 1e-12)).relu() + 1e-3)
    return axes / axes.norm(dim=0).clamp_min(1e-12)


def as_tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32, copy=False))
