"""An edit: a small value that changes a hidden state along some features' directions."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self

import torch
from torch import Tensor

from scsteer.models.backbone import State
from scsteer.sae.whitening import matrix_power

Mode = Literal["scale", "add", "set"]
# Without it, an edit along an axis that the states hardly use would be endlessly long.
_FLOOR = 1e-3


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
    whitener: Tensor | None = None
    """The matrix (width, width) behind which that size is measured."""

    def to(self, device: torch.device) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved: dict[str, Any] = {name: value.to(device) for name, value in values.items() if isinstance(value, Tensor)}
        return replace(self, **moved)

    def take(self, kept: Tensor) -> Self:
        """The edit of some of its features, by their places in it."""
        return replace(
            self,
            features=self.features[kept],
            alphas=self.alphas[kept],
            typical=None if self.typical is None else self.typical[kept],
            where=None if self.where is None else self.where[:, kept],
        )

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
        own = directions[self.features]
        if self.decoys is None:
            return amounts @ own
        assert self.whitener is not None
        size, decoy_size = (
            (amounts @ (each @ self.whitener)).norm(dim=-1, keepdim=True) for each in (own, self.decoys)
        )
        return (amounts * (size / decoy_size.clamp_min(1e-30))) @ self.decoys


def random_controls(edit: Edit, covariance: Tensor, n_controls: int, seed: int) -> list[Edit]:
    """The same edit along random directions, all alike likely and as long as its own once the states are whitened.

    Equal plain lengths would favour whichever axes the model's arbitrary coordinates stretch.
    """
    spreads = covariance.double().diagonal().sqrt()
    spreads = spreads.clamp_min(1e-6 * float(spreads.max()) + 1e-30)
    correlation = covariance.double() / spreads.outer(spreads)
    root, inverse = (matrix_power(correlation, power, _FLOOR) for power in (0.5, -0.5))
    generator = torch.Generator().manual_seed(seed)
    draws = torch.randn(n_controls, len(edit.features), len(root), generator=generator, dtype=torch.float64)
    whitener = (inverse / spreads[:, None]).float()
    return [replace(edit, decoys=decoys, whitener=whitener) for decoys in (draws @ root * spreads).float()]
