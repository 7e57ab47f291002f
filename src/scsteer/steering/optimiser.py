"""Finding a few features whose edit moves one group of cells to another."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import torch
from torch import Tensor

from scsteer._messages import progress
from scsteer.models.backbone import State
from scsteer.sae.autoencoder import SAE
from scsteer.steering.edits import Edit

Readout = Callable[[State, Tensor], Tensor]
"""From a state and its edited hidden values to the vectors (cells, dimensions) in which distance is measured."""

_RATE, _PENALTY = 0.05, 1e-3


def pooled(state: State, hidden: Tensor) -> Tensor:
    """Each cell's mean hidden state."""
    real = ~state.padding[..., None]
    return (hidden * real).sum(1) / real.sum(1).clamp_min(1)


def edited(sae: SAE, state: State, edit: Edit) -> Tensor:
    activations = sae.encode(state.hidden).of(edit.features, sae.n_features)
    return state.hidden + edit.shift(edit.amounts(state, activations), sae.decoder)


def optimise(
    sae: SAE,
    edit: Edit,
    readout: Readout,
    draw: Callable[[], Iterable[tuple[State, Tensor]]],
    *,
    gap: float,
    max_features: int,
    steps: int,
) -> Edit:
    """Tune the alphas of `edit`, which start neutral, and keep at most `max_features` of its features.

    `draw` gives a step's cells, a batch at a time, with the point that each should reach. The loss is their mean
    squared distance from it, in units of the squared `gap`, plus the study's L1 penalty. The features that do least are
    dropped bit by bit, so that the others can take over their work.
    """
    neutral, n_candidates = edit.alphas, len(edit.features)
    change = torch.zeros_like(neutral, requires_grad=True)
    kept, work = torch.ones_like(neutral, dtype=torch.bool), torch.zeros_like(neutral)
    optimiser = torch.optim.Adam([change])
    lengths = sae.decoder[edit.features].norm(dim=1)
    for step in progress(range(steps), "Optimising"):
        done, n_cells = step / steps, 0
        for state, goal in draw():
            activations = sae.encode(state.hidden).of(edit.features, sae.n_features)
            with torch.enable_grad():
                amounts = replace(edit, alphas=neutral + change * kept).amounts(state, activations)
                loss = (readout(state, state.hidden + edit.shift(amounts, sae.decoder)) - goal).square().sum() / gap**2
                (gradient,) = torch.autograd.grad(loss, change)
            change.grad = gradient if change.grad is None else change.grad + gradient
            work = 0.9 * work + amounts.detach().square().sum((0, 1)).sqrt() * lengths
            n_cells += len(goal)
        assert change.grad is not None
        change.grad /= n_cells
        if done < 0.7:
            change.grad += _PENALTY * change.detach().sign()
        optimiser.param_groups[0]["lr"] = _RATE * min(1.0, 4 * (1 - done))
        optimiser.step()
        optimiser.zero_grad()
        pruned = min(1.0, max(0.0, (done - 0.2) / 0.5))
        n_kept = min(n_candidates, round(n_candidates * (max_features / n_candidates) ** pruned))
        kept &= torch.zeros_like(kept).index_fill_(0, (work * kept).topk(n_kept).indices, 1)
    chosen = (work * kept).argsort(descending=True, stable=True)[: int((kept & (work > 0)).sum())][:max_features]
    return replace(
        edit,
        features=edit.features[chosen],
        alphas=(neutral + change.detach())[chosen],
        typical=None if edit.typical is None else edit.typical[chosen],
        where=None if edit.where is None else edit.where[:, chosen],
    )
