"""An edit: a small value that changes a hidden state along some features' directions."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor

from scsteer.models.backbone import State

Mode = Literal["scale", "add", "set"]


@dataclass(frozen=True)
class Edit:
    """New activations for some features: alpha · z, z + alpha · typical, or alpha · typical."""

    features: Tensor
    alphas: Tensor
    mode: Mode = "scale"
    typical: Tensor | None = None
    """Each feature's typical activation, which `"add"` and `"set"` need."""
    where: Tensor | None = None
    """Whether each gene's token is edited (genes + 1, features); the last row is for tokens with no gene."""
    decoys: Tensor | None = None
    """Directions (features, width) to take in place of the features' own, at the same size on every token."""

    def to(self, device: torch.device) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {name: value.to(device) for name, value in values.items() if isinstance(value, Tensor)}
        return replace(self, **moved)

    def amounts(self, state: State, activations: Tensor) -> Tensor:
        """New minus old activations (cells, tokens, features)."""
        if self.mode == "scale":
            amounts = (self.alphas - 1) * activations
        else:
            assert self.typical is not None
            level = self.alphas * self.typical
            amounts = level - activations if self.mode == "set" else level.expand_as(activations)
        if self.where is not None:
            amounts = amounts * self.where[state.genes]
        return amounts * ~state.padding[..., None]

    def shift(self, amounts: Tensor, directions: Tensor) -> Tensor:
        """What `amounts` adds to the hidden state, given the whole dictionary's `directions`."""
        shift = amounts @ directions[self.features]
        if self.decoys is None:
            return shift
        decoy = amounts @ self.decoys
        return decoy * (shift.norm(dim=-1, keepdim=True) / decoy.norm(dim=-1, keepdim=True).clamp_min(1e-30))


def random_controls(edit: Edit, covariance: Tensor, n_controls: int, seed: int) -> list[Edit]:
    """The same edit along random directions, drawn from the hidden states' own covariance."""
    variances, axes = torch.linalg.eigh(covariance.double())
    # The symmetric root is unique, so the draws do not depend on the signs that the solver gives its axes.
    root = (axes * variances.clamp_min(0).sqrt()) @ axes.T
    generator = torch.Generator().manual_seed(seed)
    draws = torch.randn(n_controls, len(edit.features), len(root), generator=generator, dtype=torch.float64)
    return [replace(edit, decoys=decoys) for decoys in (draws @ root).float()]
