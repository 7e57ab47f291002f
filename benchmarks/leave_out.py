"""Predict a cell type's response to interferon beta that no fit has seen, on the bundled cells.

For each of the five largest types: drop its stimulated cells, learn features, find control → stimulated on the other
types, and steer the type's control cells. The score is the correlation, over all genes, with the measured change in
mean log1p of counts per 10,000. The bar is the other types' plain expression difference.

    python benchmarks/leave_out.py --seeds 0 1 2 3 4
    python benchmarks/leave_out.py --seeds 0 --fits wide shallow deep small-dictionary large-dictionary
"""

import argparse
import warnings
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy import sparse

import scsteer as ss
from scsteer.models.local_training import Recipe
from scsteer.stats.sampling import as_measured, log_normalised

FITS = {
    "default": (Recipe(), {}),
    "wide": (Recipe(width=64), {}),
    "shallow": (Recipe(n_blocks=2), {}),
    "deep": (Recipe(n_blocks=6), {}),
    "small-dictionary": (Recipe(), {"n_features": 32, "k": 8}),
    "large-dictionary": (Recipe(), {"n_features": 512}),
}


def scores(cells, left_out, seed, fit):
    logs = log_normalised(sparse.csr_array(cells.X)).toarray()
    own, stim = (cells.obs["cell_type"] == left_out).to_numpy(), (cells.obs["condition"] == "stim").to_numpy()

    def change(chosen):
        return logs[chosen & stim].mean(0) - logs[chosen & ~stim].mean(0)

    def agreement(predicted):
        return np.corrcoef(predicted, change(own))[0, 1]

    half = np.random.default_rng(seed).random(len(own)) < 0.5
    between_halves = np.corrcoef(change(own & half), change(own & ~half))[0, 1]
    found = {
        "other types' difference": agreement(change(~own)),
        "split halves": between_halves,
        "noise ceiling": np.sqrt(2 * between_halves / (1 + between_halves)),
    }
    adata = cells[~(own & stim)].copy()
    recipe, options = FITS[fit]
    with patch.object(Recipe, "sized", return_value=recipe):
        ss.tl.learn_features(adata, gene_sets=None, rng=seed, **options)
    controls = (adata.obs["cell_type"] == left_out).to_numpy()
    adata.obs["taught"] = adata.obs["condition"].where(~controls)
    for name, search in {"": {}, ", latent objective": {"objective": "latent"}}.items():
        ss.tl.steer_towards(adata, "taught", "ctrl", "stim", out=None, n_controls=0, gene_sets=None, rng=seed, **search)
        edit = ss.get.summary(adata)
        steered = adata[controls].copy()
        ss.tl.steer_feature(steered, edit["features"], edit["alphas"], mode="add", de=None, gene_sets=None)
        after, before, totals = steered.layers["steered"], steered.layers["steered_baseline"], steered.X.sum(1).A1
        found[f"effect{name}"] = agreement((after - before).mean(0))
        found[f"effect at the cells' depth{name}"] = agreement(as_measured(after, totals) - as_measured(before, totals))
    return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--fits", choices=FITS, nargs="+", default=["default"])
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "At this alpha")
    cells = ss.datasets.ifn_pbmc()
    types = cells.obs["cell_type"].value_counts().index[:5]
    for fit in arguments.fits:
        rows = {(name, seed): scores(cells, name, seed, fit) for name in types for seed in arguments.seeds}
        table = pd.DataFrame(rows).T
        by_type, by_seed = table.groupby(level=0, sort=False).mean().T, table.groupby(level=1).mean()
        summary = by_type.assign(mean=by_seed.mean(), worst_seed=by_seed.min())
        print(f"\n{fit}\n{summary.round(3).to_string()}", flush=True)
