"""Every public verb, plot and subcommand at several sizes: seconds, peak memory, and the share in matrix products.

    python benchmarks/scale.py                              # 2,700, 27,000 and 270,000 cells
    python benchmarks/scale.py --sizes 100000 1000000 --core

The cells are the bundled ones (or `--source`), resampled and thinned, and read from disk with backed="r". Layers are
made up to 27,000 cells. Each size runs in a process of its own.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from functools import partial
from pathlib import Path

import anndata as ad
import h5py
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import psutil
from common import VIRAL_TERM as TERM
from common import seconds

import scsteer as ss
from scsteer.data.counts import find_counts
from scsteer.data.genes import read_genes

CORE = ("tl.learn_features", "tl.steer_feature, out=None", "tl.sweep", "get.counts")


def write_cells(source, n_cells, path):
    """Each cell is a real one with about a fifth of its entries lost, so that no two are the same."""
    rng = np.random.default_rng(1)
    rows = rng.integers(source.n_obs, size=n_cells)
    obs = source.obs.iloc[rows].set_axis(np.arange(n_cells).astype(str))
    if "condition" not in obs:  # any split of the cells serves for timing
        totals = source.X.sum(1).A1[rows]
        obs["condition"] = pd.Categorical(np.where(totals > np.median(totals), "stim", "ctrl"))
    obs["sample"] = pd.Categorical(rng.integers(4, size=n_cells).astype(str))
    ad.AnnData(obs=obs, var=source.var, obsm={"X_umap": rng.random((n_cells, 2), np.float32)}).write_h5ad(path)
    with h5py.File(path, "a") as file:
        for part in np.array_split(rows, -(-n_cells // 20_000)):
            counts = source.X[part]
            counts.data *= rng.random(counts.nnz, np.float32) < 0.8
            counts.eliminate_zeros()
            if "X" in file:
                ad.io.sparse_dataset(file["X"]).append(counts)
            else:
                ad.io.write_elem(file, "X", counts, dataset_kwargs={"indptr_dtype": "int64", "chunks": (2**16,)})


def drawn(call):
    call()
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")


def with_peak_memory(call):
    """Seconds, and the most resident GB that this process had meanwhile."""
    process, peak, done = psutil.Process(), [0], threading.Event()

    def watch():
        while not done.wait(0.02):
            peak[0] = max(peak[0], process.memory_info().rss)

    threading.Thread(target=watch).start()
    try:
        return seconds(call), max(peak[0], process.memory_info().rss) / 1e9
    finally:
        done.set()


def seconds_in_products(call):
    from torch.profiler import ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        call()
    products = ("aten::mm", "aten::addmm", "aten::bmm")
    return sum(event.self_cpu_time_total for event in profiler.key_averages() if event.key in products) / 1e6


def library_calls(adata, folder):
    tl, get, pl, out = ss.tl, ss.get, ss.pl, "memory" if adata.n_obs <= 27_000 else None
    yield "finding counts and matching genes", lambda: read_genes(find_counts(adata).var).find(adata.var_names)
    yield "tl.learn_features", lambda: tl.learn_features(adata)
    yield "get.features", lambda: get.features(adata, term=TERM, groupby="cell_type")
    feature = get.features(adata, term=TERM).index[0]
    yield "tl.annotate_features", lambda: tl.annotate_features(adata)
    yield "tl.save_features", lambda: tl.save_features(adata, folder / "features")
    yield "tl.load_features", lambda: tl.load_features(adata, folder / "features")
    yield "tl.compare_features", lambda: tl.compare_features(adata, adata)
    yield "tl.check_model", lambda: tl.check_model(adata)
    yield "tl.screen_features", lambda: tl.screen_features(adata, term=TERM)
    yield (
        "tl.rank_features",
        lambda: tl.rank_features(adata, "condition", "ctrl", groupby="cell_type", sample_key="sample"),
    )
    yield "tl.sweep", lambda: tl.sweep(adata, feature)
    yield (
        "tl.steer_towards",
        lambda: tl.steer_towards(adata, "condition", "ctrl", "stim", out=None, key_added="towards"),
    )
    yield "tl.steer_feature, out=None", lambda: tl.steer_feature(adata, feature, 2, out=None)
    yield "get.counts", lambda: get.counts(adata)
    if out:
        store = Path(tempfile.mkdtemp(dir=folder)) / "x.zarr"
        yield "tl.steer_feature, to zarr", lambda: tl.steer_feature(adata, feature, 2, out=store)
        yield "tl.steer_feature", lambda: tl.steer_feature(adata, feature, 2)
    yield "tl.rank_genes, wilcoxon", lambda: tl.rank_genes(adata, method="wilcoxon")
    yield "tl.rank_genes, t-test", lambda: tl.rank_genes(adata, method="t-test")
    yield "tl.rank_genes, deseq2", lambda: tl.rank_genes(adata, method="deseq2", sample_key="sample")
    yield "tl.rank_genes", lambda: tl.rank_genes(adata, sample_key=False)
    yield "tl.enrich", lambda: tl.enrich(adata)
    yield "tl.test_specificity", lambda: tl.test_specificity(adata)
    yield "tl.compare_observed", lambda: tl.compare_observed(adata, "condition", "ctrl", groupby="cell_type")
    yield "get.stacked", lambda: get.stacked(adata)
    yield "get.transitions", lambda: get.transitions(adata, "cell_type")
    yield "get.projected", lambda: get.projected(adata)
    tables = (
        "genes",
        "terms",
        "summary",
        "observed",
        "results",
        "parameters",
        "feature_graph",
        "embedding",
        "ranked_features",
        "loadings",
    )
    yield "get, other tables", lambda: [getattr(get, name)(adata) for name in tables]
    yield "pl.feature", lambda: pl.feature(adata, feature, groupby="cell_type", show=False)
    yield "pl.activity", lambda: pl.activity(adata, "cell_type", show=False)
    yield "pl.loadings", lambda: pl.loadings(adata, feature, show=False)
    yield "pl.transitions", lambda: pl.transitions(adata, "cell_type", show=False)
    for name in (
        "ranked_features",
        "feature_graph",
        "volcano",
        "terms",
        "dose_response",
        "controls",
        "observed",
        *(["embedding"] if out else []),
    ):
        yield f"pl.{name}", lambda name=name: getattr(pl, name)(adata, show=False)
    yield "pl.towards", lambda: pl.towards(adata, key="towards", show=False)
    yield "report", lambda: ss.report(adata, folder / "report.html")


def commands(path, folder, n_cells):
    fitted, steered, term = folder / "fitted.h5ad", folder / "steered.h5ad", ("--term", TERM)
    layers = "--layers", "memory" if n_cells <= 27_000 else "none"
    yield "learn", path, "--backed", "-o", fitted
    yield "features", fitted, "--backed", *term
    yield "steer", fitted, "--backed", *term, "--alpha", "2", *layers, "-o", steered
    yield "report", steered, "--backed", "-o", folder / "report.html"
    yield "rank", fitted, "--backed", "--condition-key", "condition", "--reference", "ctrl", "--groupby", "cell_type"
    yield "counts", steered, "--backed", "-o", folder / "counts.h5ad"
    yield "transitions", steered, "--backed", "--groupby", "cell_type"
    yield "loadings", fitted, "--backed", "-o", folder / "loadings.csv"
    yield "sweep", fitted, "--backed", *term, "-o", steered
    yield (
        "towards",
        fitted,
        "--backed",
        "--groupby",
        "condition",
        "--source",
        "ctrl",
        "--target",
        "stim",
        *layers,
        "-o",
        steered,
    )
    yield "run", path, "--backed", *term, *layers, "-o", folder / "run"
    if n_cells <= 2700:
        yield "demo", "-o", folder / "demo"


def run_command(arguments):
    start = time.perf_counter()
    child = subprocess.Popen([sys.executable, "-m", "scsteer", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, f"scsteer {arguments[0]} failed"
    return time.perf_counter() - start, usage.ru_maxrss / 1e6


def measure_library(path, arguments):
    import decoupler  # noqa: F401  Imports are timed with the commands, not with the first verb that needs them.

    plt.switch_backend("Agg")
    adata = ad.read_h5ad(path, backed="r")
    rows = {}
    for name, call in library_calls(adata, path.parent):
        if name in CORE or not arguments.core:
            rows[name] = [*with_peak_memory(partial(drawn, call)), None]
    # The profiler's own memory is large, so it runs last.
    for name, call in library_calls(adata, path.parent) if adata.n_obs == arguments.products_at else []:
        if name in rows and name.startswith("tl.") and "deseq2" not in name:
            rows[name][2] = seconds_in_products(call) / rows[name][0]
    print("\n".join(json.dumps([name, *row]) for name, row in rows.items()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[2700, 27_000, 270_000])
    parser.add_argument("--source", type=Path, help="raw counts with cell_type in obs")
    parser.add_argument(
        "--core", action="store_true", help="only learn_features, steer_feature(out=None), sweep, counts"
    )
    parser.add_argument("--no-commands", action="store_true")
    parser.add_argument("--products-at", type=int, help="a size at which the tools are also profiled")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.child:
        sys.exit(measure_library(arguments.child, arguments))
    source, table = ad.read_h5ad(arguments.source) if arguments.source else ss.datasets.ifn_pbmc(), {}
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            write_cells(source, size, path := Path(folder) / "cells.h5ad")
            lines = subprocess.run(
                [sys.executable, *sys.argv, "--child", path], stdout=subprocess.PIPE, check=True
            ).stdout
            rows = [json.loads(line) for line in lines.splitlines() if line.startswith(b'["')]
            for command in [] if arguments.core or arguments.no_commands else commands(path, Path(folder), size):
                rows.append([f"scsteer {command[0]}", *run_command(command), None])
        for name, took, peak, share in rows:
            table.setdefault(name, {})[f"{size:,}"] = f"{took:.2f} s, {peak:.1f} GB"
            if share is not None:
                table[name]["products"] = f"{share:.0%}"
        print(pd.DataFrame(table).T.fillna("").to_string(), flush=True)
