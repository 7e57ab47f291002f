"""Real cells with four programmes planted in them, cut into two halves."""

from dataclasses import dataclass

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from common import SHARED_DATA
from scipy import sparse

FILES = {
    "kang2k": "kang_ifnb.h5ad",
    "kang13k": "kang2018_ifn_13k.h5ad",
    "pbmc3k": "pbmc3k.h5ad",
    "paul": "paul2015_haematopoiesis.h5ad",
    "pancreas": "mouse_pancreas.h5ad",
    "papalexi": "papalexi2021_crispr.h5ad",
    "eccite": "eccite_pbmc.h5mu",
}
PLANTED_SHARES, PLANTED_GENES, PLANTED_COUNTS = (0.02, 0.05, 0.1, 0.25), 40, 0.03


@dataclass(frozen=True)
class Trial:
    name: str
    seed: int
    cells: ad.AnnData
    usages: np.ndarray
    """How much each cell uses each planted programme."""
    labels: np.ndarray
    """Whether each cell is of each type and condition."""
    halves: tuple[np.ndarray, np.ndarray]


def read_cells(name, folder=SHARED_DATA):
    path = folder / FILES[name]
    if path.suffix == ".h5ad":
        return ad.read_h5ad(path)
    with h5py.File(path) as file:
        return ad.io.read_elem(file["mod/rna"])


def trial(name, seed, folder=SHARED_DATA):
    real, rng = read_cells(name, folder), np.random.default_rng(seed)
    counts, usages = planted(sparse.csr_array(real.X, dtype=np.float32), rng)
    cells = ad.AnnData(sparse.csr_matrix(counts), var=real.var)
    known = real.obs[real.obs.columns.intersection(["cell_type", "condition"])]
    labels = pd.get_dummies(known).to_numpy(float) if known.shape[1] else np.zeros((real.n_obs, 0))
    first, second = np.array_split(rng.permutation(real.n_obs), 2)
    return Trial(name, seed, cells, usages, labels, (np.sort(first), np.sort(second)))


def planted(counts, rng):
    """The counts with the programmes added, in cells of any type, and each cell's usage of them."""
    n_cells = counts.shape[0]
    detected = (counts > 0).mean(0)
    candidates = rng.permutation(np.flatnonzero((detected >= 0.02) & (detected <= 0.3)))
    n_genes = min(PLANTED_GENES, len(candidates) // len(PLANTED_SHARES))
    usages, totals = np.zeros((n_cells, len(PLANTED_SHARES))), counts.sum(1)
    for number, share in enumerate(PLANTED_SHARES):
        cells = rng.choice(n_cells, round(share * n_cells), replace=False)
        genes = candidates[number * n_genes : (number + 1) * n_genes]
        usages[cells, number] = rng.uniform(0.3, 1, len(cells))
        rates = PLANTED_COUNTS * totals[cells] * usages[cells, number] / n_genes
        added = rng.poisson(rates[:, None], (len(cells), n_genes)).astype(np.float32)
        where = (np.repeat(cells, n_genes), np.tile(genes, len(cells)))
        counts = counts + sparse.csr_array((added.ravel(), where), counts.shape)
    return counts, usages
