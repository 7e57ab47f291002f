"""The pass that scores every cell, and totals each feature's activations."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from scipy import sparse

from scsteer.features.activity import SCORES_PER_CELL, is_cut
from scsteer.features.fit import GroupSums
from scsteer.models.backbone import Backbone, State
from scsteer.models.devices import Batcher, add_at
from scsteer.runner import Chunk, Runner
from scsteer.sae.autoencoder import SAE
from scsteer.stats.features import group_totals


@dataclass(frozen=True)
class Totals:
    """Sums for each feature, which add up over batches."""

    cells: np.ndarray
    tokens: np.ndarray
    activation: np.ndarray
    peak: np.ndarray
    """The highest mean activation in a cell, and that cell."""
    peak_row: np.ndarray
    by_gene: sparse.csr_array
    """Activations summed on each gene's token (features, genes), and how often each gene had a token."""
    gene_tokens: np.ndarray

    def __add__(self, other: "Totals") -> "Totals":
        higher = other.peak > self.peak
        return Totals(
            self.cells + other.cells,
            self.tokens + other.tokens,
            self.activation + other.activation,
            np.where(higher, other.peak, self.peak),
            np.where(higher, other.peak_row, self.peak_row),
            self.by_gene + other.by_gene,
            self.gene_tokens + other.gene_tokens,
        )


@dataclass(frozen=True)
class Scores:
    shown: sparse.csr_array
    """Each cell's mean activations (cells, features); for a gene-token model its largest."""
    kept: np.ndarray
    """All of them, for the cells that were asked for."""
    groups: list[GroupSums]
    marks: np.ndarray
    totals: Totals

    @classmethod
    def of(cls, runner: Runner, sae: SAE, kept: np.ndarray, groupings: Sequence[np.ndarray] = ()) -> Self:
        """`kept` are rows. Each of the `groupings` has every cell's group, or -1."""
        parts = runner.parts(np.arange(runner.counts.n_cells))
        shown, marks, totals, whole = [], [], None, np.zeros((len(kept), sae.n_features), np.float32)
        sums = [np.zeros((3, codes.max() + 1, sae.n_features)) for codes in groupings]
        for rows, (means, more, hashes) in zip(parts, runner.map(_score, sae, parts, "Scoring cells"), strict=True):
            here = (kept >= rows[0]) & (kept <= rows[-1])
            whole[here] = means[kept[here] - rows[0]]
            for total, codes in zip(sums, groupings, strict=True):
                total += group_totals(means, codes[rows], total.shape[1])
            if is_cut(sae.n_features, gene_tokens=runner.model.gene_tokens):
                np.put_along_axis(means, np.argpartition(-means, SCORES_PER_CELL)[:, SCORES_PER_CELL:], 0, axis=1)
            shown.append(sparse.csr_array(means))
            marks.append(hashes)
            totals = more if totals is None else totals + more
        assert totals is not None
        groups = [GroupSums(sums=a, squares=b, firing=c) for a, b, c in (each.astype(np.float32) for each in sums)]
        return cls(sparse.vstack(shown, format="csr"), whole, groups, np.concatenate(marks), totals)


def mean_activations(runner: Runner, sae: SAE, rows: np.ndarray) -> sparse.csr_array:
    """All the activations of sorted `rows`, from a pass through the model."""
    runner.announce(len(rows), 0)
    scored = runner.map(_score, sae, runner.parts(rows), "Scoring cells")
    return sparse.vstack([sparse.csr_array(means) for means, *_ in scored], format="csr")


class GeneSums:
    """Values of (token, feature) pairs, summed by feature and by the token's gene."""

    def __init__(self, model: Backbone, sae: SAE) -> None:
        n_genes = len(model.genes) if model.gene_tokens else 0
        self.sums = sae.decoder.new_zeros(sae.n_features, n_genes)
        self.tokens = sae.decoder.new_zeros(n_genes)

    def add(self, genes: torch.Tensor, features: torch.Tensor, values: torch.Tensor) -> None:
        """`genes` is (cells, tokens), with -1 for a token to leave out; the others are (cells, tokens, k)."""
        kept = genes >= 0
        entries = features[kept] * len(self.tokens) + genes[kept][:, None]
        add_at(self.sums.view(-1), entries.flatten(), values[kept].flatten())
        self.tokens.add_(torch.bincount(genes[kept], minlength=len(self.tokens)))

    def as_sparse(self) -> sparse.csr_array:
        where = self.sums.nonzero(as_tuple=True)
        rows, columns, values = (tensor.cpu().numpy() for tensor in (*where, self.sums[where]))
        return sparse.csr_array((values, (rows, columns)), shape=tuple(self.sums.shape))


def _score(model: Backbone, sae: SAE, batcher: Batcher, chunk: Chunk) -> tuple[np.ndarray, Totals, np.ndarray]:
    n_features = sae.n_features
    means = np.zeros((len(chunk), n_features), np.float32)
    tokens, activation, by_gene = np.zeros(n_features), np.zeros(n_features), GeneSums(model, sae)
    for rows, genes, features, values, n_tokens in chunk.encoded(model, batcher, partial(_encode, sae)):
        entries = features + n_features * torch.arange(len(rows), device=batcher.device)[:, None, None]
        fired = values != 0
        sums = add_at(values.new_zeros(len(rows) * n_features), entries[fired], values[fired]).view(len(rows), -1)
        means[np.searchsorted(chunk.rows, rows)] = (sums / n_tokens[:, None]).cpu().numpy()
        tokens += torch.bincount(features[fired], minlength=n_features).cpu().numpy()
        activation += sums.cpu().double().sum(0).numpy()
        by_gene.add(genes, features, values)
    peaks = means.max(0), chunk.rows[means.argmax(0)]
    totals = Totals((means != 0).sum(0), tokens, activation, *peaks, by_gene.as_sparse(), by_gene.tokens.cpu().numpy())
    return means, totals, chunk.marks


def _encode(sae: SAE, state: State, cells: Chunk) -> tuple:
    values, features = sae.encode(state.hidden)
    counted = ~state.padding & torch.from_numpy(cells.n_detected > 0).to(values.device)[:, None]
    genes = state.genes.masked_fill(~counted, -1)
    return cells.rows, genes, features, values * counted[..., None], counted.sum(1).clamp_min(1)
