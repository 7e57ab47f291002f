"""The large matrix products. On a CPU they go to oneDNN, which is over twice as fast as MKL on AMD's processors."""

import torch
from torch import Tensor
from torch.nn.functional import linear


def product(rows: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """Rows · weightsᵀ + bias, as a new tensor."""
    needs_gradient = torch.is_grad_enabled() and (rows.requires_grad or weights.requires_grad)
    if needs_gradient or not (
        rows.is_cpu and rows.numel() and weights.numel() and torch.backends.mkldnn.is_available()
    ):
        return linear(rows, weights, bias)
    # torch's public route to oneDNN copies the result, which takes half as long as the product.
    return torch.ops.mkldnn._linear_pointwise(rows.contiguous(), weights, bias, "none", [], "")
