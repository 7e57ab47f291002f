"""The cells' own counts after an edit: molecules of falling genes are dropped, and those of rising genes added."""

from collections.abc import Iterable

import numpy as np
import torch
from scipy import sparse

from scsteer.data.counts import Counts
from scsteer.models.local_lessons import thinned
from scsteer.results.layers import Values
from scsteer.steering.moments import shares


def steered_counts(
    counts: Counts, columns: np.ndarray, outputs: Iterable[tuple[np.ndarray, Values]], seed: int
) -> sparse.csr_array:
    """All the cells' counts. `outputs` are the sorted rows that were reached, with their values for these `columns`."""
    blocks, done = [], 0
    for rows, values in outputs:
        cells = counts.read(np.arange(done, rows[-1] + 1))
        changes = _changes(cells[rows - done], columns, values, rows, seed).tocoo()
        places = (rows[changes.row] - done).astype(np.int32), changes.col.astype(np.int32)
        blocks.append(cells + sparse.csr_array((changes.data, places), cells.shape))
        done = rows[-1] + 1
    blocks += [cells for _, cells in counts.blocks(np.arange(done, counts.n_cells))]
    return sparse.vstack(blocks, format="csr")


def _changes(
    cells: sparse.csr_array, columns: np.ndarray, values: Values, rows: np.ndarray, seed: int
) -> sparse.csr_array:
    """Each cell has its own stream of random numbers, so its counts do not depend on its batch."""
    before, after = (shares(torch.from_numpy(side)) for side in values)
    rises = (after - before).clamp_min_(0).cumsum_(1).numpy()
    places = np.full(cells.shape[1], -1)
    places[columns] = np.arange(len(columns))
    changed, amounts = [], []
    for cell, (row, p, p_new, rise) in enumerate(zip(rows, before.numpy(), after.numpy(), rises, strict=True)):
        rng, entries = np.random.default_rng([seed, row]), slice(*cells.indptr[cell : cell + 2])
        genes = places[cells.indices[entries]]
        genes, own = genes[genes >= 0], cells.data[entries][genes >= 0]
        falls = p_new[genes] < p[genes]
        falling, had = genes[falls], own[falls]
        rising, gained = _gained(rise, float(own.sum()), rng)
        changed.append(columns[np.concatenate([falling, rising])])
        amounts += [thinned(had, p_new[falling] / p[falling], rng) - had, gained]
    starts = np.cumsum([0, *map(len, changed)])
    return sparse.csr_array((np.concatenate(amounts, dtype=np.float32), np.concatenate(changed), starts), cells.shape)


def _gained(rise: np.ndarray, depth: float, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Genes and their Poisson gains, from the running sum of their shares' `rise`."""
    if depth * rise[-1] > len(rise):
        gains = rng.poisson(depth * np.diff(rise, prepend=0))
        return np.flatnonzero(gains), gains[gains > 0]
    # A shallow cell gains far fewer molecules than it has genes, so each molecule picks its gene.
    molecules = 1 - rng.random(rng.poisson(depth * rise[-1]), np.float32)
    return np.searchsorted(rise, molecules * rise[-1]), np.ones(len(molecules))
