"""Running a job over chunks of cells, in this process or on a Dask cluster, with results in a fixed order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
import torch

from scsteer._messages import require
from scsteer.data.cells import Chunk
from scsteer.models.backbone import Backbone, State
from scsteer.models.devices import Batcher, best_device, placed
from scsteer.sae.autoencoder import SAE

T = TypeVar("T")


class Machine:
    """A model and its autoencoder on a device."""

    def __init__(
        self, model: Backbone, sae: SAE | None, device: str | torch.device | None, batch_size: int | None
    ) -> None:
        self.device = best_device(device)
        self.model = placed(model, self.device)
        self.batcher = Batcher(model, self.device, batch_size)
        if sae is not None:
            self.sae = sae.to(self.device)

    def map(self, work: Callable[[State, Chunk, np.ndarray], T], chunk: Chunk) -> Iterator[T]:
        """Encode a chunk batch by batch. `work` gets each state, its cells, and their positions in the chunk."""
        # Cells of like length go together, so that little of a batch is padding.
        padded = self.model.gene_tokens and self.model.n_tokens is None
        order = np.argsort(-chunk.n_detected, kind="stable") if padded else np.arange(len(chunk))

        @torch.no_grad()
        def run(part: slice) -> T:
            cells = chunk.take(order[part])
            return work(self.model.encode(cells.batch(self.device)), cells, order[part])

        return self.batcher.map(run, len(chunk))


Job = Callable[..., T]
"""From a Machine and a task's arguments to its result. It must pickle, and have no effect that a retry would repeat."""


@dataclass
class _Resident:
    """What each worker is sent once, also one that joins or restarts later."""

    model: Backbone
    sae: SAE
    device: Any
    batch_size: int | None
    job: Job

    def setup(self, worker: Any) -> None:
        self.machine = Machine(self.model, self.sae, self.device, self.batch_size)


def _run_on_worker(name: str, *arguments: Any) -> Any:
    from distributed import get_worker

    resident: Any = get_worker().plugins[name]
    return resident.job(resident.machine, *arguments)


def run_on_cluster(
    client: Any, machine: Machine, settings: tuple[Any, int | None], job: Job[T], tasks: Iterable[tuple]
) -> Iterator[T]:
    """The results of `tasks` in their order. Only a few are read ahead, so memory does not grow with the cells."""
    distributed = require("distributed", "client=", "scsteer[dask]")
    import dask

    if not isinstance(client, distributed.Client):
        raise TypeError(f"client= takes a dask.distributed.Client, not {type(client).__name__}.")
    name = f"scsteer-{uuid4().hex}"
    model = placed(machine.model, torch.device("cpu"))
    # Made here because distributed is an extra, and a plugin has to derive from its class.
    plugin = type("Resident", (_Resident, distributed.WorkerPlugin), {})(model, machine.sae.to("cpu"), *settings, job)
    client.register_plugin(plugin, name=name)
    pending: deque = deque()
    try:
        for arguments in tasks:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
                pending.append(client.submit(_run_on_worker, name, *arguments, pure=False))
            while len(pending) > 2 * max(1, sum(client.nthreads().values())):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        client.cancel(list(pending))
        client.unregister_worker_plugin(name)
