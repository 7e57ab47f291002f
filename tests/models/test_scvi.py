from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import torch
from tiny_models import as_batch, random_counts, run_every_verb, tiny_cells, trained_scvi

import scsteer as ss
from scsteer.models.backbone import LOG_EXPRESSION
from scsteer.models.checks import broken_promises
from scsteer.models.registry import as_backbone

scvi = pytest.importorskip("scvi")

COVARIATES = {"batch_key": "lab", "categorical_covariate_keys": ["day"], "continuous_covariate_keys": ["age", "size"]}
SET_UPS = {
    "plain": ({}, {}),
    "covariates": (COVARIATES, {"n_layers": 2}),
    "encoded covariates": (COVARIATES, {"encode_covariates": True, "use_layer_norm": "both", "use_batch_norm": "none"}),
    "batch embedding": (COVARIATES, {"batch_representation": "embedding", "encode_covariates": True}),
    "logistic normal": ({}, {"latent_distribution": "ln", "log_variational": False}),
    "size factor": ({"size_factor_key": "size"}, {}),
    "latent library": ({"batch_key": "lab"}, {"use_observed_lib_size": False}),
    "labels": ({"labels_key": "lab", "layer": "counts"}, {"dispersion": "gene-label", "gene_likelihood": "nb"}),
}


@pytest.fixture
def adata():
    counts, rng = random_counts(40, 50), np.random.default_rng(0)
    obs = {
        "lab": pd.Categorical(rng.choice(["b", "c", "a"], 40), categories=["c", "a", "b"]),
        "day": rng.choice([10, 2], 40),
        "age": rng.normal(size=40),
        "size": rng.uniform(0.5, 2, 40),
    }
    return ad.AnnData(counts, pd.DataFrame(obs, index=[f"cell{i}" for i in range(40)]), layers={"counts": counts})


def batch_of(adata, model):
    covariates = {
        key: torch.tensor(adata.obs[key].tolist() if names is None else [names.index(str(x)) for x in adata.obs[key]])
        for key, names in model.covariates.items()
    }
    return as_batch(adata.X, **covariates)


def expression_at_the_mean(trained, shift=0.0):
    """scvi-tools' own output, with the sample replaced by the mean."""
    encoder = trained.module.z_encoder
    with encoder.register_forward_hook(lambda _, __, out: (out[0], encoder.z_transformation(out[0].loc) + shift)):
        return np.log1p(trained.get_normalized_expression(library_size=1e4, return_numpy=True))


@pytest.mark.parametrize("name", SET_UPS)
def test_output_is_scvis_own(adata, name):
    setup, options = SET_UPS[name]
    trained = trained_scvi(adata, setup, epochs=5, **options)
    model = as_backbone(trained)
    batch, shift = batch_of(adata, model), torch.linspace(-1, 1, 6)
    state, deeper = model.encode(batch), model.cut(1)

    expected = expression_at_the_mean(trained)
    np.testing.assert_allclose(model.decode(state), expected, atol=1e-5)
    np.testing.assert_allclose(deeper.decode(deeper.encode(batch)), expected, atol=1e-5)
    steered = model.decode(replace(state, hidden=state.hidden + shift))
    np.testing.assert_allclose(steered, expression_at_the_mean(trained, shift), atol=1e-5)
    assert (model.width, deeper.width, model.layer) == (6, 16, setup.get("layer", "X"))
    assert (model.output == LOG_EXPRESSION) == (name != "size factor")
    assert broken_promises(model, batch) == broken_promises(deeper, batch) == {}


def test_the_users_model_is_left_as_it_was(adata):
    trained = trained_scvi(adata, COVARIATES)
    trained.module.train().zero_grad()
    weights = {name: value.clone() for name, value in trained.module.state_dict().items()}
    random_state = torch.get_rng_state()

    model = as_backbone(trained)
    state = model.encode(batch_of(adata, model))
    model.decode(replace(state, hidden=state.hidden.requires_grad_())).sum().backward()
    model.to("meta")

    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(module.training for module in trained.module.modules())
    assert all(p.requires_grad and p.grad is None for p in trained.module.parameters())
    torch.testing.assert_close(dict(trained.module.state_dict()), weights, atol=0, rtol=0)


def test_the_fingerprint_survives_saving_and_tells_models_apart(adata, tmp_path):
    trained = trained_scvi(adata, COVARIATES)
    trained.save(tmp_path / "model")
    loaded = scvi.model.SCVI.load(tmp_path / "model", adata=adata)
    assert as_backbone(loaded).fingerprint() == as_backbone(trained).fingerprint()
    assert as_backbone(trained_scvi(adata, COVARIATES, epochs=2)).fingerprint() != as_backbone(trained).fingerprint()


def test_unusable_models_are_refused(adata):
    trained = trained_scvi(adata)
    with pytest.raises(ValueError, match=r"not trained.*train\(\)"):
        as_backbone(scvi.model.SCVI(adata))
    adata.obsm["X_latent_qzm"], adata.obsm["X_latent_qzv"] = trained.get_latent_representation(return_dist=True)
    trained.minify_adata()
    with pytest.raises(ValueError, match="minified"):
        as_backbone(trained)
    scvi.model.LinearSCVI.setup_anndata(adata)
    with pytest.raises(TypeError, match="not LinearSCVI"):
        as_backbone(scvi.model.LinearSCVI(adata))


@pytest.mark.filterwarnings("ignore:.*outside the usable range")
def test_every_verb(tmp_path):
    adata = tiny_cells([f"GENE{i}" for i in range(60)])
    filled = adata[adata.X.sum(1) > 0].copy()
    trained = trained_scvi(filled, {"batch_key": "donor"}, epochs=30)
    adata = run_every_verb(adata, trained, tmp_path)

    baseline = adata[filled.obs_names].layers["steered_baseline"]
    np.testing.assert_allclose(baseline, expression_at_the_mean(trained), atol=1e-4)
    ss.tl.rank_genes(adata, "singly", method="deseq2", sample_key="donor", model=trained)
    assert ss.get.summary(adata, "singly")["method"] == "deseq2"
    with pytest.raises(ValueError, match="model="):
        ss.tl.steer_feature(adata, 0, 2)
    with pytest.raises(ValueError, match="other weights"):
        ss.tl.steer_feature(adata, 0, 2, model=trained_scvi(filled, {"batch_key": "donor"}))
