"""Switching interferon off in both Kang sets, with the first feature for "defense response to virus".

Beside it stand an untrained dictionary and, for marking the stimulated cells, scanpy's score of the term's genes.

    python benchmarks/interferon.py
    python benchmarks/interferon.py --scvi --sets kang2k --seeds 1     # on a trained scVI model's latent space
"""

import argparse
import warnings

import numpy as np
import pandas as pd
import scanpy as sc
from common import VIRAL_TERM
from replication_data import read_cells
from sklearn.metrics import roc_auc_score
from untrained import with_untrained

import scsteer as ss
from scsteer.genesets import load_gene_sets

INTERFERON_GENES = ["ISG15", "IFI6", "IFIT1", "IFIT2", "IFIT3", "MX1", "RSAD2", "OAS1", "ISG20", "LY6E"]
LINEAGE_MARKERS = ["CD79A", "CD3D", "NKG7", "FCER1G"]


def switched_off(adata, stimulated, model):
    """The response is the interferon genes' mean output in stimulated cells minus that in controls."""
    table = ss.get.features(adata, term=VIRAL_TERM)
    feature = table.index[0]
    ss.tl.steer_feature(adata, feature, 0, model=model)
    before, after = (adata[:, INTERFERON_GENES + LINEAGE_MARKERS].to_df(k) for k in ("steered_baseline", "steered"))
    response, left = ((x[stimulated].mean() - x[~stimulated].mean())[INTERFERON_GENES].mean() for x in (before, after))
    real, *controls = ss.get.controls(adata, term=VIRAL_TERM)["effect"].abs()
    return {
        "features": len(table),
        "stable": table["stable"].sum(),
        "AUROC": roc_auc_score(stimulated, ss.get.activations(adata, [feature])[feature]),
        "removed": 1 - left / response,
        **(after[stimulated].mean() / before[stimulated].mean())[LINEAGE_MARKERS],
        "pval_control": (1 + (np.array(controls) >= real).sum()) / (1 + len(controls)),
    }


def gene_score(adata, stimulated):
    logs, sets = adata.copy(), load_gene_sets("GO_BP", "human")
    sc.pp.normalize_total(logs, target_sum=1e4)
    sc.pp.log1p(logs)
    genes = sets.genes[sets.members[sets.names == VIRAL_TERM].indices]
    sc.tl.score_genes(logs, logs.var_names.intersection(genes))
    return {"AUROC": roc_auc_score(stimulated, logs.obs["score"])}


def trained_scvi(adata, seed, epochs=100):
    import scvi

    scvi.settings.seed = seed
    scvi.model.SCVI.setup_anndata(adata)
    model = scvi.model.SCVI(adata)
    model.train(epochs, accelerator="cpu", enable_progress_bar=False)
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sets", nargs="+", default=["kang2k", "kang13k"])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 6))
    parser.add_argument("--scvi", action="store_true")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.sets:
        cells = read_cells(name)
        stimulated = cells.obs["condition"].str.startswith("stim").to_numpy(bool)
        rows = {("scanpy's score", 0): gene_score(cells, stimulated)}
        for seed in arguments.seeds:
            adata = cells.copy()
            model = trained_scvi(adata, seed) if arguments.scvi else None
            ss.tl.learn_features(adata, model or "local", rng=seed)
            if model is None:
                rows["untrained", seed] = switched_off(with_untrained(adata, seed), stimulated, None)
            rows["learned", seed] = switched_off(adata, stimulated, model)
        summary = pd.DataFrame(rows).T.astype(float).groupby(level=0).agg(["mean", "min", "max"])
        print(f"{name}\n{summary.stack(future_stack=True).round(3).to_string()}", flush=True)
