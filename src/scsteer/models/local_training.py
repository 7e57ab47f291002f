"""Fitting the local model: it sees part of each cell's counts and predicts the rest, so it cannot copy its input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from scsteer._messages import progress
from scsteer.models.local import LocalModel
from scsteer.models.local_inputs import VariableGenes, as_tensor, batch_profiles, sparse_axes

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Recipe:
    n_axes: int = 32
    width: int = 48
    n_blocks: int = 4
    batch: int = 128
    steps: int = 500
    rate: float = 1e-2
    weight_decay: float = 0.8
    # Large for Adam: a rare gene's small gradients are not scaled up, so its weights do not learn its noise.
    epsilon: float = 1e-4

    @classmethod
    def sized(cls, n_cells: int) -> "Recipe":
        """More cells support more axes, a longer fit and less restraint."""
        if n_cells < 5000:
            return cls()
        return cls(n_axes=48, width=64, steps=800, weight_decay=4000 / n_cells)


class LocalFit(NamedTuple):
    model: LocalModel
    halves: list[LocalModel]
    """The same network behind axes that were fitted to each of two disjoint halves of the cells."""
    variable: VariableGenes


def thinned(counts: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Counts with each molecule kept at the given odds. A fractional count's last part is one small molecule."""
    whole = np.ceil(counts) - 1
    kept = (counts - whole) * (rng.random(len(counts), dtype=np.float32) < shares)
    more = np.flatnonzero(whole)
    kept[more] += rng.binomial(whole[more].astype(np.int64), shares[more])
    return kept


def fit_local(
    counts: "csr_array",
    genes: Sequence[str],
    *,
    batches: np.ndarray,
    covariates: Mapping[str, Sequence[str] | None],
    seed: int,
    device: torch.device,
) -> LocalFit:
    """Fit to `counts`, whose cells are in random order."""
    recipe, generator = Recipe.sized(counts.shape[0]), torch.Generator().manual_seed(seed)
    n_batches = max((len(categories or ()) for categories in covariates.values()), default=1)
    profile, profiles = batch_profiles(counts, batches, n_batches)
    variable = VariableGenes.of(counts, batches, profiles)
    embedding, *half_embeddings = _embeddings(variable, as_tensor(counts.sum(1)), recipe, generator)
    fixed = {
        "inputs": variable.genes,
        "gain": variable.gain,
        "centre": variable.centre,
        "embedding": embedding,
        "offset": as_tensor(np.log(profiles / profile)),
    }
    start = _first_weights(profile, n_batches, recipe, generator)
    learner = LocalModel(genes, fixed | start, covariates).to(device)
    weights = fixed | _trained(learner, list(start), counts, batches, recipe, np.random.default_rng(seed))
    halves = [LocalModel(genes, weights | {"embedding": other}, covariates) for other in half_embeddings]
    return LocalFit(LocalModel(genes, weights, covariates), halves, variable)


def _embeddings(variable: VariableGenes, totals: Tensor, recipe: Recipe, generator: torch.Generator) -> list[Tensor]:
    """The embedding (width, inputs), and what each half of the cells alone can say of it.

    It is not trained further: with few cells, the network would trade faint programmes for noise.
    """
    values = variable.values
    # A shallow cell's values are noisier.
    weighted = values * (totals / totals.median()).clamp(max=1.5).sqrt()[:, None]
    axes = sparse_axes(weighted, recipe.n_axes, generator)
    # Halfway to equal variances, so that cell types do not drown the rest.
    axes /= (values @ axes).std(0).clamp_min(1e-6).sqrt()
    axes /= (values @ axes).var(0).mean().sqrt().clamp_min(1e-6)
    embeddings, scores = [axes], (values @ axes).double()
    for half in (weighted[0::2], weighted[1::2]):
        # In half as many cells a rare programme ranks lower among the axes of noise.
        own = sparse_axes(half - half.mean(0), recipe.width, generator)
        embeddings.append(own @ torch.linalg.lstsq((values @ own).double(), scores, driver="gelsd").solution.float())
    spare = torch.zeros(recipe.width - axes.shape[1], len(axes))
    return [torch.cat([embedding.T * variable.scale, spare]) for embedding in embeddings]


def _first_weights(
    profile: np.ndarray, n_batches: int, recipe: Recipe, generator: torch.Generator
) -> dict[str, Tensor]:
    """A start from which the model predicts the mean profile."""
    width, blocks = recipe.width, recipe.n_blocks

    def random(*shape: int, gain: float = 1.0) -> Tensor:
        return torch.randn(shape, generator=generator) * gain / (3 * shape[-1]) ** 0.5

    return {
        "entry": torch.zeros(n_batches, width),
        "up": random(blocks, 2 * width, width),
        "up_bias": torch.zeros(blocks, 2 * width),
        "down": random(blocks, width, 2 * width),
        "down_bias": torch.zeros(blocks, width),
        "exit": torch.zeros(n_batches, width),
        "head": random(len(profile), width, gain=0.01),
        "head_bias": as_tensor(np.log(profile)),
    }


def _trained(
    model: LocalModel,
    names: Sequence[str],
    counts: "csr_array",
    batches: np.ndarray,
    recipe: Recipe,
    rng: np.random.Generator,
) -> dict[str, Tensor]:
    """The running average of the named weights, which is as good as a cooled-down fit."""
    weights = {name: model.weights[name].requires_grad_() for name in names}
    averages = {name: weight.detach().clone() for name, weight in weights.items()}
    decays = {name: recipe.weight_decay if name in ("up", "down", "head") else 0.0 for name in names}
    groups = [{"params": [weights[n] for n in names if decays[n] == d], "weight_decay": d} for d in {*decays.values()}]
    fused = weights["head"].device.type in ("cpu", "cuda")
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), eps=recipe.epsilon, fused=fused)
    slots = np.full(counts.shape[1], -1)
    slots[model.weights["inputs"].cpu().numpy()] = np.arange(len(model.weights["inputs"]))
    for step in progress(range(1, recipe.steps + 1), "Fitting the local model"):
        rows = rng.choice(counts.shape[0], min(recipe.batch, counts.shape[0]), replace=False)
        _backward(model, counts[rows], batches[rows], slots, rng)
        for group in optimiser.param_groups:
            group["lr"] = recipe.rate * min(1.0, step / 30)
        optimiser.step()
        optimiser.zero_grad()
        for name, weight in weights.items():
            averages[name].lerp_(weight.detach(), max(0.02, 8 / (step + 8)))
    return {name: average.cpu() for name, average in averages.items()}


def _backward(
    model: LocalModel, counts: "csr_array", batches: np.ndarray, slots: np.ndarray, rng: np.random.Generator
) -> None:
    """The gradient of the unseen counts' multinomial likelihood. `slots` is each gene's place among the inputs."""
    n_cells, n_genes = counts.shape
    cells = np.repeat(np.arange(n_cells), np.diff(counts.indptr))
    seen = thinned(counts.data, rng.uniform(0.5, 0.9, n_cells).astype(np.float32)[cells], rng)
    unseen = counts.data - seen
    unseen /= max(1.0, unseen.sum())
    # The last column takes the genes that are no input.
    inputs = np.zeros((n_cells, slots.max() + 2), np.float32)
    inputs[cells, slots[counts.indices]] = seen
    seen_totals, unseen_totals = (np.bincount(cells, part, n_cells).astype(np.float32) for part in (seen, unseen))

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(model.weights["head"].device)

    with torch.enable_grad():
        embedded = model.embed(tensor(inputs)[:, :-1], tensor(seen_totals), tensor(batches))
        logits = model.logits(model.run(embedded, range(model.n_blocks)), tensor(batches))
    # Expected minus unseen counts. Written out, it never makes the counts dense.
    gradient = logits.detach().softmax(1).mul_(tensor(unseen_totals)[:, None])
    gradient.view(-1).index_add_(0, tensor(cells * n_genes + counts.indices), tensor(unseen), alpha=-1)
    logits.backward(gradient)
