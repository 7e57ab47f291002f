"""Counts in a model's gene order, read in chunks and handed over in batches."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from scsteer.data.counts import Counts
from scsteer.data.genes import Genes
from scsteer.data.target import Target
from scsteer.models.backbone import Backbone, Batch

READ_SIZE = 4096


@dataclass(frozen=True)
class Chunk:
    """Some cells, sparse and small enough to send to a worker."""

    rows: np.ndarray
    counts: sparse.csr_array
    totals: np.ndarray
    """Each cell's counts over all its genes, the model's or not."""
    marks: np.ndarray
    seeds: np.ndarray
    covariates: Mapping[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def n_detected(self) -> np.ndarray:
        return np.diff(self.counts.indptr)

    def take(self, cells: np.ndarray | slice) -> Self:
        covariates = {name: values[cells] for name, values in self.covariates.items()}
        per_cell = (self.rows, self.counts, self.totals, self.marks, self.seeds)
        rows, counts, totals, marks, seeds = (values[cells] for values in per_cell)
        return type(self)(rows, counts, totals, marks, seeds, covariates)

    def with_counts(self, values: np.ndarray) -> Self:
        """The same cells with other values in their stored entries."""
        counts = sparse.csr_array((values, self.counts.indices, self.counts.indptr), self.counts.shape)
        return replace(self, counts=counts)

    def batch(self, device: torch.device | str = "cpu") -> Batch:
        def tensor(array: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(np.ascontiguousarray(array)).to(device)

        covariates = {name: tensor(values) for name, values in self.covariates.items()}
        return Batch(tensor(self.counts.toarray()), tensor(self.seeds), covariates)


class Cells:
    """The user's cells as one model sees them."""

    def __init__(self, counts: Counts, positions: np.ndarray, n_genes: int, covariates: dict[str, np.ndarray]) -> None:
        self.counts, self.n_genes, self.covariates = counts, n_genes, covariates
        self.positions = positions.astype(np.int32)
        """Each column's position among the model's genes, or -1."""
        self.columns = np.full(n_genes, -1)
        """The first column of each of the model's genes, or -1."""
        matched = np.flatnonzero(positions >= 0)[::-1]
        self.columns[positions[matched]] = matched
        self._merges = len(matched) > (self.columns >= 0).sum()

    @classmethod
    def of(cls, target: Target, counts: Counts, genes: Genes, model: Backbone) -> Self:
        if model.species and genes.species not in (None, model.species):
            raise ValueError(
                f"{model.name} knows {model.species} genes only, and these are {genes.species} genes. "
                'Use model="local", which fits any species.'
            )
        positions = model.locate(genes.ids.tolist())
        positions = np.where(positions >= 0, positions, model.locate(genes.symbols.tolist()))
        columns = genes.match(model.genes)
        free = (columns >= 0) & (positions[columns] < 0) & ~np.isin(np.arange(len(columns)), positions)
        positions[columns[free]] = np.flatnonzero(free)
        return cls(counts, positions, len(model.genes), read_covariates(target, model.covariates))

    def read(self, rows: np.ndarray) -> Chunk:
        """The cells at sorted `rows`."""
        raw = self.counts.read(rows)
        positions = self.positions.take(raw.indices)
        if (positions < 0).any():
            kept = np.flatnonzero(positions >= 0)
            parts = (raw.data.take(kept), positions.take(kept), np.searchsorted(kept, raw.indptr).astype(np.int32))
        else:
            parts = (raw.data, positions, raw.indptr)
        counts = sparse.csr_array(parts, shape=(len(rows), self.n_genes), copy=self._merges)
        if self._merges:
            counts.sum_duplicates()
        covariates = {name: values[rows] for name, values in self.covariates.items()}
        return Chunk(rows, counts, raw.sum(1).astype(np.float64), marks_of(raw), _seeds(counts), covariates)

    def seeds(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.int64), *(self.read(part).seeds for part in split(rows, READ_SIZE))])


def split(rows: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def read_covariates(target: Target, covariates: Mapping[str, object]) -> dict[str, np.ndarray]:
    """The `obs` columns that a model reads: codes in its own order of categories, or numbers."""
    values = {}
    for name, categories in covariates.items():
        if not target.has_column(name):
            raise ValueError(f"The model reads obs[{name!r}], which this object lacks.")
        if categories is None:
            values[name] = target.column(name).to_numpy(np.float32, na_value=np.nan)
            bad = ~np.isfinite(values[name])
        else:
            labels = target.labels(name)
            codes = pd.Index(categories, dtype=object).get_indexer(labels.categories)
            values[name] = np.append(codes, -1)[labels.codes].astype(np.int64)
            bad = values[name] < 0
        if bad.any():
            cell = int(bad.argmax())
            raise ValueError(
                f"obs[{name!r}] is {target.column(name).iloc[cell]!r} in cell "
                f"{target.adata.obs_names[cell]!r}, a value "
                "that the model was not fitted with. Relabel or drop such cells, or fit the model again."
            )
    return values


def _seeds(counts: sparse.csr_array) -> np.ndarray:
    """A hash of each cell's counts that does not depend on the order of its entries or on any other cell."""
    return _hashed(counts, pd.util.hash_array(np.arange(counts.shape[1])) | np.uint64(1))


def marks_of(counts: sparse.csr_array) -> np.ndarray:
    """A hash of each cell's values, whichever genes hold them: it tells whether counts have changed, with no model."""
    return _hashed(counts, np.ones(counts.shape[1], np.uint64))


def _hashed(counts: sparse.csr_array, keys: np.ndarray) -> np.ndarray:
    bits = sparse.csr_array(
        (counts.data.view(np.uint32).astype(np.uint64), counts.indices, counts.indptr), counts.shape
    )
    return (pd.util.hash_array(bits @ keys) >> np.uint64(2)).astype(np.int64)
