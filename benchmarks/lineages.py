"""Paul's myeloid progenitors: each lineage's feature, its transcription factors, and where it takes the progenitors.

A lineage's feature is the one that explains most of its difference from the progenitors.

    python benchmarks/lineages.py
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from replication_data import read_cells
from scipy import sparse
from untrained import with_untrained

import scsteer as ss
from scsteer.stats.sampling import log_normalised

PROGENITORS = "Multipotent progenitors"
FACTORS = {"Erythrocyte": ["Klf1", "Gata1"], "Neutrophils": ["Cebpe"]}
ALPHAS = [0, 0.5, 1, 2, 3]


def lineages(adata):
    ss.tl.rank_features(adata, "cell_type", PROGENITORS)
    ranked, loadings = ss.get.ranked_features(adata).query("difference > 0"), ss.get.loadings(adata, tf=True)
    progenitors = (adata.obs["cell_type"] == PROGENITORS).to_numpy()
    logs = log_normalised(sparse.csr_array(adata.X, dtype=np.float32))
    for lineage, factors in FACTORS.items():
        feature = ranked[ranked["condition"] == lineage].nlargest(1, "explained")["feature"].item()
        ss.tl.sweep(adata, feature, ALPHAS, mode="add", mask=progenitors, gene_sets=None, n_controls=0)
        moved = ss.get.transitions(adata, "cell_type", "sweep").query("label == @lineage").set_index("alpha")["after"]
        plain = logs[(adata.obs["cell_type"] == lineage).to_numpy()].mean(0) - logs[progenitors].mean(0)
        plain = pd.Series(plain, adata.var_names).reindex(loadings.index)
        ranks = {
            name: by.rank(ascending=False)[factors].min()
            for name, by in (("rank", loadings[feature]), ("by mean", plain))
        }
        yield lineage, ranks | {"factors": len(loadings)} | moved.to_dict()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = {}
    for seed in arguments.seeds:
        adata = ss.tl.learn_features(read_cells("paul"), rng=seed, copy=True)
        for name, fitted in (("untrained", with_untrained(adata, seed)), ("learned", adata)):
            rows |= {(name, lineage, seed): row for lineage, row in lineages(fitted)}
    print(pd.DataFrame(rows).T.sort_index().round(2).to_string())
