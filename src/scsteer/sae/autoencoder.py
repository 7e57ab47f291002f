"""The TopK sparse autoencoder."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

# Tokens are encoded in slices, so the (tokens, features) product stays small however many there are.
_SLICE_ENTRIES = {"cpu": 2**21}
_LARGE_SLICE_ENTRIES = 2**27


class Code(NamedTuple):
    """Each token's k strongest features (..., k) and their activations, some of which may be 0."""

    values: Tensor
    features: Tensor

    def of(self, features: Tensor) -> Tensor:
        """The activations (..., len(features)) of some features."""
        return (self.values[..., None] * (self.features[..., None] == features)).sum(-2)


@dataclass(frozen=True)
class SAE:
    """z = TopK(x · encoderᵀ + encoder_bias), and x ≈ z · decoder + decoder_bias.

    A bias that is subtracted from the input belongs in `encoder_bias`.
    """

    encoder: Tensor
    """(features, width)"""
    encoder_bias: Tensor
    decoder: Tensor
    """(features, width)"""
    decoder_bias: Tensor
    k: int
    relu: bool = True
    """Whether a kept activation below zero becomes zero."""
    row_norm: Literal["none", "layer_norm", "constant_norm"] = "none"
    """How each token is normalised first. Activations are scaled back, so an edit is in the model's own units."""

    @property
    def n_features(self) -> int:
        return self.decoder.shape[0]

    @property
    def width(self) -> int:
        return self.decoder.shape[1]

    def tensors(self) -> dict[str, Tensor]:
        return {f.name: value for f in fields(self) if isinstance(value := getattr(self, f.name), Tensor)}

    def to(self, device: torch.device | str) -> Self:
        moved: dict[str, Any] = {name: tensor.to(device) for name, tensor in self.tensors().items()}
        return replace(self, **moved)

    def encode(self, hidden: Tensor) -> Code:
        """The code of hidden states (..., width)."""
        tokens = hidden.reshape(-1, self.width)
        if self.row_norm != "none":
            centre, scale = self._centre_and_scale(tokens)
            tokens = (tokens - centre) / scale
        step = max(1, _SLICE_ENTRIES.get(tokens.device.type, _LARGE_SLICE_ENTRIES) // self.n_features)
        kept = [strongest(torch.addmm(self.encoder_bias, part, self.encoder.T), self.k) for part in tokens.split(step)]
        values, features = (torch.cat(parts) for parts in zip(*kept, strict=True))
        if self.relu:
            values = values.relu()
        if self.row_norm != "none":
            values = values * scale
        return Code(values.reshape(*hidden.shape[:-1], self.k), features.reshape(*hidden.shape[:-1], self.k))

    def reconstruct(self, hidden: Tensor, code: Code) -> Tensor:
        """What `code`, the code of `hidden`, says that `hidden` is."""
        features, values = code.features.reshape(-1, self.k), code.values.reshape(-1, self.k)
        summed = embedding_bag(features, self.decoder, per_sample_weights=values, mode="sum").reshape(hidden.shape)
        if self.row_norm == "none":
            return summed + self.decoder_bias
        centre, scale = self._centre_and_scale(hidden)
        return summed + self.decoder_bias * scale + centre

    def _centre_and_scale(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        if self.row_norm == "layer_norm":
            return hidden.mean(-1, keepdim=True), hidden.std(-1, keepdim=True) + 1e-5
        scale = hidden.norm(dim=-1, keepdim=True).clamp_min(1e-12) / self.width**0.5
        return torch.zeros_like(scale), scale


def strongest(scores: Tensor, k: int) -> Code:
    """The k largest entries of each row, in no order."""
    return Code(*scores.topk(k, dim=-1, sorted=False))
