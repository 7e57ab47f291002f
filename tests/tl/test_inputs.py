"""Objects as analysts have them, end to end. tests/data has each form of counts and gene names on its own."""

import random
import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import torch
from checks import assert_same_effects, effects
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import GENE_SETS, N_GENES, planted_cells
from scipy import sparse
from shared_files import shared

import scsteer as ss

pytestmark = pytest.mark.filterwarnings("ignore:At this alpha")


@pytest.fixture(scope="module")
def clean(planted_fit, feature):
    return ss.tl.steer_feature(planted_fit, feature, 2, n_controls=0, gene_sets=None, copy=True)


@pytest.fixture(scope="module")
def muon():
    try:
        import muon
    except (ImportError, TypeError) as error:
        pytest.skip(f"muon does not import with this anndata: {error}")
    return muon


@settings(max_examples=20, deadline=None, derandomize=True, database=None)
@given(
    form=st.sampled_from([sparse.csr_matrix, sparse.csc_matrix, sparse.csr_array, lambda x: x.toarray()]),
    dtype=st.sampled_from(["int32", "int64", "float32", "float64"]),
    batch_size=st.sampled_from([None, 1, 7, 1000]),
    shuffle=st.integers(0, 100),
    reopen=st.booleans(),
)
def test_a_cells_result_depends_on_its_counts_alone(
    planted_fit, clean, feature, tmp_path_factory, form, dtype, batch_size, shuffle, reopen
):
    rng = np.random.default_rng(shuffle)
    cells, genes = rng.permutation(planted_fit.n_obs)[:60], rng.permutation(N_GENES)
    adata = planted_fit[cells, genes].copy()
    adata.X = form(adata.X.astype(dtype))
    if reopen:
        adata.write_h5ad(path := tmp_path_factory.mktemp("reopened") / "cells.h5ad")
        adata = ad.read_h5ad(path)
    ss.tl.steer_feature(adata, feature, 2, batch_size=batch_size, n_controls=0, gene_sets=None)
    for layer in ("steered", "steered_baseline"):
        np.testing.assert_allclose(adata.layers[layer], clean[cells, genes].layers[layer], atol=1e-5)


def test_a_fit_ignores_order_and_names_and_leaves_no_global_state(planted_fit):
    adata = planted_cells()[::-1, ::-1].copy()
    adata.var = pd.DataFrame({"feature_name": adata.var_names}, index=[str(i) for i in range(N_GENES)])
    before = (
        torch.get_rng_state(),
        np.random.get_state()[1].copy(),
        random.getstate(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
    )
    ss.tl.learn_features(adata, gene_sets=GENE_SETS)
    after = (
        torch.get_rng_state(),
        np.random.get_state()[1],
        random.getstate(),
        torch.get_num_threads(),
        torch.is_grad_enabled(),
    )
    assert repr(before) == repr(after)
    np.testing.assert_allclose(adata.obsm["X_sae"].toarray()[::-1], planted_fit.obsm["X_sae"].toarray(), atol=1e-4)


def test_the_end_of_scanpys_tutorial_gives_the_table_of_the_raw_counts():
    raw = ad.read_h5ad(shared("data/pbmc3k.h5ad"))[:300].copy()
    sc.pp.filter_genes(raw, min_cells=20)
    ended = raw.copy()
    with warnings.catch_warnings(action="ignore"):
        sc.pp.normalize_total(ended, target_sum=1e4)
        sc.pp.log1p(ended)
        sc.pp.highly_variable_genes(ended, n_top_genes=500)
        ended.raw = ended.copy()
        ended = ended[:, ended.var["highly_variable"]].copy()
        sc.pp.scale(ended, max_value=10)
    for adata in (raw, ended):
        ss.tl.learn_features(adata)
        ss.tl.steer_feature(adata, ss.get.features(adata, gene="CD79A").index[0], 2)
    assert "raw" in ended.uns["scsteer"]["params"]["counts"]
    pd.testing.assert_frame_equal(ss.get.genes(ended), ss.get.genes(raw))
    np.testing.assert_array_equal(ended.layers["steered"], raw[:, ended.var_names].layers["steered"])
    np.testing.assert_allclose(ss.get.stacked(ended).X, ss.get.stacked(raw).X, atol=1e-5)


def test_pbmc68k_reduced_runs():
    with warnings.catch_warnings(action="ignore"):
        adata = sc.datasets.pbmc68k_reduced()
    ss.tl.learn_features(adata)
    ss.tl.steer_feature(adata, ss.get.features(adata, gene="CD79A").index[0], 2)
    assert "CD79A" in ss.get.genes(adata)["gene"].head(20).tolist()


def test_ensembl_ids_give_the_same_tables_in_symbols(kang_fit):
    from scsteer.genesets.names import HUMAN

    feature = ss.get.features(kang_fit, term="defense response to virus").index[0]
    named = ss.tl.steer_feature(kang_fit[::8], feature, 2, n_controls=0, copy=True)
    ids = {symbol: gene_id for gene_id, symbol in HUMAN.by_id.items()}
    adata = kang_fit[::8].copy()
    adata.var_names = [f"{ids[name]}.7" if name in ids else name for name in adata.var_names]
    ss.tl.steer_feature(adata, feature, 2, n_controls=0)
    assert_same_effects(adata, named)
    pd.testing.assert_frame_equal(ss.get.terms(adata), ss.get.terms(named))
    assert ss.get.stacked(adata, genes=["ISG15"]).var_names.tolist() == ["ISG15"]


def test_empty_cells_and_genes_and_repeated_names_stay_aligned(planted_fit, clean, feature):
    with warnings.catch_warnings(action="ignore"):
        counts = sparse.block_diag([sparse.csr_matrix((1, 1), dtype=np.float32), planted_fit.X], format="csr")
        adata = ad.AnnData(
            counts, obs=pd.DataFrame(index=["same"] * 601), var=pd.DataFrame(index=["unseen", *planted_fit.var_names])
        )
    ss.tl.load_features(adata, planted_fit, gene_sets=GENE_SETS)
    ss.tl.steer_feature(adata, feature, 2)
    assert_same_effects(adata, clean)
    assert np.isfinite(adata.layers["steered"]).all()
    assert not adata.layers["steered"][:, 0].any()
    assert adata.var["scsteer_modelled"].tolist() == [False] + [True] * N_GENES
    assert adata.obsm["X_sae"][0].nnz == 0
    assert ss.get.stacked(adata).obs_names.is_unique
    ss.tl.steer_feature(adata, feature, 1, mode="add")
    assert ss.get.summary(adata)["n_reached"] == 600


def test_twenty_cells_work_and_fewer_are_told_the_minimum():
    adata = planted_cells(20)
    with warnings.catch_warnings(action="ignore"):
        ss.tl.learn_features(adata, gene_sets=GENE_SETS)
    ss.tl.steer_feature(adata, ss.get.features(adata)["n_cells"].idxmax(), 2)
    assert np.isfinite(effects(adata)).all()
    for n_cells, message in [(5, "at least 20 cells"), (0, "no cells")]:
        with pytest.raises(ValueError, match=message):
            ss.tl.learn_features(planted_cells(20)[:n_cells].copy())


def test_dropped_genes_are_matched_by_name_with_a_warning(adata, feature):
    part = adata[:, 10:].copy()
    with pytest.warns(UserWarning, match="10 of the 300 genes"):
        ss.tl.steer_feature(part, feature, 1, mode="add")
    assert set(ss.get.genes(part)["gene"].head(10)) == {f"gene{i}" for i in range(10, 20)}
    assert ss.get.terms(part).iloc[0][["term", "size"]].tolist() == ["alpha programme", 10]


def test_an_unknown_species_gets_one_warning_and_a_verdict_on_its_own_genes(planted_fit, feature):
    adata = planted_cells()
    with pytest.warns(UserWarning) as caught:
        ss.tl.load_features(adata, planted_fit)
        ss.tl.steer_feature(adata, feature, 1.1)
        ss.tl.sweep(adata, feature, [0, 2])
    assert ["gene_sets=" in str(warning.message) for warning in caught if warning.category is UserWarning] == [True]
    assert ss.get.summary(adata, "sweep")["behaviour"] == "activator"


def test_a_strongly_negative_alpha_gives_finite_modest_fold_changes(adata, feature):
    ss.tl.steer_feature(adata, feature, -1000)
    table = ss.get.genes(adata)
    assert np.isfinite(table[["effect", "score", "pval", "logfoldchange"]]).all(axis=None)
    assert table["logfoldchange"].abs().max() < 20


def test_mouse_cells_end_to_end():
    adata = ad.read_h5ad(shared("data/mouse_pancreas.h5ad"))
    ss.tl.learn_features(adata)
    term = "mitotic sister chromatid segregation"
    ss.tl.sweep(adata, ss.get.features(adata, term=term).index[0], [-2, 2], term=term)
    assert ss.get.summary(adata, "sweep")["behaviour"] == "activator"
    assert {"Cenpf", "Top2a", "Ube2c"} & set(ss.get.genes(adata, "sweep").query("alpha == 2")["gene"].head(50))


def test_with_the_batch_given_features_describe_biology():
    blind, told = planted_cells(batch_effect=1.0), planted_cells(batch_effect=1.0)
    ss.tl.learn_features(blind, gene_sets=GENE_SETS)
    ss.tl.learn_features(told, gene_sets=GENE_SETS, batch_key="batch")
    flagged = ss.get.features(blind, batch_key="batch")
    assert flagged["technical"].sum() >= 2
    assert "batch" in flagged.loc[flagged["r_batch"].idxmax(), "follows"]
    table = ss.get.features(told, term="alpha programme")
    assert table.loc[table["stable"], "r_batch"].max() < 0.2
    assert not table["technical"].any()
    assert np.corrcoef(told.obsm["X_sae"][:, table.index[0]].toarray()[:, 0], told.obs["alpha"])[0, 1] > 0.7
    told.obs["batch"] = "three"
    with pytest.raises(ValueError, match="'three'"):
        ss.tl.steer_feature(told, table.index[0], 2)


def test_mudata_with_other_cells_shared_names_and_its_own_labels(muon, planted_fit, clean, feature, tmp_path):
    rna = planted_cells()
    levels = np.random.default_rng(0).poisson(np.where(rna.obs[["alpha", "beta", "pair"]], 100, 10)).astype(np.float32)
    prot = ad.AnnData(
        levels[::-1],
        obs=pd.DataFrame(index=["extra", *rna.obs_names[::-1][1:]]),
        var=pd.DataFrame(index=["gene1", "B", "C"]),
    )
    with warnings.catch_warnings(action="ignore"):
        mdata = muon.MuData({"prot": prot, "rna": rna})
    mdata.obs["kind"] = rna.obs["cell_type"]
    ss.tl.load_features(mdata, planted_fit, gene_sets=GENE_SETS)
    assert ss.get.features(mdata).loc[feature, "proteins"].split(",")[0] == "gene1"
    ss.tl.steer_feature(mdata, feature, 2, groupby="kind", mask=(mdata.obs["kind"] == "plain").to_numpy())
    plain = (rna.obs["cell_type"] == "plain").to_numpy()
    np.testing.assert_allclose(mdata["rna"].layers["steered"][plain], clean.layers["steered"][plain], atol=1e-5)
    assert "steered" not in mdata["prot"].layers
    assert ss.get.counts(mdata).shape == rna.shape
    assert ss.get.transitions(mdata, "kind").equals(ss.get.transitions(mdata["rna"], "cell_type"))
    ss.tl.rank_features(mdata, "condition", "control", groupby="kind")
    assert ss.get.ranked_features(mdata)["feature"].iloc[0] == feature
    with warnings.catch_warnings(action="ignore"):
        mdata.write(tmp_path / "cells.h5mu")
        reopened = muon.read(str(tmp_path / "cells.h5mu"))
    assert_same_effects(reopened, mdata, atol=0)
    with pytest.raises(ValueError, match=r"'RNA'.*'rna'"):
        ss.get.genes(mdata, mod="RNA")


def test_a_mask_that_could_follow_two_orders_of_cells_is_refused(muon, adata, feature):
    with warnings.catch_warnings(action="ignore"):
        mdata = muon.MuData({"prot": adata[100:, :2].copy(), "rna": adata})
    mask = mdata.obs_names.isin(adata.obs_names[:100])
    with pytest.raises(ValueError, match="different orders"):
        ss.tl.steer_feature(mdata, feature, 1, mode="add", mask=mask)
    ss.tl.steer_feature(mdata, feature, 1, mode="add", mask=pd.Series(mask, mdata.obs_names))
    assert np.flatnonzero(adata.obs["steered_edit"]).tolist() == list(range(100))


def test_real_cite_seq_features_get_their_proteins_and_muon_draws_the_layer(muon):
    with warnings.catch_warnings(action="ignore"):
        mdata = muon.read(str(shared("data/eccite_pbmc.h5mu")))
    ss.tl.learn_features(mdata)
    best = ss.get.features(mdata, gene="CD8B").nlargest(1, "match").iloc[0]
    assert "CD8" in best["proteins"].split(",")
    ss.tl.steer_feature(mdata, best.name, 2)
    mdata.obsm["X_umap"] = np.random.default_rng(0).random((mdata.n_obs, 2))
    with warnings.catch_warnings(action="ignore"):
        axes = muon.pl.embedding(mdata.copy(), "X_umap", color="CD8B", layer="steered", use_raw=False, show=False)
    np.testing.assert_allclose(
        np.sort(axes.collections[0].get_array()), np.sort(mdata["rna"][:, "CD8B"].layers["steered"][:, 0])
    )
