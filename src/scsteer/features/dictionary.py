"""Learning the dictionary, and each feature's stability, from a sample of the cells."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from scsteer._messages import progress
from scsteer.features.sample import Sample
from scsteer.features.survey import canonical_genes
from scsteer.models.backbone import Backbone, State
from scsteer.models.devices import Batcher, check_memory, free_memory, placed
from scsteer.models.local_inputs import VariableGenes, as_tensor, batch_profiles
from scsteer.models.local_lessons import thinned
from scsteer.models.local_training import LocalFit
from scsteer.runner import Chunk, Runner
from scsteer.sae.autoencoder import Dictionary
from scsteer.sae.consensus import Replicates, learn_consensus
from scsteer.sae.train import Tokens, train_sae

_REPLICATED_CELLS = 6000
_TOKEN_STEPS, _TOKEN_BATCH, _TOKEN_REUSE = (300, 8000), 4096, 4
_BUFFER_BYTES = 2**30


def learn_dictionary(
    runner: Runner, sample: Sample, local: LocalFit | None, n_features: int | None, k: int | None, seed: int
) -> Dictionary:
    model = runner.model
    if len(sample.rows) < 2:
        raise ValueError("Learning features needs at least two cells with counts.")
    if model.gene_tokens:
        n_features = n_features or 8 * model.width
    # The optimisers' copies of the weights, and the tables of features against genes and cells that annotate them.
    tables = 5 * len(model.genes) if model.gene_tokens else 40 * (len(model.genes) + len(sample.rows))
    per_feature = 144 * model.width + tables
    check_memory((n_features or 0) * per_feature, f"{n_features or 0:,} features", "Pass a smaller n_features.")
    if n_features and model.gene_tokens:
        return _of_tokens(runner, sample, n_features, min(n_features, k or min(32, max(2, model.width // 4))), seed)
    return _of_cells(runner, sample, local, n_features, k, seed)


def _of_cells(
    runner: Runner, sample: Sample, local: LocalFit | None, n_features: int | None, k: int | None, seed: int
) -> Dictionary:
    chunks = _chunks(runner, sample.rows, "Learning features")
    hidden = torch.cat([_hidden(runner.model, runner.batcher, chunk) for chunk in chunks])
    if not hidden.isfinite().all():
        raise ValueError(f"{runner.model.name} gave hidden states that are not finite. Test it with ss.tl.check_model.")
    if local is None:
        readers, variable = [runner.model] * 2, _variable_genes(runner, sample)
    else:
        # The local model has seen these cells' noise, so each reading goes through axes that half of them gave.
        readers = [placed(half.cut(runner.model.block), runner.device) for half in local.halves]
        variable = local.variable
    replicates = _replicates(runner, sample.rows[:_REPLICATED_CELLS], readers, np.random.default_rng(seed))
    return learn_consensus(hidden, variable.values, replicates, n_features, k, seed)


def _variable_genes(runner: Runner, sample: Sample) -> VariableGenes:
    counts, batches = sample.counts[:, np.flatnonzero(runner.genes.positions >= 0)], np.zeros(len(sample.rows), int)
    counts = counts[:, canonical_genes(counts, min_cells=1)]
    return VariableGenes.of(counts, batches, batch_profiles(counts, batches, 1)[1])


def _replicates(runner: Runner, rows: np.ndarray, readers: list[Backbone], rng: np.random.Generator) -> Replicates:
    """Each cell's molecules, dealt at random to two readers."""
    first, second, depths = [], [], []
    for chunk in _chunks(runner, rows, "Testing stability"):
        chunk.counts.sort_indices()  # into the model's order of genes, which does not follow the file's either
        counts = chunk.counts.data
        dealt = thinned(counts, np.full(len(counts), 0.5, np.float32), rng)
        first.append(_hidden(readers[0], runner.batcher, chunk.with_counts(dealt)))
        second.append(_hidden(readers[1], runner.batcher, chunk.with_counts(counts - dealt)))
        depths.append(as_tensor(chunk.totals))
    return Replicates(torch.cat(first), torch.cat(second), torch.cat(depths))


def _hidden(model: Backbone, batcher: Batcher, chunk: Chunk) -> Tensor:
    return torch.cat(list(chunk.encoded(model, batcher, lambda state, _: state.hidden[:, 0].cpu())))


def _chunks(runner: Runner, rows: np.ndarray, description: str) -> Iterator[Chunk]:
    """The cells in the order of `rows`, so that random draws do not follow the file's."""
    for part in progress(runner.parts(rows), description):
        yield runner.read(np.sort(part)).take(np.argsort(np.argsort(part)))


def _of_tokens(runner: Runner, sample: Sample, n_features: int, k: int, seed: int) -> Dictionary:
    """The study's TopK autoencoder, in one pass over the cells."""
    rows = sample.rows[len(sample.held_out) :]
    n_tokens = 2 * sample.counts.nnz + 2 * len(rows)
    room = min(_BUFFER_BYTES, free_memory(runner.device) // 4) // (4 * runner.model.width)

    def stream() -> Iterator[Tokens]:
        n_done = 0
        for chunk in _chunks(runner, rows, "Learning features"):
            for hidden, in_first in chunk.encoded(runner.model, runner.batcher, partial(_training_tokens, rows[0::2])):
                yield Tokens(hidden, in_first, n_done / len(rows))
            n_done += len(chunk)

    return train_sae(
        stream(),
        n_features,
        k,
        steps=int(np.clip(_TOKEN_REUSE * n_tokens // _TOKEN_BATCH, *_TOKEN_STEPS)),
        batch=min(_TOKEN_BATCH, n_tokens),
        capacity=min(n_tokens, room),
        seed=seed,
    )


def _training_tokens(first_half: np.ndarray, state: State, cells: Chunk) -> tuple[Tensor, Tensor]:
    """The tokens of detected genes, and about as many of the rest: most genes are zeros, and would crowd them out."""
    counts = replace(cells, covariates={}).batch(state.genes.device).counts
    zero = (counts.gather(1, state.genes.clamp_min(0)) == 0) & (state.genes >= 0)
    detected = ~zero & ~state.padding
    odds = detected.sum(1, keepdim=True) / zero.sum(1, keepdim=True).clamp_min(1)
    draws = torch.rand(zero.shape, generator=torch.Generator().manual_seed(int(cells.seeds[0]))).to(odds.device)
    kept = detected | (zero & ~state.padding & (draws < odds))
    in_first = torch.from_numpy(np.isin(cells.rows, first_half)).to(kept.device)
    return state.hidden[kept], in_first[:, None].expand_as(kept)[kept]
