"""Fitting the local model and the autoencoder to a sample of the cells."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scsteer._messages import logger, progress, warn
from scsteer.data.cells import Chunk, read_covariates
from scsteer.data.survey import Survey, canonical_cells, canonical_genes
from scsteer.models.backbone import State
from scsteer.models.devices import best_device, check_memory, free_memory
from scsteer.models.local import LocalModel
from scsteer.models.local_training import fit_local, thinned
from scsteer.sae.autoencoder import SAE
from scsteer.sae.train import Shaping, train_sae
from scsteer.stats.sampling import n_real_axes
from scsteer.workflow.session import Compute, Inputs, Session

MIN_LOCAL_CELLS, MIN_LOCAL_GENES = 20, 20
_CELL_STATES = 24_000
_CELL_STEPS, _CELL_BATCH = 1200, 512
_TOKEN_STEPS, _TOKEN_BATCH, _TOKEN_REUSE = (300, 8000), 4096, 4
_BUFFER_BYTES = 2**30


@dataclass(frozen=True)
class Sample:
    """The cells to fit on, in an order of their own, a tenth of them held out."""

    survey: Survey
    rows: np.ndarray
    counts: sparse.csr_array
    held_out: np.ndarray

    @classmethod
    def of(cls, inputs: Inputs, max_cells: int | None, seed: int, *, gene_tokens: bool) -> Self:
        rng = np.random.default_rng(seed)
        survey = Survey.of(inputs.counts, inputs.genes, max_cells or (4000 if gene_tokens else 20_000), rng)
        counts = inputs.counts.read(survey.sample)
        order = canonical_cells(counts)
        order = order[rng.permutation(len(order))]
        return cls(survey, survey.sample[order], counts[order], np.arange(len(order)) < -(-len(order) // 10))


def learn_local_model(
    inputs: Inputs, sample: Sample, batch_key: str | None, seed: int, compute: Compute
) -> tuple[LocalModel, dict[str, float]]:
    genes = canonical_genes(sample.counts, min_cells=3)
    if len(sample.rows) < MIN_LOCAL_CELLS or len(genes) < MIN_LOCAL_GENES:
        raise ValueError(
            f"The local model needs at least {MIN_LOCAL_CELLS} cells with counts and {MIN_LOCAL_GENES} genes "
            "detected in "
            f"three cells; there are {len(sample.rows)} cells and {len(genes)} such genes."
        )
    covariates = {} if batch_key is None else {batch_key: sorted(inputs.target.labels(batch_key).categories)}
    batches = next(iter(read_covariates(inputs.target, covariates).values()), np.zeros(inputs.counts.n_cells, np.int64))
    counts = sample.counts[:, genes]
    counts.sort_indices()
    return fit_local(
        counts,
        inputs.genes.symbols[genes].tolist(),
        sample.held_out,
        batches=batches[sample.rows],
        covariates=covariates,
        seed=seed,
        device=best_device(compute.device),
    )


def gene_match(session: Session, survey: Survey) -> dict[str, float]:
    """The shares of the model's genes and of the counts that matched. Few is a warning, and hardly any an error."""
    model, n_matched = session.model, int((session.cells.columns >= 0).sum())
    genes = n_matched / len(model.genes)
    counts = float(survey.gene_totals[session.cells.positions >= 0].sum() / survey.gene_totals.sum())
    found = (
        f"{n_matched} of the {len(model.genes)} genes of {model.name} ({genes:.0%}) are here, with {counts:.0%} "
        "of the counts."
    )
    advice = ' Check the species and gene_symbols=, or use model="local".'
    if not counts or (genes < 0.1 and n_matched < 100):
        raise ValueError(f"Only {found}{advice}")
    if genes < 0.5 and (n_matched < 2000 or counts < 0.5):
        warn(f"Only {found} The model has never seen such cells.{advice}")
    logger.info(found)
    return {"genes_matched": genes, "counts_matched": counts}


def learn_sae(session: Session, sample: Sample, n_features: int | None, k: int | None, seed: int) -> SAE:
    """Fit an autoencoder to the hidden states of the training cells, in one pass over them."""
    model, rows = session.model, sample.rows[~sample.held_out]
    if not len(rows):
        raise ValueError("Learning features needs at least two cells with counts: one to learn from and one to check.")
    if model.gene_tokens:
        n_features, k = n_features or 8 * model.width, k or min(32, max(2, model.width // 4))
        n_tokens = 2 * sample.counts.nnz + 2 * len(rows)
        steps, batch = int(np.clip(_TOKEN_REUSE * n_tokens // _TOKEN_BATCH, *_TOKEN_STEPS)), min(_TOKEN_BATCH, n_tokens)
        copies, shaping = 1, Shaping()
    else:
        # A dictionary far larger than the data's variety would split each programme along the noise.
        n_features = n_features or max(16, 8 * min(n_real_axes(sample.counts[:5000]), max(8, model.width // 2)))
        k = k or max(1, min(n_features // 3, max(7 * model.width // 16, min(8, model.width // 2 + 1))))
        shaping = Shaping(whitening=0.65, ridge=0.1)
        copies = int(np.clip(_CELL_STATES // len(rows), 2, 8))
        n_tokens, steps, batch = copies * len(rows), _CELL_STEPS, min(_CELL_BATCH, copies * len(rows))
    # The optimiser's copies of the weights, and the table of features against genes that annotates them.
    check_memory(
        n_features * (48 * model.width + 24 * len(model.genes)),
        f"{n_features:,} features",
        "Pass a smaller n_features.",
    )
    room = min(_BUFFER_BYTES, free_memory(session.machine.device) // 4) // (4 * model.width)
    stream = _token_stream(session, rows, copies, np.random.default_rng(seed))
    return train_sae(
        stream,
        n_features,
        min(k, n_features),
        steps=steps,
        batch=batch,
        capacity=min(n_tokens, room),
        seed=seed,
        shaping=shaping,
    )


def _token_stream(
    session: Session, rows: np.ndarray, copies: int, rng: np.random.Generator
) -> Iterator[tuple[Tensor, float]]:
    """Training tokens, and the share of the cells done. Copies after the first see only part of each cell's counts."""
    parts = session.parts(rows)
    for done, part in enumerate(progress(parts, "Learning features")):
        chunk = session.cells.read(np.sort(part)).take(np.argsort(np.argsort(part)))
        chunk.counts.sort_indices()
        for copy in range(copies):
            shares = np.repeat(rng.uniform(0.5, 0.9, len(chunk)).astype(np.float32), chunk.n_detected)
            cells = chunk.with_counts(thinned(chunk.counts.data, shares, rng)) if copy else chunk
            for tokens in session.machine.map(_training_tokens, cells):
                yield tokens, (done + copy / copies) / len(parts)


def _training_tokens(state: State, cells: Chunk, _: np.ndarray) -> Tensor:
    """The tokens of detected genes, and about as many of the rest: most genes are zeros, and would crowd them out."""
    if state.hidden.shape[1] == 1:
        return state.hidden[:, 0]
    counts = replace(cells, covariates={}).batch(state.genes.device).counts
    zero = (counts.gather(1, state.genes.clamp_min(0)) == 0) & (state.genes >= 0)
    detected = ~zero & ~state.padding
    odds = detected.sum(1, keepdim=True) / zero.sum(1, keepdim=True).clamp_min(1)
    draws = torch.rand(zero.shape, generator=torch.Generator().manual_seed(int(cells.seeds[0]))).to(odds.device)
    return state.hidden[detected | (zero & ~state.padding & (draws < odds))]
