"""AIDO.Cell's layers, for one cell at a time: hidden states are (tokens, width)."""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, leaky_relu, linear, silu

from scsteer.models.attention import Heads, SplitAttention, attend

# What every published checkpoint has. The makers' defaults differ, so a switch that is left out is refused too.
_SWITCHES = {
    "model_type": "cellfoundation",
    "position_embedding_type": "absolute",
    "normalization_type": "LayerNorm",
    "add_linear_bias": False,
    "hidden_act": "swiglu",
}
_HALF_LIMIT = 2.0**15
# Scaled down by more than this, typical weights would lose digits in float16.
_LARGEST_SHRINK = 2.0**10


@dataclass(frozen=True)
class Config:
    """The numbers in `config.json`."""

    num_hidden_layers: int
    hidden_size: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int
    bin_num: int
    bin_alpha: float
    layer_norm_eps: float
    mask_token_id: float
    pad_token_id: float

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.of(json.loads(path.read_bytes()))
        except ValueError as error:
            raise ValueError(f"{path} is not an AIDO.Cell configuration that scsteer can run: {error}") from error

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        if not isinstance(settings, Mapping):
            raise ValueError("it holds no settings.")
        for name, supported in _SWITCHES.items():
            if settings.get(name) != supported:
                raise ValueError(f"{name} is {settings.get(name)!r}, and only {supported!r} is supported.")
        for field in fields(cls):
            value = settings.get(field.name)
            if not isinstance(value, int | float) or (field.type is int and (isinstance(value, float) or value < 1)):
                kind = "a positive whole number" if field.type is int else "a number"
                raise ValueError(f"{field.name} is {value!r}, and must be {kind}.")
        if settings["hidden_size"] % settings["num_attention_heads"]:
            raise ValueError("hidden_size is not a multiple of num_attention_heads.")
        return cls(**{field.name: settings[field.name] for field in fields(cls)})


class Embedding(nn.Module):
    """From each token's value to the first hidden state. A token's position is what says which gene it is."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.linear1 = nn.Linear(1, config.bin_num)
        self.linear2 = nn.Linear(config.bin_num, config.bin_num)
        self.bins, self.mask, self.pad, self.positions = (
            nn.Parameter(torch.empty(rows, config.hidden_size))
            for rows in (config.bin_num, 1, 1, config.max_position_embeddings + 2)
        )

    def forward(self, values: Tensor) -> Tensor:
        values = values.unsqueeze(-1)
        scores = leaky_relu(self.linear1(values), 0.1)
        hidden = (self.config.bin_alpha * scores + self.linear2(scores)).softmax(-1) @ self.bins
        hidden = torch.where(values == self.config.mask_token_id, self.mask, hidden)
        hidden = torch.where(values == self.config.pad_token_id, self.pad, hidden)
        return hidden + self.positions[: len(values)]


class Block(nn.Module):
    """A transformer block. Its products may run in float16; its norms and the residual stream never do."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        self.n_heads = config.num_attention_heads
        self.attention_norm, self.mlp_norm = (nn.LayerNorm(width, config.layer_norm_eps) for _ in range(2))
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.gate, self.up = (nn.Linear(width, inner, bias=False) for _ in range(2))
        self.down = nn.Linear(inner, width, bias=False)
        self.shrink, self.fits_half = 1.0, False

    def guard_against_overflow(self) -> None:
        """Work out from the weights how to run in float16 so that no input at all can overflow.

        Every product starts from a norm's output, whose length is bounded. The MLP multiplies two such products, so
        it runs scaled down by a power of two. A block for which that is not enough stays in float32.
        """
        query, key, value = (_bound(self.attention_norm, layer) for layer in (self.query, self.key, self.value))
        gate, up = (_bound(self.mlp_norm, layer) for layer in (self.gate, self.up))
        unscaled = torch.cat([query, key, value, self.mix.weight.abs() @ value, gate])
        scaled = torch.cat([up, gate * up, self.down.weight.abs() @ (gate * up)])
        excess = max(float(scaled.max()) / _HALF_LIMIT, 1.0)
        self.fits_half = float(unscaled.max()) <= _HALF_LIMIT and excess <= _LARGEST_SHRINK
        self.shrink = 2.0 ** math.ceil(math.log2(excess)) if self.fits_half else 1.0

    def forward(self, hidden: Tensor, dtype: torch.dtype, wanted: Tensor | None = None) -> Tensor:
        """The next hidden state, of the `wanted` tokens alone if they are given. All tokens are attended to."""
        heads = self._project(hidden, dtype, wanted)
        return self._finish(hidden if wanted is None else hidden[wanted], attend(*heads))

    def prepared(self, hidden: Tensor, touched: Tensor, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        """`forward` for hidden states that differ from `hidden` on `touched` tokens alone, sharing the other work."""
        fixed, changing = (~touched).nonzero()[:, 0], touched.nonzero()[:, 0]
        order = torch.cat([fixed, changing]).argsort()
        attention = SplitAttention(self._project(hidden[fixed], dtype))

        def forward(edited: Tensor) -> Tensor:
            parts = attention(self._project(edited[changing], dtype))
            attended = torch.cat([part.transpose(1, 2) for part in parts], 1).index_select(1, order)
            return self._finish(edited, attended.transpose(1, 2))

        return forward

    def _project(self, hidden: Tensor, dtype: torch.dtype, wanted: Tensor | None = None) -> Heads:
        normed = self.attention_norm(hidden).to(dtype if self.fits_half else torch.float32)
        queries = _product(normed if wanted is None else normed[wanted], self.query.weight)
        parts = queries, _product(normed, self.key.weight), _product(normed, self.value.weight)
        return Heads(*(part.unflatten(1, (self.n_heads, -1)).transpose(0, 1).unsqueeze(0) for part in parts))

    def _finish(self, hidden: Tensor, attended: Tensor) -> Tensor:
        hidden = hidden + _product(attended[0].transpose(0, 1).flatten(1), self.mix.weight)
        normed = self.mlp_norm(hidden).to(attended.dtype)
        inner = silu(_product(normed, self.gate.weight)) * _product(normed, self.up.weight / self.shrink)
        return hidden.add(_product(inner, self.down.weight), alpha=self.shrink)


class Head(nn.Module):
    """From the last block's output to each token's predicted expression."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.hidden_size
        self.final_norm, self.norm = (nn.LayerNorm(width, config.layer_norm_eps) for _ in range(2))
        self.dense, self.out = nn.Linear(width, width), nn.Linear(width, 1)

    def forward(self, hidden: Tensor) -> Tensor:
        return self.out(self.norm(gelu(self.dense(self.final_norm(hidden))))).squeeze(-1)


class ScaledGradient(torch.autograd.Function):
    """`function(hidden)`, with a backward pass scaled to suit float16, whatever the size of the gradient.

    It starts large, so that little underflows, and goes again smaller if anything overflowed.
    """

    @staticmethod
    def forward(ctx: Any, function: Callable[[Tensor], Tensor], hidden: Tensor) -> Tensor:
        with torch.enable_grad():
            ctx.hidden = hidden.detach().requires_grad_()
            ctx.output = function(ctx.hidden)
        return ctx.output.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor]:
        (gradient,) = gradients
        largest = gradient.abs().max().clamp_min(torch.finfo(gradient.dtype).tiny)
        for peak in (2.0**power for power in range(8, -17, -4)):
            (result,) = torch.autograd.grad(ctx.output, ctx.hidden, gradient / largest * peak, retain_graph=True)
            if result.isfinite().all():
                return None, result / peak * largest
        raise FloatingPointError("A gradient is not finite in float16: load the model with precision='float32'.")


def _product(inputs: Tensor, weight: Tensor) -> Tensor:
    return linear(inputs, weight.to(inputs.dtype))


def _bound(norm: nn.LayerNorm, layer: nn.Linear) -> Tensor:
    """The most that each output of `layer(norm(x))` can be, for any x."""
    return (layer.weight * norm.weight).norm(dim=1) * layer.in_features**0.5 + (layer.weight @ norm.bias).abs()
