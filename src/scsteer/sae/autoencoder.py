"""The sparse autoencoder: at most k features on a token, each above its threshold if it has one."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from scsteer.sae.products import product

# Tokens are encoded in slices, so the (tokens, features) product stays small however many there are.
_SLICE_ENTRIES = {"cpu": 2**22}
_LARGE_SLICE_ENTRIES = 2**27
_GROUP = 8


class Code(NamedTuple):
    """Each token's k strongest features (..., k) and their activations, some of which may be 0."""

    values: Tensor
    features: Tensor

    def of(self, features: Tensor, n_features: int) -> Tensor:
        """The activations (..., len(features)) of some of the `n_features` features."""
        column = self.features.new_full((n_features,), len(features))
        column[features] = torch.arange(len(features), device=column.device)
        dense = self.values.new_zeros(*self.values.shape[:-1], len(features) + 1)
        return dense.scatter_(-1, column[self.features], self.values)[..., :-1]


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
    threshold: Tensor | None = None
    """Each feature is silent up to this activation, whichever cells it is run with."""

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

    def take(self, features: Tensor) -> Self:
        """The same with its features in another order."""
        rows: dict[str, Any] = {name: t[features] for name, t in self.tensors().items() if name != "decoder_bias"}
        return replace(self, **rows)

    def encode(self, hidden: Tensor) -> Code:
        """The code of hidden states (..., width)."""
        tokens = hidden.reshape(-1, self.width)
        if self.row_norm != "none":
            centre, scale = self._centre_and_scale(tokens)
            tokens = (tokens - centre) / scale
        values, features = strongest(tokens, self.encoder, self.encoder_bias, self.k, self.threshold)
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


class Dictionary(NamedTuple):
    """A learned autoencoder, whose features are numbered from the most stable to the least."""

    sae: SAE
    stability: Tensor
    """From 0 to 1: about the correlation to expect between a feature and its match in a fit to other cells."""


def strongest(tokens: Tensor, encoder: Tensor, bias: Tensor, k: int, threshold: Tensor | None = None) -> Code:
    """The k largest entries of each row of tokens · encoderᵀ + bias, in no order. Those up to `threshold` are 0."""
    step = max(1, _SLICE_ENTRIES.get(tokens.device.type, _LARGE_SLICE_ENTRIES) // len(encoder))
    kept = []
    for part in tokens.split(step):
        scores = product(part, encoder, bias)
        kept.append(_top(scores if threshold is None else scores * (scores > threshold), k))
    return Code(*(torch.cat(parts) for parts in zip(*kept, strict=True)))


def _top(scores: Tensor, k: int) -> Code:
    rows, n_groups = len(scores), scores.shape[1] // _GROUP
    if scores.shape[1] % _GROUP or n_groups < 4 * k:
        return Code(*scores.topk(k, sorted=False))
    # The k largest entries lie in the k groups with the largest maxima, and a maximum is far cheaper than a selection.
    groups = scores.view(rows, _GROUP, n_groups).amax(1).topk(k, sorted=False).indices
    candidates = (groups[:, None] + n_groups * torch.arange(_GROUP, device=scores.device)[:, None]).flatten(1)
    values, picks = scores.gather(1, candidates).topk(k, sorted=False)
    return Code(values, candidates.gather(1, picks))
