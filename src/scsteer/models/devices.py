"""Choosing a device, and batches that fit in its memory."""

import copy
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import TypeVar

import torch

from scsteer._messages import logger
from scsteer.models.backbone import Backbone

T = TypeVar("T")
_CPU_OUTPUTS = 2_500_000  # values in a batch, so that its few arrays fit in the memory that is kept (see Batcher)
_LARGEST_KEPT_BLOCK = 31 * 2**20


def best_device(device: str | torch.device | None) -> torch.device:
    """The device asked for, or else CUDA, MPS or the CPU, whichever comes first."""
    if device is None:
        # Before torch 2.10, MPS has no embedding_bag.
        has_mps = torch.mps.is_available() and torch.__version__ >= "2.10"
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu")
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"There is no device {str(device)!r} here. Leave device= out for the best one.") from error
    return torch.device(device)


def placed(model: Backbone, device: torch.device) -> Backbone:
    """The model ready to run on `device`. One that has to move is copied, so the user's own stays where it is."""
    here = torch.empty(0, device=device).device
    if any(tensor.device != here for tensor in chain(model.parameters(), model.buffers())):
        model = copy.deepcopy(model).to(device)
    return model.eval()


def add_at(table: torch.Tensor, rows: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """Add `values` to their `rows` of `table`, in the way that gives the same bits on every run on this device."""
    return table.index_put_((rows,), values, accumulate=True) if table.is_cuda else table.index_add_(0, rows, values)


def free_memory(device: torch.device | None = None) -> int:
    """The bytes that can still be allocated, within a container's or a cluster job's limit where there is one."""
    if device is not None and device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    import psutil

    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in _control_group_limits())])


def check_memory(n_bytes: float, what: str, ways_round: str) -> None:
    """Refuse at once what the kernel would kill the process for later."""
    if n_bytes > 0.9 * (free := free_memory()):
        raise MemoryError(f"{what} would take {n_bytes / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free. {ways_round}")


def _control_group_limits() -> Iterator[int]:
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for level in (Path(group), *Path(group).parents):
                file = Path(f"/sys/fs/cgroup/{controllers}{level}/{name}")
                if file.exists() and (limit := file.read_text().strip()).isdigit():
                    yield int(limit)


class Batcher:
    """Runs work on slices of cells: as many as memory allows, and fewer from the first time that it runs out."""

    def __init__(self, model: Backbone, device: torch.device, size: int | None = None) -> None:
        self.device = device
        self.size = size or _batch_size(model, device)
        # glibc keeps freed memory up to twice the largest block that it has freed. Without this one it hands every
        # batch's arrays back to the system, and faulting them in again takes as long as the work on them.
        torch.empty(_LARGEST_KEPT_BLOCK, dtype=torch.uint8)

    def map(self, work: Callable[[slice], T], n_cells: int) -> Iterator[T]:
        """`work` must have no effect but its result, since a slice that fails is done again in halves."""
        start = 0
        while start < n_cells:
            stop = min(start + self.size, n_cells)
            try:
                result = work(slice(start, stop))
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if stop - start == 1:
                    raise MemoryError(
                        "One cell does not fit in memory: use a smaller model or another device."
                    ) from error
                self.size = (stop - start) // 2
                logger.info("Out of memory: going on with %d cells a batch.", self.size)
                continue
            yield result
            start = stop


def _batch_size(model: Backbone, device: torch.device) -> int:
    size = min(model.batch_size, free_memory(device) // 4 // model.cell_bytes())
    return max(1, min(size, _CPU_OUTPUTS // len(model.genes)) if device.type == "cpu" else size)


def _is_out_of_memory(error: Exception) -> bool:
    # Only CUDA has an exception of its own; MPS and the CPU raise a RuntimeError, in words that differ by system.
    phrases = ("out of memory", "can't allocate memory", "not enough memory", "Invalid buffer size", "bad allocation")
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(phrase in str(error) for phrase in phrases)
