"""What the local model's features are worth on PBMC3k, over five seeds.

CD4 → CD8 on held-out cells; the controls' calibration; and SAE features beside raw neurons, PCA and ICA.
"""

import argparse
import copy
import warnings

import anndata as ad
import numpy as np
import pandas as pd
import torch
from common import CD4, add_pbmc3k
from sklearn.decomposition import PCA, FastICA

import scsteer as ss
from scsteer.data.target import Target
from scsteer.sae.autoencoder import SAE
from scsteer.workflow.session import Compute, Inputs, Session
from scsteer.workflow.weights import describe_sae


def towards(adata, seed):
    variants = {"add": {}, "add, latent": {"objective": "latent"}, "scale": {"mode": "scale"}}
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


def dictionaries(adata, seed):
    """The same cells and model, with each side of each axis of a basis as a feature."""
    yield "SAE", adata
    session = Session.resume(Inputs.as_fitted(Target.of(adata), None, None), None, Compute())
    hidden = torch.cat(list(session.each(lambda state, *_: state.hidden[:, 0], np.arange(adata.n_obs), "Encoding")))
    bases = {
        "neurons": np.eye(hidden.shape[1]),
        "PCA": PCA().fit(hidden.numpy()).components_,
        "ICA": FastICA(random_state=seed).fit(hidden.numpy()).components_,
    }
    for name, basis in bases.items():
        encoder, decoder = (
            torch.tensor(np.vstack([m, -m]), dtype=torch.float32) for m in (basis, np.linalg.inv(basis).T)
        )
        sae = describe_sae(SAE(encoder, -encoder @ hidden.mean(0), decoder, hidden.mean(0), len(basis)))
        source = ad.AnnData(
            uns={"scsteer": adata.uns["scsteer"] | {"sae": sae | {"typical": np.zeros(len(encoder), "f4")}}}
        )
        yield name, ss.tl.load_features(adata, source, copy=True)


def worth(adata, first_fit):
    """Each distinct best term is steered through the feature that has it most clearly, at alpha = 2."""
    table = ss.get.features(adata)
    best = table[table["n_terms"] > 0].sort_values("pval_adj").drop_duplicates("term")
    specific = 0
    for feature in best.index:
        ss.tl.sweep(adata, feature, [2], max_cells=600)
        mean_effect = ss.get.controls(adata, "sweep", term=best.loc[feature, "term"])["effect"].iloc[0]
        specific += mean_effect > 0 and ss.get.summary(adata, "sweep")["pval_control"] <= 0.05
    matches = None if first_fit is None else ss.tl.compare_features(adata, first_fit)
    return {
        "features": len(table),
        "distinct best terms": len(best),
        "raised beyond controls": specific,
        "share specific": specific / len(best),
        "share that recur": np.nan if matches is None else matches["recurs"].mean(),
    }


def summarised(rows):
    return pd.DataFrame(rows).T.groupby(level=0, sort=False).agg(["mean", "min"]).round(3).to_string()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_pbmc3k(parser)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    moved, shares, compared, first_fits = {}, [], {}, {}
    for seed in arguments.seeds:
        adata = ad.read_h5ad(arguments.pbmc3k)
        ss.tl.learn_features(adata, rng=seed)
        moved |= {(name, seed): scores for name, scores in towards(adata, seed)}
        shares += calibration(adata, seed)
        for name, fitted in dictionaries(adata, seed):
            compared[name, seed] = worth(fitted, first_fits.get(name))
            first_fits.setdefault(name, fitted)
    print(summarised(moved))
    error = np.std(shares) / len(shares) ** 0.5
    print(f"\n{np.mean(shares):.1%} ± {error:.1%} of genes have pval_control ≤ 0.05, over {len(shares)} random edits\n")
    print(summarised(compared))
