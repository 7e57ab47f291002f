"""Full attention that is redone only as far as some changed tokens demand."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.backends import cuda
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

_DENSE_DEVICES, _DENSE_SCORES = ("mps",), 2**26


class Heads(NamedTuple):
    """Some tokens' queries, keys and values, each (1, heads, tokens, head size)."""

    query: Tensor
    key: Tensor
    value: Tensor


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Full attention. MPS makes the whole matrix of scores, so there a few queries are taken at a time."""
    if query.device.type not in _DENSE_DEVICES:
        return scaled_dot_product_attention(query, key, value)
    step = max(1, _DENSE_SCORES // (key.shape[1] * key.shape[2]))
    attention: Any = scaled_dot_product_attention
    if torch.is_grad_enabled():
        attention = partial(checkpoint, attention, use_reentrant=False, preserve_rng_state=False)
    return torch.cat([attention(part, key, value) for part in query.split(step, dim=2)], dim=2)


def can_split(device: torch.device, head_size: int) -> bool:
    """Whether the device has an attention kernel that also returns its log-sum-exp."""
    if device.type == "cuda":
        return torch.version.hip is None and head_size % 8 == 0 and head_size <= 128
    return device.type == "cpu"


class SplitAttention:
    """Attention over fixed tokens and changing ones, with the fixed tokens' attention to each other done once.

    Softmax over two sets of keys is the mean of the two separate results, weighted by their sums of exponentials.
    Nothing is subtracted, so it stays exact when a changing key takes nearly all of the attention, or loses it.
    """

    def __init__(self, fixed: Heads) -> None:
        self._fixed = fixed
        self._attended, self._log_sum = _attend(*fixed)

    def __call__(self, changing: Heads) -> tuple[Tensor, Tensor]:
        """What the fixed tokens, and then the changing ones, draw from all tokens."""
        attended, log_sum = _attend(self._fixed.query, changing.key, changing.value)
        share = torch.sigmoid(log_sum - self._log_sum).unsqueeze(-1)
        merged = torch.lerp(self._attended.float(), attended.float(), share).to(attended.dtype)
        keys, values = torch.cat([self._fixed.key, changing.key], 2), torch.cat([self._fixed.value, changing.value], 2)
        return merged, _attend(changing.query, keys, values)[0]


def _attend(query: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Attention and its log-sum-exp, which `scaled_dot_product_attention` computes with these kernels and drops.

    cuDNN's kernel is left out: it compiles anew for each number of tokens.
    """
    aten = torch.ops.aten
    if query.device.type == "cpu":
        result = aten._scaled_dot_product_flash_attention_for_cpu(query, key, value)
    elif cuda.can_use_flash_attention(cuda.SDPAParams(query, key, value, None, 0.0, False, False)):  # noqa: FBT003
        result = aten._scaled_dot_product_flash_attention(query, key, value)
    else:
        result = aten._scaled_dot_product_efficient_attention(query, key, value, None, compute_log_sumexp=True)
    return result[0], result[1][..., : query.shape[2]]  # the last kernel pads its sums
