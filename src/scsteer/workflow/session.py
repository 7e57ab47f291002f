"""What a verb works with: the object's counts, aligned to its model, on a device."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import torch

from scsteer._messages import logger, progress, unknown, warn
from scsteer.data.cells import Cells, Chunk, split
from scsteer.data.counts import Counts, find_counts
from scsteer.data.fit import Fit
from scsteer.data.genes import Genes, read_genes
from scsteer.data.target import Target
from scsteer.models.backbone import Backbone, State
from scsteer.models.devices import flops_per_second
from scsteer.sae.autoencoder import SAE
from scsteer.workflow.arguments import whole_number
from scsteer.workflow.tasks import Job, Machine, run_on_cluster
from scsteer.workflow.weights import restore_model, restore_sae

T = TypeVar("T")
_LONG_RUN_SECONDS, _WORTH_ESTIMATING = 120, 1e12


@dataclass(frozen=True)
class Compute:
    """Where and how a model runs."""

    device: str | torch.device | None = None
    batch_size: int | None = None
    client: Any = None

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            whole_number("batch_size", self.batch_size)


@dataclass(frozen=True)
class Inputs:
    """An object's counts and gene names."""

    target: Target
    counts: Counts
    genes: Genes
    layer: str | None
    gene_symbols: str | None

    @classmethod
    def of(cls, target: Target, layer: str | None, gene_symbols: str | None) -> Self:
        target.check_writable()
        counts = find_counts(target.adata, layer)
        logger.info("Counts are from %s.", counts.origin)
        return cls(target, counts, read_genes(counts.var, gene_symbols), layer, gene_symbols)

    @classmethod
    def as_fitted(cls, target: Target, layer: str | None, gene_symbols: str | None) -> Self:
        """With the `layer` and `gene_symbols` of the stored fit, unless others are given."""
        stored = Fit.of(target.adata)["params"]
        return cls.of(target, layer or stored["layer"], gene_symbols or stored["gene_symbols"])


class Session:
    """Inputs and a model. A session of a stored fit also has `fit`."""

    fit: Fit

    def __init__(self, inputs: Inputs, model: Backbone, sae: SAE | None, compute: Compute) -> None:
        self.inputs, self.target, self.compute = inputs, inputs.target, compute
        self.cells = Cells.of(inputs.target, inputs.counts, inputs.genes, model)
        self.machine = Machine(model, sae, compute.device, compute.batch_size)
        self.model = self.machine.model
        # Small enough to spread over workers and to redo after a crash, large enough to outweigh its own cost.
        self.chunk_size = 32 if model.gene_tokens else 1024

    @classmethod
    def resume(cls, inputs: Inputs, model: object, compute: Compute) -> Self:
        """Go on from the object's stored fit."""
        fit = Fit.of(inputs.target.adata)
        session = cls(inputs, restore_model(fit["model"], model), restore_sae(fit["sae"]), compute)
        session.fit = fit
        n_missing = len(fit.background) - len(session.present)
        if len(session.present) < 0.02 * len(fit.background):
            raise ValueError(
                f"Only {len(session.present)} of the {len(fit.background)} genes that the features were learned on are "
                "in this object. Name the column of symbols with gene_symbols=, or run ss.tl.learn_features again."
            )
        if n_missing:
            warn(
                f"{n_missing} of the {len(fit.background)} genes that the features were learned on are gone, and the "
                "model reads them as zero. Keep all genes in .raw, or run ss.tl.learn_features again."
            )
        return session

    @cached_property
    def positions(self) -> np.ndarray:
        """The model's position of each of the fit's background genes."""
        return self.fit.background["position"].to_numpy(np.int64)

    @cached_property
    def present(self) -> np.ndarray:
        """The fit's background genes that the object still has."""
        return np.flatnonzero(self.cells.columns[self.positions] >= 0)

    def locate(self, genes: Any, argument: str) -> np.ndarray:
        """The model's positions of genes that a user has named."""
        names = [genes] if isinstance(genes, str) else [str(gene) for gene in dict.fromkeys(genes)]
        if not names:
            raise ValueError(f"{argument} names no gene.")
        columns = self.inputs.genes.match(names)
        positions = np.where(columns >= 0, self.cells.positions[columns], -1)
        if (positions < 0).any():
            modelled = self.inputs.genes.symbols[self.cells.positions >= 0]
            raise unknown(
                f"gene (in {argument}, among those that the model covers)", names[positions.argmin()], modelled
            )
        return positions.astype(np.int64)

    def parts(self, rows: np.ndarray) -> list[np.ndarray]:
        return list(split(rows, self.chunk_size))

    def each(self, work: Callable[[State, Chunk, np.ndarray], T], rows: np.ndarray, description: str) -> Iterator[T]:
        """Run `work` on each batch of some cells, in this process."""
        for part in progress(self.parts(rows), description):
            yield from self.machine.map(work, self.cells.read(part))

    def run(self, job: Job[T], tasks: Iterable[tuple], n_tasks: int, description: str) -> Iterable[T]:
        """Run a job's tasks, on the cluster if there is one."""
        compute = self.compute
        if compute.client is None:
            results = (job(self.machine, *arguments) for arguments in tasks)
            return progress(results, description, n_tasks)
        settings = (compute.device, compute.batch_size)
        return progress(run_on_cluster(compute.client, self.machine, settings, job, tasks), description, n_tasks)

    def announce(self, n_encoded: float, n_decoded: float) -> None:
        """Say how long a run of more than a few minutes will take, from its operations and the device's rate."""
        model = self.model
        if not model.gene_tokens or self.compute.client is not None:
            return
        tokens = model.n_tokens or min(
            4096.0, self.cells.read(np.arange(min(32, self.target.adata.n_obs))).n_detected.mean()
        )
        blocks = n_encoded * (model.block + 1) + n_decoded * (model.n_blocks - model.block - 1)
        operations = blocks * (24 * tokens * model.width**2 + 4 * tokens**2 * model.width)
        seconds = operations / flops_per_second(self.machine.device) if operations > _WORTH_ESTIMATING else 0
        if seconds > _LONG_RUN_SECONDS:
            time = f"{seconds / 3600:.1f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
            logger.warning("%s on %s: this will take up to about %s.", model.name, self.machine.device, time)
