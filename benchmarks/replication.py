"""Which programmes are found again in other cells: scsteer beside cNMF, ICA and an untrained dictionary.

Four programmes are planted in real counts. Each method is fitted to each of two random halves, and scores all cells.

    python benchmarks/replication.py                  # needs the cnmf package; its fits are kept in benchmarks/out
    python benchmarks/replication.py --sets paul --seeds 0 --methods scsteer
"""

import argparse
import warnings
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED_DATA
from replication_data import FILES, read_cells, trial
from replication_measures import REPLICATES, is_trivial, judged, standardised
from replication_peers import SIZES, cnmf, ica
from scipy import sparse
from sklearn.metrics import roc_auc_score
from untrained import untrained

import scsteer as ss

KEPT = Path(__file__).parent / "out" / "replication"


def of_peer(trial, name, fit, signed=True):
    path = KEPT / f"{trial.name}-{trial.seed}-{name}.npy"
    if not path.exists():
        KEPT.mkdir(parents=True, exist_ok=True)
        np.save(path, [fit(trial.cells, rows, 2 * trial.seed + side) for side, rows in enumerate(trial.halves)])
    return judged(trial, np.load(path), signed=signed)


def ours(trial, features):
    """Our rows of the table. Each feature's stability, and its best match in the other fit, is added to `features`."""
    learned, random, tables = [], [], []
    for side, rows in enumerate(trial.halves):
        half, seed = trial.cells[rows].copy(), 2 * trial.seed + side
        ss.tl.learn_features(half, gene_sets=None, rng=seed)
        tables.append(ss.get.features(half))
        for fits, source in ((learned, half), (random, untrained(half, seed))):
            fits.append(ss.get.activations(ss.tl.load_features(trial.cells, source, gene_sets=None, copy=True)).values)
    across = standardised(learned[0]).T @ standardised(learned[1])
    for table, fit, match in zip(tables, learned, (across.max(1), across.max(0)), strict=True):
        features.append(table[["stability"]].assign(match=match, set=trial.name)[~is_trivial(fit, trial.cells.X)])
    yield "scsteer, stable", 0, judged(trial, learned, [table["stable"].to_numpy() for table in tables])
    yield "scsteer, all", 0, judged(trial, learned)
    yield "untrained", 0, judged(trial, random)


def rows_of(trial, methods, replicates, features):
    if "scsteer" in methods:
        yield from ours(trial, features)
    for size in SIZES:
        if "cNMF" in methods:
            fit = partial(cnmf, size=size, replicates=replicates)
            yield "cNMF", size, of_peer(trial, f"cnmf{size}x{replicates}", fit)
        if "ICA" in methods:
            yield "ICA", size, of_peer(trial, f"ica{size}", partial(ica, size=size), signed=False)


def at_best_size(table):
    """Means over the seeds. A peer has its best size for each measure, and `distinct`'s for `replicate`."""
    means = table.groupby(["set", "method", "size"], sort=False).mean().drop(columns="seed").reset_index("size")
    best = means.sort_values("distinct", ascending=False, kind="stable").groupby(["set", "method"]).head(1)
    return best.assign(**means.groupby(["set", "method"])[["planted", "labels"]].max()).loc[means.index.unique()]


def calibration(features):
    features["replicates"] = features["match"] >= REPLICATES
    bins = pd.cut(features["stability"], [0, 0.5, 0.65, 0.75, 0.85, 0.95, 1], include_lowest=True)
    print(
        features.groupby(bins).agg(n=("match", "size"), match=("match", "mean"), share=("replicates", "mean")).round(2)
    )
    for name, own in features.groupby("set", sort=False):
        print(f"{name}: stability tells which replicate with AUROC {roc_auc_score(own.replicates, own.stability):.2f}")


def stable_in_noise(cells, seed):
    """In Poisson counts with these cells' depths and these genes' means, and in their own with each gene shuffled."""
    counts, rng = cells.X[:3000].toarray(), np.random.default_rng(seed)
    for values in (rng.poisson(np.outer(counts.sum(1), counts.sum(0) / counts.sum())), rng.permuted(counts, axis=0)):
        noise = ad.AnnData(sparse.csr_matrix(values, dtype="f4"))
        ss.tl.learn_features(noise, gene_sets=None, rng=seed)
        yield round(float(ss.get.features(noise)["stability"].max()), 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=SHARED_DATA)
    parser.add_argument("--sets", nargs="+", choices=FILES, default=list(FILES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--methods", nargs="+", default=["scsteer", "cNMF", "ICA"])
    parser.add_argument("--replicates", type=int, default=10, help="of cNMF, for each K")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rows, features = [], []
    for name in arguments.sets:
        for seed in arguments.seeds:
            found = rows_of(trial(name, seed, arguments.data), arguments.methods, arguments.replicates, features)
            rows += [{"set": name, "method": method, "size": size, "seed": seed} | row for method, size, row in found]
        print(at_best_size(pd.DataFrame(rows)).loc[[name]].round(2).to_string(), flush=True)
        if "scsteer" in arguments.methods:
            noise = stable_in_noise(read_cells(name, arguments.data), arguments.seeds[0])
            print(f"The highest stability in Poisson noise and in shuffled genes: {list(noise)}\n", flush=True)
    if features:
        calibration(pd.concat(features, ignore_index=True))
