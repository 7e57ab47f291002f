"""Fitting the local model: it sees part of each cell's counts and predicts the rest, so it cannot copy its input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from scsteer._messages import progress
from scsteer.models.local import LocalModel, normalised

if TYPE_CHECKING:
    from scipy.sparse import csr_array


@dataclass(frozen=True)
class Recipe:
    width: int = 32
    n_blocks: int = 4
    n_inputs: int = 2000
    batch: int = 128
    max_steps: int = 1200
    rate: float = 1e-2
    weight_decay: float = 0.5
    # Large for Adam: a rare gene's small gradients are not scaled up, so its weights do not learn its noise.
    epsilon: float = 1e-4
    dropout: float = 0.3
    check_every: int = 50
    patience: int = 5

    @classmethod
    def sized(cls, n_cells: int) -> "Recipe":
        """More cells support a wider model, a longer fit and less restraint."""
        if n_cells < 8000:
            return cls()
        return cls(width=48, max_steps=2400, weight_decay=4000 / n_cells, check_every=100)


def thinned(counts: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Counts with each molecule kept at the given odds. A fractional count's last part is one small molecule."""
    whole = np.ceil(counts) - 1
    kept = (counts - whole) * (rng.random(len(counts), dtype=np.float32) < shares)
    more = np.flatnonzero(whole)
    kept[more] += rng.binomial(whole[more].astype(np.int64), shares[more])
    return kept


@dataclass(frozen=True)
class _Split:
    """Some cells' counts, split into the model's input and the entries that it has to predict."""

    values: Tensor
    batches: Tensor
    entries: Tensor
    unseen: Tensor
    unseen_totals: Tensor


class _Splitter:
    def __init__(self, counts: "csr_array", batches: np.ndarray, inputs: np.ndarray, device: torch.device) -> None:
        self.counts, self.batches, self.n_inputs, self.device = counts, batches, len(inputs), device
        self.slots = np.full(counts.shape[1], len(inputs))
        self.slots[inputs] = np.arange(len(inputs))

    def __call__(self, rows: np.ndarray, rng: np.random.Generator) -> _Split:
        part = self.counts[rows]
        cells = np.repeat(np.arange(len(rows)), np.diff(part.indptr))
        seen = thinned(part.data, rng.uniform(0.5, 0.9, len(rows)).astype(np.float32)[cells], rng)
        unseen = part.data - seen
        inputs = np.zeros((len(rows), self.n_inputs + 1), np.float32)
        inputs[cells, self.slots[part.indices]] = seen
        totals = [np.bincount(cells, half, len(rows)).astype(np.float32) for half in (seen, unseen)]
        arrays = (inputs, *totals, self.batches[rows], cells * part.shape[1] + part.indices, unseen)
        values, seen_totals, unseen_totals, *rest = (torch.from_numpy(array).to(self.device) for array in arrays)
        batches, entries, unseen_counts = rest
        return _Split(normalised(values[:, :-1], seen_totals), batches, entries, unseen_counts, unseen_totals)


def fit_local(
    counts: "csr_array",
    genes: Sequence[str],
    held_out: np.ndarray,
    *,
    batches: np.ndarray,
    covariates: Mapping[str, Sequence[str] | None],
    seed: int,
    device: torch.device,
    recipe: Recipe | None = None,
) -> tuple[LocalModel, dict[str, float]]:
    """Fit to the cells that are not `held_out` until those that are stop gaining. Also returns how that went."""
    recipe = recipe or Recipe.sized(counts.shape[0])
    rng, generator = np.random.default_rng(seed), torch.Generator().manual_seed(seed)
    training, checking = np.flatnonzero(~held_out), np.flatnonzero(held_out)[:512]
    n_batches = max((len(categories or ()) for categories in covariates.values()), default=1)
    fixed, learned = _first_weights(counts[training], batches[training], n_batches, recipe, generator)
    model = LocalModel(genes, fixed | learned, covariates).to(device)
    # A running average of the weights is as good as a cooled-down fit, and is there at whichever step is the last.
    average = LocalModel(genes, fixed | {k: v.clone() for k, v in learned.items()}, covariates).to(device)
    weights, averages = ([m.weights[name] for name in learned] for m in (model, average))
    matrices = [model.weights[name].requires_grad_() for name in ("embedding", "up", "down", "head")]
    biases = [weight.requires_grad_() for weight in weights if not weight.requires_grad]
    groups = [{"params": matrices, "weight_decay": recipe.weight_decay}, {"params": biases, "weight_decay": 0.0}]
    optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.99), eps=recipe.epsilon, fused=device.type in ("cpu", "cuda"))

    split = _Splitter(counts, batches, fixed["inputs"].numpy(), device)
    checks = [split(part, rng) for part in np.array_split(checking, -(-len(checking) // recipe.batch))]
    first = best = kept_loss = _loss(average, checks)
    best_step, kept_step, kept_weights = 0, 0, [weight.clone() for weight in averages]
    for step in progress(range(1, recipe.max_steps + 1), "Fitting the local model"):
        cells = split(rng.choice(training, min(recipe.batch, len(training)), replace=False), rng)
        dropout = (torch.rand(cells.values.shape, generator=generator) > recipe.dropout) / (1 - recipe.dropout)
        with torch.enable_grad():
            logits = _logits(model, cells, dropout.to(device))
        logits.backward(_multinomial_gradient(logits.detach(), cells))
        for group in optimiser.param_groups:
            group["lr"] = recipe.rate * min(1.0, step / 30)
        optimiser.step()
        optimiser.zero_grad()
        for kept, weight in zip(averages, weights, strict=True):
            kept.lerp_(weight.detach(), max(0.02, 8 / (step + 8)))
        if step % recipe.check_every == 0:
            loss = _loss(average, checks)
            if loss < best - 1e-3 * (first - best):
                best, best_step = loss, step
            # Of fits that are about as good, the latest: faint programmes are the last to be learned.
            if loss < best + 5e-3 * (first - best):
                kept_loss, kept_step, kept_weights = loss, step, [weight.clone() for weight in averages]
            if step - best_step >= recipe.patience * recipe.check_every:
                break
    for kept, weight in zip(averages, kept_weights, strict=True):
        kept.copy_(weight)
    return average, {"model_steps": kept_step, "model_gain": first - kept_loss}


def _logits(model: LocalModel, cells: _Split, dropout: Tensor | None = None) -> Tensor:
    hidden = model.run(model.embed(cells.values, cells.batches, dropout), range(model.n_blocks))
    return model.logits(hidden, cells.batches)


def _multinomial_gradient(logits: Tensor, cells: _Split) -> Tensor:
    """Expected minus unseen counts, over their total. Written out, it never makes the counts dense."""
    total = cells.unseen_totals.sum().clamp_min(1)
    gradient = logits.softmax(1).mul_((cells.unseen_totals / total)[:, None])
    gradient.view(-1).index_add_(0, cells.entries, -cells.unseen / total)
    return gradient


def _loss(model: LocalModel, checks: list[_Split]) -> float:
    """Nats for each unseen count."""
    nats = sum(float(_logits(model, c).log_softmax(1).view(-1)[c.entries] @ c.unseen) for c in checks)
    return -nats / max(1.0, sum(float(c.unseen_totals.sum()) for c in checks))


def _first_weights(
    counts: "csr_array", batches: np.ndarray, n_batches: int, recipe: Recipe, generator: torch.Generator
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The weights that the data fixes, and a start for the others from which the model predicts the mean profile."""
    n_genes, width, blocks = counts.shape[1], recipe.width, recipe.n_blocks
    cells = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    totals = np.bincount(cells, counts.data, counts.shape[0])

    def by_batch(values: np.ndarray) -> np.ndarray:
        return np.bincount(batches[cells] * n_genes + counts.indices, values, n_batches * n_genes).reshape(-1, n_genes)

    sums = by_batch(counts.data)
    profile = (sums.sum(0) + 0.5) / (sums.sum() + 0.5 * n_genes)
    # Each batch's profile, drawn towards the common one where its counts are few.
    offset = np.log((sums + 2) / (sums.sum(1, keepdims=True) * profile + 2))
    expected = totals[cells] * (profile * np.exp(offset))[batches[cells], counts.indices]
    # Pearson residuals, clipped so that one cell cannot make a gene variable. A zero's is its expected count.
    squared = np.minimum((counts.data - expected) ** 2 / (expected + expected**2 / 100), counts.shape[0])
    variance = np.bincount(counts.indices, squared - expected, n_genes) + totals.sum() * profile
    inputs = np.sort(np.argsort(-variance, kind="stable")[: recipe.n_inputs])
    values = by_batch(np.log1p(counts.data * 1e3 / totals[cells]))[:, inputs]
    sizes = np.bincount(batches, minlength=n_batches)[:, None]
    centre = (values + values.sum(0) / sizes.sum()) / (sizes + 1)

    def random(*shape: int, gain: float = 1.0) -> Tensor:
        return torch.randn(shape, generator=generator) * gain / (3 * shape[-1]) ** 0.5

    fixed = {"inputs": torch.from_numpy(inputs), "centre": _float(centre), "offset": _float(offset)}
    return fixed, {
        "embedding": random(width, len(inputs)),
        "entry": torch.zeros(n_batches, width),
        "up": random(blocks, 2 * width, width),
        "up_bias": torch.zeros(blocks, 2 * width),
        "down": random(blocks, width, 2 * width),
        "down_bias": torch.zeros(blocks, width),
        "exit": torch.zeros(n_batches, width),
        "head": random(n_genes, width, gain=0.01),
        "head_bias": _float(np.log(profile)),
    }


def _float(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))
