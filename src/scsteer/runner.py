"""These cells through this model, on this device or cluster: one map over chunks."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from scsteer._arguments import Compute, whole_number
from scsteer._cluster import device_here, map_on_cluster
from scsteer._messages import logger, progress
from scsteer.data.checksums import name_keys, row_hashes
from scsteer.data.counts import Counts
from scsteer.data.genes import GeneIndex
from scsteer.data.target import Target
from scsteer.models.backbone import Backbone, Batch, State
from scsteer.models.devices import Batcher, placed
from scsteer.sae.autoencoder import SAE

T = TypeVar("T")
_LONG_RUN_SECONDS = 90
# What a transformer achieves, to within a few times: on a GPU, and on one core.
_GPU_FLOPS, _CORE_FLOPS = 1e14, 5e10


@dataclass(frozen=True)
class Chunk:
    """Some cells, with their counts in the model's order of genes: sparse, and small enough to send to a worker."""

    rows: np.ndarray
    counts: sparse.csr_array
    totals: np.ndarray
    """Each cell's counts over all its genes, the model's or not."""
    marks: np.ndarray
    """A hash of those counts and their genes."""
    seeds: np.ndarray
    strata: np.ndarray
    """The number under which each cell is summed; -1 for a cell that is not edited."""
    covariates: Mapping[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def n_detected(self) -> np.ndarray:
        return np.diff(self.counts.indptr)

    def take(self, cells: np.ndarray | slice) -> "Chunk":
        per_cell = {name: values[cells] for name, values in vars(self).items() if name != "covariates"}
        return Chunk(**per_cell, covariates={name: values[cells] for name, values in self.covariates.items()})

    def with_counts(self, values: np.ndarray) -> Self:
        """The same cells with other values in their stored entries."""
        counts = sparse.csr_array((values, self.counts.indices, self.counts.indptr), self.counts.shape)
        return replace(self, counts=counts)

    def batch(self, device: torch.device | str = "cpu") -> Batch:
        def tensor(array: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(np.ascontiguousarray(array)).to(device)

        covariates = {name: tensor(values) for name, values in self.covariates.items()}
        return Batch(tensor(self.counts.toarray()), tensor(self.seeds), covariates)

    def encoded(self, model: Backbone, batcher: Batcher, work: Callable[[State, "Chunk"], T]) -> Iterator[T]:
        """The results of `work` on each batch's state and cells."""
        # Cells of like length go together, so that little of a batch is padding.
        padded = model.gene_tokens and model.n_tokens is None
        order = np.argsort(-self.n_detected, kind="stable") if padded else np.arange(len(self))

        @torch.no_grad()
        def run(part: slice) -> T:
            cells = self.take(order[part])
            return work(model.encode(cells.batch(batcher.device)), cells)

        return batcher.map(run, len(self))


Job = Callable[[Backbone, SAE, Batcher, Chunk], T]
"""It must pickle, and have no effect that a retry would repeat."""


@dataclass(frozen=True)
class Runner:
    target: Target
    counts: Counts
    genes: GeneIndex
    """A row for each column of the counts."""
    model: Backbone
    batcher: Batcher
    covariates: Mapping[str, np.ndarray]
    compute: Compute = field(repr=False)

    @classmethod
    def of(cls, target: Target, counts: Counts, genes: GeneIndex, model: Backbone, compute: Compute) -> Self:
        if model.species and genes.species not in (None, model.species):
            raise ValueError(
                f"{model.name} knows {model.species} genes only, and these are {genes.species} genes. "
                'Use model="local", which fits any species.'
            )
        size, device = compute.get("batch_size"), device_here(compute)
        batcher = Batcher(model, device, None if size is None else whole_number("batch_size", size))
        genes = replace(genes, in_var=counts.in_var, positions=_positions(genes, model))
        return cls(target, counts, genes, placed(model, device), batcher, target.covariates(model.covariates), compute)

    @property
    def device(self) -> torch.device:
        return self.batcher.device

    @cached_property
    def modelled(self) -> GeneIndex:
        """The model's genes that the object has, in the model's order. Of columns that it sums, the first."""
        positions, first = np.unique(self.genes.positions, return_index=True)
        return self.genes.take(first[positions >= 0])

    @cached_property
    def gene_keys(self) -> np.ndarray:
        return name_keys(self.counts.var.index)

    def read(self, rows: np.ndarray, strata: np.ndarray | None = None) -> Chunk:
        """The cells at sorted `rows`. `strata` are of all the object's cells."""
        raw, n_genes = self.counts.read(rows), len(self.model.genes)
        positions = self.genes.positions.take(raw.indices)
        if (positions < 0).any():
            kept = np.flatnonzero(positions >= 0)
            parts = (raw.data.take(kept), positions.take(kept), np.searchsorted(kept, raw.indptr).astype(np.int32))
        else:
            parts = (raw.data, positions, raw.indptr)
        merges = (self.genes.positions >= 0).sum() > len(self.modelled)
        counts = sparse.csr_array(parts, shape=(len(rows), n_genes), copy=merges)
        if merges:
            counts.sum_duplicates()
        seeds = row_hashes(counts, pd.util.hash_array(np.arange(n_genes)) | np.uint64(1)) >> np.uint64(2)
        return Chunk(
            rows,
            counts,
            totals=raw.sum(1).astype(np.float64),
            marks=row_hashes(raw, self.gene_keys),
            seeds=seeds.astype(np.int64),
            strata=np.zeros(len(rows), np.int64) if strata is None else strata[rows],
            covariates={name: values[rows] for name, values in self.covariates.items()},
        )

    def parts(self, rows: np.ndarray, *, dense: bool = False) -> list[np.ndarray]:
        """Small enough to spread over workers and to redo after a crash, large enough to outweigh their own cost.

        Where a part gives back `dense` outputs, it is one batch, so that they are used while they are in the cache.
        """
        size = 32 if self.model.gene_tokens else min(256, self.batcher.size) if dense else 1024
        return [rows[start : start + size] for start in range(0, len(rows), size)]

    def each(self, work: Callable[[State, Chunk], T], rows: np.ndarray, description: str) -> Iterator[T]:
        """The results of `work` on each batch of some cells, in this process."""
        for part in progress(self.parts(rows), description):
            yield from self.read(part).encoded(self.model, self.batcher, work)

    def map(
        self, job: Job[T], sae: SAE, parts: Sequence[np.ndarray], description: str, strata: np.ndarray | None = None
    ) -> Iterable[T]:
        """The results of `job` on each part of the cells, in order; on the cluster if there is one."""
        chunks = (self.read(rows, strata) for rows in parts)
        if self.compute.get("client") is None:
            here = sae.to(self.device)
            results: Iterator[T] = (job(self.model, here, self.batcher, chunk) for chunk in chunks)
        else:
            results = map_on_cluster(job, self.model, sae, chunks, self.compute)
        return progress(results, description, len(parts))

    def announce(self, n_encoded: float, n_decoded: float, way_round: str = "") -> None:
        """Say roughly how long a run of minutes will take, and a shorter way if there is one."""
        model = self.model
        if not model.gene_tokens or self.compute.get("client") is not None:
            return
        tokens = model.n_tokens or min(4096.0, self.read(np.arange(min(32, self.counts.n_cells))).n_detected.mean())
        blocks = n_encoded * (model.block + 1) + n_decoded * (model.n_blocks - model.block - 1)
        rate = _GPU_FLOPS if self.device.type == "cuda" else _CORE_FLOPS * torch.get_num_threads()
        seconds = blocks * (24 * tokens * model.width**2 + 4 * tokens**2 * model.width) / rate
        if seconds > _LONG_RUN_SECONDS:
            time = f"{seconds / 3600:.1f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
            logger.warning("%s on %s: this will take very roughly %s.%s", model.name, self.device, time, way_round)


def _positions(genes: GeneIndex, model: Backbone) -> np.ndarray:
    """Each gene's position in the model, or -1: by its makers' own table, and then by name."""
    positions = model.locate(genes.ids.tolist())
    # A table that knows ids has dropped the others on purpose, and their symbols may be other genes' aliases.
    undecided = (positions < 0) & ((genes.ids == "") | (positions < 0).all())
    positions = np.where(undecided, model.locate(genes.symbols.tolist()), positions)
    rows = genes.find(model.genes)
    free = (rows >= 0) & (undecided & (positions < 0))[rows] & ~np.isin(np.arange(len(rows)), positions)
    positions[rows[free]] = np.flatnonzero(free)
    return positions.astype(np.int32)
