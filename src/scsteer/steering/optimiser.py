"""Finding a few features whose edit moves one group of cells to another."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from scsteer._constants import NEUTRAL
from scsteer._messages import progress
from scsteer.models.backbone import State
from scsteer.sae.adam import Adam
from scsteer.sae.autoencoder import SAE
from scsteer.steering.edits import Edit

Readout = Callable[[State, Tensor], Tensor]
"""From a state and its edited hidden values to the vectors (cells, dimensions) in which distance is measured."""

Aims = Iterable[tuple[State, Tensor]]
"""Batches of cells, with the point that each should reach."""

_RATE, _PENALTY = 0.05, 1e-3
_LEAST_GAIN = 0.002  # of the gap


def pooled(state: State, hidden: Tensor) -> Tensor:
    """Each cell's mean hidden state."""
    real = ~state.padding[..., None]
    return (hidden * real).sum(1) / real.sum(1).clamp_min(1)


def edited(sae: SAE, state: State, edit: Edit) -> Tensor:
    activations = sae.encode(state.hidden).of(edit.features, sae.n_features)
    return state.hidden + edit.shift(edit.amounts(state, activations), sae.decoder)


def optimise(
    sae: SAE, edit: Edit, readout: Readout, draw: Callable[[], Aims], *, gap: float, max_features: int, steps: int
) -> Edit:
    """Tune the alphas of `edit`, and keep at most `max_features` of its features.

    `draw` gives a step's cells. The loss is their mean squared distance from their aims, in units of the squared `gap`,
    plus the study's L1 penalty. The features that do least are dropped bit by bit, so that the others can take over
    their work.
    """
    neutral, n_candidates = NEUTRAL[edit.mode], len(edit.features)
    change = (edit.alphas - neutral).requires_grad_()
    kept, work = torch.ones_like(change, dtype=torch.bool), torch.zeros_like(edit.alphas)
    optimiser = Adam([change], memory=0.999)
    lengths = sae.decoder[edit.features].norm(dim=1)
    for step in progress(range(steps), "Optimising"):
        done, n_cells, gradient = step / steps, 0, torch.zeros_like(work)
        for state, goal in draw():
            activations = sae.encode(state.hidden).of(edit.features, sae.n_features)
            with torch.enable_grad():
                amounts = replace(edit, alphas=neutral + change * kept).amounts(state, activations)
                loss = (readout(state, state.hidden + edit.shift(amounts, sae.decoder)) - goal).square().sum() / gap**2
                gradient += torch.autograd.grad(loss, change)[0]
            work = 0.9 * work + amounts.detach().square().sum((0, 1)).sqrt() * lengths
            n_cells += len(goal)
        gradient /= n_cells
        if done < 0.7 and n_candidates > max_features:
            gradient += _PENALTY * change.detach().sign()
        optimiser.step([gradient], _RATE * min(1.0, 4 * (1 - done)))
        pruned = min(1.0, max(0.0, (done - 0.2) / 0.5))
        n_kept = min(n_candidates, round(n_candidates * (max_features / n_candidates) ** pruned))
        kept &= torch.zeros_like(kept).index_fill_(0, (work * kept).topk(n_kept).indices, 1)
    chosen = (work * kept).argsort(descending=True, stable=True)[: int((kept & (work > 0)).sum())][:max_features]
    return replace(edit, alphas=neutral + change.detach()).take(chosen)


def shortened(sae: SAE, edit: Edit, readout: Readout, training: Aims, validation: Aims, gap: float) -> Edit:
    """Some of a tuned edit's features: taken one by one, the most useful first, while the `validation` cells gain."""
    candidates = list(_growing(sae, edit, readout, training))
    errors, n_cells = torch.zeros(len(candidates)), 0
    for state, goal in validation:
        errors += torch.stack([(readout(state, edited(sae, state, c)) - goal).square().sum() for c in candidates]).cpu()
        n_cells += len(goal)
    left = (errors / n_cells).sqrt() / gap
    return candidates[int((left <= left.min() + _LEAST_GAIN).nonzero()[0])]


def _growing(sae: SAE, edit: Edit, readout: Readout, training: Aims) -> Iterator[Edit]:
    """The edits of 1, 2, … features that come nearest to the whole edit, taking each feature's effect as linear."""
    neutral, n = NEUTRAL[edit.mode], len(edit.features)
    change, products = edit.alphas - neutral, torch.zeros(n, n, dtype=torch.float64)
    halved = [replace(edit, alphas=edit.alphas - own / 2) for own in change.diag()]
    for state, _ in training:
        effects = torch.stack([readout(state, edited(sae, state, each)).flatten() for each in halved])
        effects -= readout(state, edited(sae, state, edit)).flatten()
        products += (effects @ effects.T).cpu()
    whole = products.sum(1)
    products += (1e-6 * products.diagonal() + 1e-30).diag()

    def weights(features: list[int]) -> Tensor:
        return torch.linalg.solve(products[features][:, features], whole[features])

    taken: list[int] = []
    while len(taken) < n:
        options = [[*taken, feature] for feature in range(n) if feature not in taken]
        taken = max(options, key=lambda features: float(weights(features) @ whole[features]))
        alphas = neutral + change[taken] * weights(taken).float().to(change.device)
        yield replace(edit.take(torch.tensor(taken, device=change.device)), alphas=alphas)
