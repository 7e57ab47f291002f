"""What the local model learns from: cells of which it sees some of the counts, and has to predict the rest."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_SEEN = (0.5, 0.9)
_DRAWN_TOGETHER = 16


def thinned(counts: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Counts with each molecule kept at the given odds. A fractional count's last part is one small molecule."""
    whole = np.ceil(counts) - 1
    kept = (counts - whole) * (rng.random(len(counts), dtype=np.float32) < shares)
    more = np.flatnonzero(whole != 0)
    kept[more] += rng.binomial(whole[more].astype(np.int64), shares[more])
    return kept


class Lesson(NamedTuple):
    seen: Tensor
    """Of the model's input genes."""
    seen_totals: Tensor
    unseen: Tensor
    """Of all genes, as shares of the lesson's unseen counts. Only the `entries` that are not zero."""
    entries: Tensor
    """Their places in the flattened (cells, genes)."""
    unseen_totals: Tensor
    batches: Tensor


def lessons(
    counts: "csr_array", batches: np.ndarray, inputs: np.ndarray, *, size: int, n_lessons: int, seed: int
) -> Iterator[Lesson]:
    """Each has `size` cells and its own random numbers, so that all cores can draw them, in between torch's work."""
    slots = np.full(counts.shape[1], -1)
    slots[inputs] = np.arange(len(inputs))
    draw = partial(_lesson, counts, batches, slots, min(size, len(batches)))
    streams = np.random.default_rng(seed).spawn(n_lessons)
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for start in range(0, n_lessons, _DRAWN_TOGETHER):
            yield from list(pool.map(draw, streams[start : start + _DRAWN_TOGETHER]))


def _lesson(counts: "csr_array", batches: np.ndarray, slots: np.ndarray, size: int, rng: np.random.Generator) -> Lesson:
    """`slots` is each gene's place among the inputs, or -1."""
    rows = rng.choice(len(batches), size, replace=False)
    counts = counts[rows]
    totals, cells = counts.sum(1), np.repeat(np.arange(size), np.diff(counts.indptr))
    shares, places = rng.uniform(*_SEEN, size).astype(np.float32).take(cells), slots.take(counts.indices)
    # The model cannot copy a gene that it does not read, so only its inputs are split molecule by molecule.
    read = np.flatnonzero(places >= 0)
    had = counts.data.take(read)
    kept = thinned(had, shares.take(read), rng)
    seen = np.zeros((size, slots.max() + 1), np.float32)
    seen[cells.take(read), places.take(read)] = kept
    counts.data *= 1 - shares
    counts.data[read] = had - kept
    unseen = counts.sum(1)
    whole, entries = max(1.0, unseen.sum()), cells * len(slots) + counts.indices
    parts = (seen, totals - unseen, counts.data / whole, entries, unseen / whole, batches[rows])
    return Lesson(*map(torch.from_numpy, parts))
