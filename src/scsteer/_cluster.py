"""A job over chunks of cells on a Dask cluster, with results in a fixed order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar
from uuid import uuid4

import torch

from scsteer._arguments import Compute
from scsteer._messages import require
from scsteer.models.backbone import Backbone
from scsteer.models.devices import Batcher, best_device, placed
from scsteer.sae.autoencoder import SAE

T = TypeVar("T")


@dataclass
class _Resident:
    """What each worker is sent once, also one that joins or restarts later."""

    job: Callable
    model: Backbone
    sae: SAE
    device: str | torch.device | None
    batch_size: int | None

    @cached_property
    def run(self) -> Callable:
        device = best_device(self.device)
        batcher = Batcher(self.model, device, self.batch_size)
        return partial(self.job, placed(self.model, device), self.sae.to(device), batcher)


def _run_on_worker(name: str, chunk: object) -> object:
    from distributed import get_worker

    resident = get_worker().plugins[name]
    assert isinstance(resident, _Resident)
    return resident.run(chunk)


def device_here(compute: Compute) -> torch.device:
    """For this process's own work. A login node need not have the device of its workers, so they are asked."""
    device = compute.get("device")
    try:
        return best_device(device)
    except ValueError:
        if compute.get("client") is None:
            raise
    _client_of(compute).run(best_device, device)
    return best_device(None)


def _client_of(compute: Compute) -> Any:
    distributed, client = require("distributed", "client=", "scsteer[dask]"), compute["client"]
    if not isinstance(client, distributed.Client):
        raise TypeError(f"client= takes a dask.distributed.Client, not {type(client).__name__}.")
    return client


def map_on_cluster(job: Callable[..., T], model: Backbone, sae: SAE, chunks: Iterable, compute: Compute) -> Iterator[T]:
    """Only a few chunks are read ahead, so memory does not grow with the cells."""
    client = _client_of(compute)
    import dask
    import distributed

    name = f"scsteer-{uuid4().hex}"
    # Made here because distributed is an extra, and a plugin has to derive from its class.
    plugin = type("Resident", (_Resident, distributed.WorkerPlugin), {})
    settings = compute.get("device"), compute.get("batch_size")
    client.register_plugin(plugin(job, placed(model, torch.device("cpu")), sae.to("cpu"), *settings), name=name)
    pending: deque = deque()
    try:
        for chunk in chunks:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
                pending.append(client.submit(_run_on_worker, name, chunk, pure=False))
            while len(pending) > 2 * max(1, sum(client.nthreads().values())):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        client.cancel(list(pending))
        client.unregister_worker_plugin(name)
