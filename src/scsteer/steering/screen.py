"""First-order effects of every feature at once, from one backward pass."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from scsteer.models.backbone import Backbone, State
from scsteer.sae.autoencoder import SAE, Code


def slopes(model: Backbone, sae: SAE, state: State, genes: Tensor, objective: Callable[[Tensor], Tensor]) -> Code:
    """For each token's active features, the slope of `objective` against their alpha at 1.

    `objective` takes the output for `genes` to one number.
    """
    code = sae.encode(state.hidden)
    rows = torch.arange(len(state.hidden), device=state.hidden.device)
    with torch.enable_grad():
        alphas = torch.zeros_like(code.values, requires_grad=True)
        amounts = (alphas * code.values * ~state.padding[..., None]).flatten(0, 1)
        shift = embedding_bag(code.features.flatten(0, 1), sae.decoder, per_sample_weights=amounts, mode="sum")
        output = model.decoder(state, genes)(rows, state.hidden + shift.view_as(state.hidden))
        (gradient,) = torch.autograd.grad(objective(output), alphas)
    return Code(gradient, code.features)


def screen(model: Backbone, sae: SAE, state: State, genes: Tensor) -> Tensor:
    """Each feature's slope of the mean output of `genes`, summed over the cells, in float64."""
    values, features = slopes(model, sae, state, genes, lambda output: output.mean(1).sum())
    return torch.bincount(features.flatten().cpu(), values.flatten().cpu().double(), sae.n_features)


def own_gene_slopes(model: Backbone, sae: SAE, state: State, seed: int) -> Code:
    """The slope of each gene's output against the alpha of the features on its own token.

    The outputs are summed with random signs, so that a token's effects on other genes cancel over the cells.
    """
    generator = torch.Generator().manual_seed(seed)
    signs = (2.0 * torch.randint(2, (len(state.hidden), len(model.genes)), generator=generator) - 1).to(state.hidden)
    every_gene = torch.arange(len(model.genes), device=signs.device)
    values, features = slopes(model, sae, state, every_gene, lambda output: (output * signs).sum())
    return Code(values * signs.gather(1, state.genes.clamp_min(0))[..., None], features)
