"""The pass that scores every cell, and totals each feature's activations."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from scipy import sparse

from scsteer.data.cells import Chunk
from scsteer.models.backbone import State
from scsteer.models.devices import add_at
from scsteer.workflow.session import Session
from scsteer.workflow.tasks import Machine

SCORES_PER_CELL = 64


@dataclass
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
    cells: sparse.csr_array
    """Each cell's largest mean activations (cells, features)."""
    totals: Totals

    @classmethod
    def of(cls, session: Session) -> Self:
        parts = session.parts(np.arange(session.target.adata.n_obs))
        tasks = ((session.cells.read(rows),) for rows in parts)
        scores, totals = [], None
        for part, more in session.run(_score_chunk, tasks, len(parts), "Scoring cells"):
            scores.append(part)
            totals = more if totals is None else totals + more
        assert totals is not None
        return cls(sparse.vstack(scores, format="csr"), totals)


class GeneSums:
    """Values of (token, feature) pairs, summed by feature and by the token's gene."""

    def __init__(self, machine: Machine) -> None:
        n_genes = len(machine.model.genes) if machine.model.gene_tokens else 0
        self.sums = torch.zeros(machine.sae.n_features, n_genes, device=machine.device)
        self.tokens = torch.zeros(n_genes, device=machine.device)

    def add(self, genes: torch.Tensor, features: torch.Tensor, values: torch.Tensor) -> None:
        """`genes` is (cells, tokens), with -1 for a token to leave out; the others are (cells, tokens, k)."""
        kept = genes >= 0
        entries = features[kept] * len(self.tokens) + genes[kept][:, None]
        add_at(self.sums.view(-1), entries.flatten(), values[kept].flatten())
        self.tokens += torch.bincount(genes[kept], minlength=len(self.tokens))

    def as_sparse(self) -> sparse.csr_array:
        where = self.sums.nonzero(as_tuple=True)
        rows, columns, values = (tensor.cpu().numpy() for tensor in (*where, self.sums[where]))
        return sparse.csr_array((values, (rows, columns)), shape=tuple(self.sums.shape))


def real_genes(state: State) -> torch.Tensor:
    return state.genes.masked_fill(state.padding, -1)


def _score_chunk(machine: Machine, chunk: Chunk) -> tuple[sparse.csr_array, Totals]:
    n_features = machine.sae.n_features
    means = np.zeros((len(chunk), n_features), np.float32)
    tokens, activation, by_gene = np.zeros(n_features), np.zeros(n_features), GeneSums(machine)
    for where, genes, features, values, n_tokens in machine.map(partial(_encode, machine), chunk):
        entries = features + n_features * torch.arange(len(where), device=machine.device)[:, None, None]
        fired = values != 0
        sums = add_at(values.new_zeros(len(where) * n_features), entries[fired], values[fired]).view(len(where), -1)
        means[where] = (sums / n_tokens[:, None]).cpu().numpy()
        tokens += torch.bincount(features[fired], minlength=n_features).cpu().numpy()
        activation += sums.cpu().double().sum(0).numpy()
        by_gene.add(genes, features, values)
    totals = Totals(
        (means != 0).sum(0),
        tokens,
        activation,
        means.max(0),
        chunk.rows[means.argmax(0)],
        by_gene.as_sparse(),
        by_gene.tokens.cpu().numpy(),
    )
    if machine.model.gene_tokens and n_features > SCORES_PER_CELL:
        np.put_along_axis(means, np.argpartition(-means, SCORES_PER_CELL)[:, SCORES_PER_CELL:], 0, axis=1)
    return sparse.csr_array(means), totals


def _encode(machine: Machine, state: State, cells: Chunk, where: np.ndarray) -> tuple:
    values, features = machine.sae.encode(state.hidden)
    counted = ~state.padding & torch.from_numpy(cells.n_detected > 0).to(machine.device)[:, None]
    genes = state.genes.masked_fill(~counted, -1)
    return where, genes, features, values * counted[..., None], counted.sum(1).clamp_min(1)
