import matplotlib.pyplot as plt
import numpy as np
import pytest

import scsteer as ss


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def steered(planted_fit, feature):
    """One result of each kind, and an embedding on which the alpha programme's cells lie to the right."""
    adata = planted_fit.copy()
    noise = np.random.default_rng(0).normal(size=(adata.n_obs, 2))
    adata.obsm["X_umap"] = noise + 10 * adata.obs[["alpha", "beta"]].to_numpy()
    ss.tl.steer_feature(adata, feature, 2)
    ss.tl.compare_observed(adata, "condition", "control", groupby="cell_type")
    ss.tl.steer_feature(adata, feature, 1, mode="add", groupby="cell_type", key_added="grouped")
    ss.tl.sweep(adata, feature, [-40, -2, 0, 1, 2, 3], groupby="cell_type")
    ss.tl.steer_towards(adata, "condition", "control", "treated", max_features=4, n_controls=0, key_added="towards")
    ss.tl.steer_feature(adata, feature, 1, gene_sets=None, n_controls=0, out=None, key_added="nothing")
    ss.tl.rank_features(adata, "condition", "control", groupby="cell_type")
    return adata
