"""Predict a cell type's response to interferon beta that no fit has seen, on the bundled cells.

For each of the five largest types: drop its stimulated cells, learn features, find control → stimulated on the other
types, and steer the type's control cells. A response is the change in log1p of the mean counts per 10,000, and the
score its correlation with the measured one, over the genes above 1 per 10,000 in that type.
"""

import argparse
import warnings

import numpy as np
import pandas as pd

import scsteer as ss


def response(before, after):
    return np.log1p(after.mean(0)) - np.log1p(before.mean(0))


def scores(cells, left_out, seed):
    counts = cells.X.toarray()
    levels = 1e4 * counts / counts.sum(1, keepdims=True)
    own, stim = (cells.obs["cell_type"] == left_out).to_numpy(), (cells.obs["condition"] == "stim").to_numpy()
    genes = levels[own].mean(0) > 1

    def measured(chosen):
        return response(levels[chosen & ~stim], levels[chosen & stim])

    def agreement(predicted):
        return np.corrcoef(predicted[genes], measured(own)[genes])[0, 1]

    adata = cells[~(own & stim)].copy()
    ss.tl.learn_features(adata, gene_sets=None, rng=seed)
    controls = (adata.obs["cell_type"] == left_out).to_numpy()
    adata.obs["taught"] = adata.obs["condition"].where(~controls)
    ss.tl.steer_towards(adata, "taught", "ctrl", "stim", out=None, n_controls=0, gene_sets=None, rng=seed)
    edit, steered = ss.get.summary(adata), adata[controls].copy()
    ss.tl.steer_feature(steered, edit["features"], edit["alphas"], mode="add", de=None, gene_sets=None)
    before, after = (np.expm1(steered.layers[layer]) for layer in ("steered_baseline", "steered"))
    return {"the other types' difference": agreement(measured(~own)), "scsteer": agreement(response(before, after))}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 6))
    seeds = parser.parse_args().seeds
    warnings.filterwarnings("ignore", "At this alpha")
    cells = ss.datasets.ifn_pbmc()
    types = cells.obs["cell_type"].value_counts().index[:5]
    table = pd.DataFrame({(name, seed): scores(cells, name, seed) for name in types for seed in seeds}).T
    by_type, by_seed = table.groupby(level=0, sort=False).mean().T, table.groupby(level=1).mean()
    print(by_type.assign(mean=by_seed.mean(), worst_seed=by_seed.min()).round(3).to_string())
