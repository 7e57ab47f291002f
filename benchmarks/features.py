"""Steering with the local model's features on PBMC3k: CD4 → CD8 on held-out cells, and what the controls are worth."""

import argparse
import copy
import warnings

import anndata as ad
import numpy as np
import pandas as pd
from common import CD4, add_pbmc3k
from untrained import with_untrained

import scsteer as ss


def towards(adata, seed):
    variants = {"add": {}, "add, 10 features": {"max_features": 10}, "scale": {"mode": "scale"}}
    for name, options in variants.items():
        ss.tl.steer_towards(
            adata, "cell_type", CD4, "CD8 T", out=None, n_controls=0, gene_sets=None, rng=seed, **options
        )
        summary = ss.get.summary(adata)
        yield name, {score: summary[score] for score in ("fraction_closer", "gap_closed", "gap_closed_mean_difference")}


def calibration(adata, seed, n_edits=20):
    """The share of genes that beat their controls, when the feature's direction is itself a random one."""
    adata = adata[::10].copy()
    fit, rng = copy.deepcopy(adata.uns["scsteer"]), np.random.default_rng(seed)
    adata.uns["scsteer"], covariance = fit, fit["reference"]["covariance"].astype(float)
    for feature in rng.choice(np.flatnonzero(fit["features"]["n_cells"] > 200), n_edits):
        direction = rng.multivariate_normal(np.zeros(len(covariance)), covariance)
        fit["sae"]["decoder"][feature] = (
            direction * np.linalg.norm(fit["sae"]["decoder"][feature]) / np.linalg.norm(direction)
        )
        ss.tl.steer_feature(adata, feature, 2, out=None, gene_sets=None, rng=rng)
        yield (ss.get.genes(adata)["pval_control"] <= 0.05).mean()


def beats_controls(adata, terms):
    """For each term, whether doubling its first feature raises it with `pval_control` ≤ 0.05."""
    for term in terms:
        feature = ss.get.features(adata, term=term).index[0]
        fires = ss.get.activations(adata, [feature]).squeeze() != 0
        ss.tl.sweep(adata, feature, [2], term=term, mask=fires, max_cells=300)
        rises = ss.get.controls(adata, "sweep", term=term)["effect"].iloc[0] > 0
        yield rises and ss.get.summary(adata, "sweep")["pval_control"] <= 0.05


def specificity(adata, seed):
    """On the terms that name either dictionary's features, so that neither is asked only about its own."""
    dictionaries = {"learned": adata, "untrained": with_untrained(adata, seed)}
    for origin, fitted in dictionaries.items():
        terms = ss.get.features(fitted).query("term != ''").sort_values("pval_adj")["term"].unique()[:12]
        for name, steered in dictionaries.items():
            yield name, f"on the terms of the {origin}", np.mean(list(beats_controls(steered, terms)))


def summarised(rows):
    return pd.DataFrame(rows).T.groupby(level=0, sort=False).agg(["mean", "min"]).round(3).to_string()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_pbmc3k(parser)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 6))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    moved, shares, compared = {}, [], {}
    for seed in arguments.seeds:
        adata = ad.read_h5ad(arguments.pbmc3k)
        ss.tl.learn_features(adata, rng=seed)
        moved |= {(name, seed): scores for name, scores in towards(adata, seed)}
        shares += calibration(adata, seed)
        for name, terms, share in specificity(adata, seed):
            compared.setdefault((name, seed), {})[terms] = share
    print(summarised(moved))
    error = np.std(shares) / len(shares) ** 0.5
    print(f"\n{np.mean(shares):.1%} ± {error:.1%} of genes have pval_control ≤ 0.05, over {len(shares)} random edits\n")
    print(summarised(compared))
