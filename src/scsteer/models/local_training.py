"""Fitting the local model: it sees part of each cell's counts and predicts the rest, so it cannot copy its input."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from scsteer._messages import progress
from scsteer.models.local import LocalModel
from scsteer.models.local_inputs import VariableGenes, as_tensor, batch_profiles, sparse_axes
from scsteer.models.local_lessons import Lesson, lessons
from scsteer.sae.adam import Adam
from scsteer.sae.products import product

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_BLOCKS, _BIASES = ("up", "down"), ("entry", "up_bias", "down_bias", "exit", "head_bias")


@dataclass(frozen=True)
class Recipe:
    n_axes: int = 32
    width: int = 48
    n_blocks: int = 4
    batch: int = 128
    steps: int = 300
    rate: float = 1.5e-2
    head_decay: float = 0.8
    # Less than the head's: nearly linear blocks would merge cell types that share genes.
    block_decay: float = 0.5
    # Large for Adam: a rare gene's small gradients are not scaled up, so its weights do not learn its noise.
    epsilon: float = 1e-4

    @classmethod
    def sized(cls, n_cells: int) -> "Recipe":
        """More cells support more axes, a longer fit and less restraint."""
        if n_cells < 5000:
            restraint = max(1, 2000 / n_cells)
            return cls(head_decay=min(3, restraint * cls.head_decay), block_decay=min(1.2, restraint * cls.block_decay))
        return cls(n_axes=48, width=64, steps=600, head_decay=2500 / n_cells, block_decay=2500 / n_cells)


class LocalFit(NamedTuple):
    model: LocalModel
    halves: list[LocalModel]
    """The same network behind axes that were fitted to each of two disjoint halves of the cells."""
    variable: VariableGenes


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
    learner = LocalModel(genes, fixed | _first_weights(profile, n_batches, recipe, generator), covariates).to(device)
    drawn = lessons(counts, batches, variable.genes.numpy(), size=recipe.batch, n_lessons=recipe.steps, seed=seed)
    weights = fixed | _trained(learner, drawn, recipe)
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

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator) / (3 * shape[-1]) ** 0.5

    return {
        "entry": torch.zeros(n_batches, width),
        "up": random(blocks, 2 * width, width),
        "up_bias": torch.zeros(blocks, 2 * width),
        "down": random(blocks, width, 2 * width),
        "down_bias": torch.zeros(blocks, width),
        "exit": torch.zeros(n_batches, width),
        # Genes lie side by side in memory, as the products of a step want them.
        "head": torch.zeros(width, len(profile)).T,
        "head_bias": as_tensor(np.log(profile)),
    }


def _trained(model: LocalModel, drawn: Iterable[Lesson], recipe: Recipe) -> dict[str, Tensor]:
    """The running average of the trained weights, which is as good as a cooled-down fit."""
    decays = {("head",): recipe.head_decay, _BLOCKS: recipe.block_decay, _BIASES: 0.0}
    weights = {name: model.weights[name] for names in decays for name in names}
    averages = {name: weight.detach().clone() for name, weight in weights.items()}
    optimisers = {
        names: Adam([weights[name] for name in names], epsilon=recipe.epsilon, decay=decay)
        for names, decay in decays.items()
    }
    for step, lesson in enumerate(progress(drawn, "Fitting the local model", recipe.steps), 1):
        gradients = _gradients(model, Lesson(*(part.to(weights["head"].device) for part in lesson)))
        for names, optimiser in optimisers.items():
            optimiser.step([gradients[name] for name in names], recipe.rate * min(1.0, step / 10))
        for name, weight in weights.items():
            averages[name].lerp_(weight.detach(), max(0.02, 8 / (step + 8)))
    return {name: average.cpu().contiguous() for name, average in averages.items()}


@torch.enable_grad()
def _gradients(model: LocalModel, lesson: Lesson) -> dict[str, Tensor]:
    """Of the unseen counts' multinomial likelihood. The head's are written out, which never makes the counts dense."""
    w, batches = model.weights, lesson.batches
    inner = {name: w[name].requires_grad_() for name in (*_BLOCKS, *_BIASES) if name != "head_bias"}
    hidden = model.run(model.embed(lesson.seen, lesson.seen_totals, batches), range(model.n_blocks))
    hidden = hidden + embedding(batches, w["exit"])
    logits = model.logits(hidden.detach(), batches)
    # Expected minus unseen counts.
    errors = torch.softmax(logits, 1, out=logits).mul_(lesson.unseen_totals[:, None])
    errors.view(-1).index_add_(0, lesson.entries, lesson.unseen, alpha=-1)
    slopes = torch.autograd.grad((hidden * product(errors, w["head"].T)).sum(), list(inner.values()))
    of_head = {"head": product(hidden.detach().T, errors.T).T, "head_bias": errors.sum(0)}
    return dict(zip(inner, slopes, strict=True)) | of_head
