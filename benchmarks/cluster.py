"""Two one-thread Dask workers against one, on a sweep of a small gene-token model with random weights."""

import sys
import tempfile
import warnings
from pathlib import Path

from common import seconds
from distributed import Client, LocalCluster

import scsteer as ss

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from tiny_aido import write_checkpoint

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    adata = ss.datasets.ifn_pbmc()[:384, :1000].copy()
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(folder, adata.var_names, width=32, blocks=4)
        ss.tl.learn_features(adata, ss.models.AidoCell.from_pretrained(folder), max_cells=32, gene_sets=None)
        feature, times, effects = ss.get.features(adata)["n_cells"].idxmax(), {}, {}
        for n_workers in (1, 2):
            options = dict(n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
            with LocalCluster(**options) as cluster, Client(cluster) as client:
                ss.tl.sweep(
                    adata, feature, [2], max_cells=64, gene_sets=None, client=client
                )  # the workers import torch
                times[n_workers] = seconds(ss.tl.sweep, adata, feature, gene_sets=None, client=client)
            effects[n_workers] = ss.get.genes(adata, "sweep").set_index(["alpha", "gene"])["effect"]
    print(f"one worker {times[1]:.1f} s, two {times[2]:.1f} s: {times[1] / times[2]:.2f} times as fast")
    print(f"largest difference in an effect: {(effects[1] - effects[2]).abs().max():.1e}")
