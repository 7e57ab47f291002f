"""The null for a learned dictionary: as many random directions, in the same model, firing as often."""

import warnings

import anndata as ad
import numpy as np
import torch

import scsteer as ss
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.features.weights import resume


def hidden_states(adata, model=None):
    runner = resume(Target.of(adata), Fit.of(adata), None, None, {"model": model})
    states = runner.each(lambda state, *_: state.hidden[:, 0].cpu(), np.arange(adata.n_obs), "Encoding")
    return torch.cat(list(states)).numpy()


def untrained(adata, seed):
    """A source for `load_features`, from cells with learned features."""
    fit, hidden = adata.uns["scsteer"], hidden_states(adata)
    shares = fit["features"]["n_cells"].to_numpy() / adata.n_obs
    # Drawn as the hidden states vary, since directions that no cell takes would be too easy to beat.
    mixtures = np.random.default_rng(seed).standard_normal((len(shares), len(hidden)), np.float32)
    directions = mixtures @ (hidden - hidden.mean(0))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    scores = (hidden - hidden.mean(0)) @ directions.T
    zero = np.quantile(scores, 0.3, axis=0).astype(np.float32)
    least = np.array([np.quantile(column, 1 - share) for column, share in zip(scores.T, shares, strict=True)])
    sae = fit["sae"] | {
        "encoder": directions,
        "encoder_bias": -directions @ hidden.mean(0) - zero,
        "threshold": np.maximum(least - zero, 0).astype(np.float32),
        "decoder": directions,
        "decoder_bias": hidden.mean(0),
        "typical": np.zeros(len(shares), np.float32),
    }
    return ad.AnnData(uns={"scsteer": fit | {"sae": sae, "identity": None}})


def with_untrained(adata, seed):
    with warnings.catch_warnings(action="ignore"):
        return ss.tl.load_features(adata, untrained(adata, seed), copy=True)
