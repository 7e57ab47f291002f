"""Kang's cells without interferon: `get.counts` against `sc.pp.regress_out`, each followed by scanpy's clustering.

It needs igraph.

    python benchmarks/switch_off.py
"""

import argparse
import time
import warnings

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from interferon import INTERFERON_GENES, LINEAGE_MARKERS
from replication_data import read_cells
from sklearn.metrics import adjusted_rand_score
from untrained import with_untrained

import scsteer as ss


def logged(adata):
    logs = ad.AnnData(adata.X.astype(np.float32), adata.obs[["condition", "cell_type"]].copy(), adata.var[[]])
    sc.pp.normalize_total(logs, target_sum=1e4)
    sc.pp.log1p(logs)
    return logs


def switched_off(adata, reference):
    """Without the three risen features that explain most. Finding them is not timed: the peer is told its genes."""
    ss.tl.rank_features(adata, "condition", reference, sample_key="donor" if "donor" in adata.obs else None)
    risen = ss.get.ranked_features(adata).query("difference > 0").nlargest(3, "explained")
    start = time.perf_counter()
    ss.tl.steer_feature(adata, risen["feature"].tolist(), 0, out=None, de=None)
    logs = logged(ss.get.counts(adata))
    return logs, time.perf_counter() - start


def regressed_out(adata):
    """All the genes, which is what `get.counts` gives back."""
    start, logs = time.perf_counter(), logged(adata)
    sc.tl.score_genes(logs, INTERFERON_GENES, score_name="interferon")
    sc.pp.regress_out(logs, "interferon")
    return logs, time.perf_counter() - start


def reclustered(logs, variable, seed):
    """Mixing is the share of a cell's neighbours in the other condition, over what chance gives."""
    cells = logs[:, variable].copy()
    sc.pp.scale(cells, max_value=10)
    sc.pp.pca(cells, 30, random_state=seed)
    sc.pp.neighbors(cells, transformer="sklearn", random_state=seed)
    sc.tl.leiden(cells, resolution=0.5, flavor="igraph", n_iterations=2, random_state=seed)
    links = cells.obsp["distances"].tocoo()
    condition, kind = (cells.obs[name].cat.codes.to_numpy() for name in ("condition", "cell_type"))
    chance = 2 * condition.mean() * (1 - condition.mean())
    return {
        "mixing": (condition[links.row] != condition[links.col]).mean() / chance,
        "same type": (kind[links.row] == kind[links.col]).mean(),
        "ARI": adjusted_rand_score(kind, cells.obs["leiden"]),
    }


def variable_genes(logs):
    return sc.pp.highly_variable_genes(logs, n_top_genes=2000, inplace=False)["highly_variable"].to_numpy()


def measured(before, after, stimulated):
    """In mean log1p of counts per 10,000."""
    old, new = (logs[:, INTERFERON_GENES + LINEAGE_MARKERS].to_df() for logs in (before, after))
    response, left = ((x[stimulated].mean() - x[~stimulated].mean())[INTERFERON_GENES].mean() for x in (old, new))
    ratios = {
        "all": new.mean() / old.mean(),
        "stim": new[stimulated].mean() / old[stimulated].mean(),
        "stim / ctrl": new[stimulated].mean() / old[~stimulated].mean(),
    }
    worst = {f"markers {name}": max(ratio[LINEAGE_MARKERS], key=lambda r: abs(r - 1)) for name, ratio in ratios.items()}
    return {"removed": 1 - left / response, **worst}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=["kang2k", "kang13k"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.sets:
        cells, rows = read_cells(name), {}
        stimulated = cells.obs["condition"].str.startswith("stim").to_numpy(bool)
        reference, original = cells.obs["condition"][~stimulated].iloc[0], logged(cells)
        for seed in arguments.seeds:
            adata = ss.tl.learn_features(cells, rng=seed, copy=True)
            outcomes = {
                "as measured": (original, np.nan),
                "regress_out": regressed_out(cells),
                "untrained": switched_off(with_untrained(adata, seed), reference),
                "get.counts": switched_off(adata, reference),
            }
            for method, (logs, seconds) in outcomes.items():
                # Residuals are no counts, so their variable genes are chosen before, as in scanpy's tutorial.
                is_counts = method != "regress_out"
                row = reclustered(logs, variable_genes(logs if is_counts else original), seed) | {"seconds": seconds}
                rows[method, seed] = row | (measured(original, logs, stimulated) if is_counts else {})
        print(f"{name}\n{pd.DataFrame(rows).T.groupby(level=0, sort=False).mean().round(3).to_string()}", flush=True)
