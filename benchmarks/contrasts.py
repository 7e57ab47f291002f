"""How often `rank_features` and `steer_towards` find something in shuffled labels, and what they find in real ones.

python benchmarks/contrasts.py
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from common import VIRAL_TERM, seconds
from replication_data import read_cells
from scipy import sparse
from scipy.stats import false_discovery_control, mannwhitneyu

import scsteer as ss
from scsteer.stats.sampling import log_normalised

LARGE_TYPES = ["CD4 T", "CD14 Mono", "B", "NK", "CD8 T"]
PATHWAY = ["IFNGR1", "IFNGR2", "JAK2", "STAT1"]


def with_strong_donors(adata, rng):
    """Each donor's genes are thinned by factors of their own, whose logs vary by 0.5."""
    counts, donors = adata.X.tocoo(), adata.obs["donor"].cat.codes.to_numpy()
    kept = np.minimum(np.exp(rng.normal(-0.5, 0.5, (donors.max() + 1, adata.n_vars))), 1)
    thinned = rng.binomial(counts.data.astype(int), kept[donors[counts.row], counts.col])
    changed = adata.copy()
    changed.X = sparse.csr_matrix((thinned.astype(np.float32), counts.coords), counts.shape)
    return changed


def finds(adata, labels, sample_key):
    """Whether each verb reports a difference between the two `labels`."""
    adata.obs["shuffled"] = np.where(labels, "b", "a")
    ss.tl.rank_features(adata, "shuffled", "a", groupby="cell_type", sample_key=sample_key, explain=False)
    ss.tl.steer_towards(adata, "shuffled", "a", "b", sample_key=sample_key, out=None, n_controls=0, gene_sets=None)
    ranked, moved = ss.get.ranked_features(adata), ss.get.summary(adata)
    return {"rank_features": (ranked["pval_adj"] < 0.05).any(), "steer_towards": bool(moved["features"])}


def shuffles(kang, strong, n, rng):
    donors, stimulated = kang.obs["donor"].cat.codes.to_numpy(), (kang.obs["condition"] == "stim").to_numpy()
    designs = {
        "cells shuffled": (kang, lambda: rng.permutation(stimulated), None),
        "conditions swapped within donors": (kang, lambda: stimulated ^ (rng.random(8) < 0.5)[donors], "donor"),
        "strong donors, shuffled by donor": (strong, lambda: rng.permutation(np.arange(8) < 4)[donors], "donor"),
    }
    for name, (adata, labels, sample_key) in designs.items():
        print(f"{name}: {pd.DataFrame(finds(adata, labels(), sample_key) for _ in range(n)).mean().to_dict()}")
    strong.obs["shuffled"] = np.where(np.arange(8) < 4, "b", "a")[donors]
    ss.tl.rank_features(strong, "shuffled", "a", explain=False)
    print(f"  without sample_key: {(ss.get.ranked_features(strong)['pval_adj'] < 0.05).sum()} features")


def interferon(kang):
    time = seconds(ss.tl.rank_features, kang, "condition", "ctrl", groupby="cell_type", sample_key="donor")
    first = ss.get.ranked_features(kang).drop_duplicates("group").set_index("group").loc[LARGE_TYPES]
    print(f"Kang, {time:.2f} s; the viral term's feature is {ss.get.features(kang, term=VIRAL_TERM).index[0]}")
    print(first[["feature", "label", "auroc", "pval_adj", "explained"]].to_string())
    groups = (("condition", "ctrl", "stim"), ("cell_type", "CD4 T", "CD8 T"), ("cell_type", "CD8 T", "NK"))
    for groupby, source, target in groups:
        ss.tl.steer_towards(kang, groupby, source, target, sample_key="donor", out=None, n_controls=0)
        facts = ss.get.summary(kang)
        print(source, "to", target, {name: facts[name] for name in ("pval", "gap_closed", "gap_closed_interval")})


def knock_outs(adata):
    """Beside each target stands the plain method: a rank-sum test of every gene."""
    time = seconds(ss.tl.rank_features, adata, "target", "non-targeting")
    ranked, targets = ss.get.ranked_features(adata), adata.obs["target"].to_numpy()
    logs, found = log_normalised(sparse.csr_array(adata.X, dtype=np.float32)).toarray(), ranked.query("pval_adj < 0.05")
    table = ranked.drop_duplicates("condition").set_index("condition")[["label", "auroc", "explained"]]
    table["features"] = found["condition"].value_counts().reindex(table.index, fill_value=0)
    pvals = (mannwhitneyu(logs[targets == name], logs[targets == "non-targeting"]).pvalue for name in table.index)
    table["genes"] = [(false_discovery_control(np.nan_to_num(p, nan=1)) < 0.05).sum() for p in pvals]
    lowered = found[found["condition"].isin(PATHWAY) & (found["difference"] < 0)].drop_duplicates("condition")
    print(f"Papalexi, {time:.2f} s\n{table.sort_values('genes').to_string()}")
    print(lowered[["condition", "label", "auroc", "explained"]].to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shuffles", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rng, kang, screen = np.random.default_rng(arguments.seed), read_cells("kang2k"), read_cells("papalexi")
    strong = with_strong_donors(kang, rng)
    for cells in (kang, strong, screen):
        ss.tl.learn_features(cells, rng=arguments.seed)
    interferon(kang)
    knock_outs(screen)
    if arguments.shuffles:
        shuffles(kang, strong, arguments.shuffles, rng)
