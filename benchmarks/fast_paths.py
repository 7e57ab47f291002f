"""The two fast paths that stand beside a library's own route, each timed against it."""

import tempfile
from pathlib import Path
from statistics import median

import anndata as ad
import numpy as np
from common import seconds

import scsteer as ss
from scsteer.data.counts.rows import row_reader
from scsteer.genesets import load_gene_sets
from scsteer.stats.enrichment import over_representation


def compare(name, ours, theirs):
    fast, plain = (median(seconds(route) for _ in range(3)) for route in (ours, theirs))
    print(f"{name}: {fast:.3f} s against the library's {plain:.3f} s ({plain / fast:.1f}×)", flush=True)


def reading(cells, folder):
    rng = np.random.default_rng(0)
    for compression in (None, "gzip"):
        path = Path(folder) / f"{compression}.h5ad"
        ad.AnnData(cells.X[rng.integers(cells.n_obs, size=40_000)]).write_h5ad(path, compression=compression)
        matrix = ad.read_h5ad(path, backed="r").X
        read = row_reader(matrix)
        for name, rows in {
            "a run": np.arange(1024),
            "a sample": np.sort(rng.choice(10_000, 1024, replace=False)),
        }.items():
            compare(f"{name} of rows, compression {compression}", lambda: read(rows), lambda: matrix[rows])  # noqa: B023


def enrichment():
    sets, rng = load_gene_sets("GO_BP", "human"), np.random.default_rng(0)
    lists = [rng.choice(len(sets.genes), 100, replace=False) for _ in range(22)]
    compare(
        "the 22 gene lists of a sweep",
        lambda: over_representation(lists, sets),
        lambda: over_representation(lists, sets, n_by_decoupler=len(sets)),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        reading(ss.datasets.ifn_pbmc(), folder)
    enrichment()
