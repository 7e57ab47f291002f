"""Stored results go stale honestly, keep what a call does not name, and never cost the user an entry of their own."""

import shutil
import tracemalloc
from contextlib import nullcontext

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from checks import assert_same_effects, effects, unchanged
from filelock import FileLock
from planted import GENE_SETS, planted_cells
from scipy import sparse
from toy import ALPHA, ToyModel, toy_fit

import scsteer as ss
from scsteer.models.local import LocalModel

pytestmark = pytest.mark.filterwarnings("ignore:At this alpha")


@pytest.fixture
def steered(adata, feature):
    ss.tl.steer_feature(adata, feature, 2, n_controls=9)
    return adata


def test_one_changed_cell_of_the_layers_is_not_believed(steered):
    expected = ss.tl.rank_genes(steered, method="wilcoxon", copy=True)
    edited = np.flatnonzero(steered.obs["steered_edit"])
    steered.layers["steered"][edited[steered.obs["steered_edit"].iloc[edited].argmin()], 7] = 0
    np.testing.assert_allclose(ss.get.stacked(steered).X, ss.get.stacked(expected).X, atol=1e-5)
    ss.tl.rank_genes(steered, method="wilcoxon")
    pd.testing.assert_frame_equal(ss.get.genes(steered), ss.get.genes(expected), atol=1e-3)


def test_new_tests_of_the_same_groups_come_from_the_sums_with_no_model(adata, feature, monkeypatch):
    options = dict(mode="add", groupby="cell_type", sample_key="donor", out=None, n_controls=0)
    redone = [{"min_effect": 0.5}, {"sample_key": False}, {"groupby": False}]
    fresh = [{"min_effect": 0.5}, {"sample_key": None}, {"groupby": None}]
    expected = [ss.get.genes(ss.tl.steer_feature(adata, feature, 1, copy=True, **options | each)) for each in fresh]
    ss.tl.steer_feature(adata, feature, 1, **options)
    monkeypatch.setattr(LocalModel, "encode", None)
    for change, table in zip(redone, expected, strict=True):
        found = ss.get.genes(ss.tl.rank_genes(adata, copy=True, **change))
        # Genes whose effects differ only by rounding may change places.
        keys = [name for name in ("group", "gene") if name in table]
        pd.testing.assert_frame_equal(*(t.sort_values(keys, ignore_index=True) for t in (found, table)), rtol=1e-3)
    ss.tl.rank_genes(adata, method="deseq2", groupby=False)
    ss.tl.rank_genes(adata, sample_key=False)
    assert ss.get.summary(adata)["method"] == "paired"
    ss.tl.enrich(adata, n_genes=10)
    assert ss.get.terms(adata)["term"].iloc[0] == "alpha programme"


@pytest.mark.parametrize("axis", [0, 1])
def test_counts_that_moved_to_other_cells_or_genes_are_noticed(steered, feature, axis):
    steered.X = steered.X[::-1] if axis == 0 else steered.X[:, np.roll(np.arange(steered.n_vars), 3)]
    for verb in (ss.get.genes, ss.tl.test_specificity):
        with pytest.raises(ValueError, match=r"counts have changed.*rank_genes"):
            verb(steered)
    ss.tl.rank_genes(steered)
    with (
        pytest.warns(UserWarning, match="have changed since these cells' features were scored")
        if axis
        else nullcontext()
    ):
        assert_same_effects(steered, ss.tl.steer_feature(steered, feature, 2, copy=True))


def test_ordinary_preprocessing_leaves_a_result_readable(steered):
    before = effects(steered)
    for step in (sc.pp.normalize_total, sc.pp.log1p, sc.pp.scale):
        step(steered)
        pd.testing.assert_series_equal(effects(steered), before)
    pd.testing.assert_series_equal(effects(steered[:, :100]), before)


@pytest.mark.parametrize(("name", "value"), [("k", 1), ("encoder_bias", 0.1), ("threshold", 0.1), ("typical", 1.0)])
def test_the_same_matrices_with_other_settings_are_another_fit(steered, name, value):
    source = ad.AnnData(uns={"scsteer": steered.copy().uns["scsteer"]})
    source.uns["scsteer"]["sae"][name] -= value
    ss.tl.load_features(steered, source, gene_sets=None)
    with pytest.raises(ValueError, match="other features"):
        ss.get.genes(steered)


def test_what_a_call_does_not_name_stays(adata, feature):
    ss.tl.steer_feature(adata, feature, 2, sample_key="donor", min_effect=0.3, n_controls=9)
    ss.tl.compare_observed(adata, "condition", "control")
    ss.tl.enrich(adata, n_genes=15)
    tables = [read(adata) for read in (ss.get.genes, ss.get.terms, ss.get.observed)]
    ss.tl.rank_genes(adata, method="wilcoxon")
    ss.tl.rank_genes(adata)
    ss.tl.enrich(adata)
    for read, table in zip((ss.get.genes, ss.get.terms, ss.get.observed), tables, strict=True):
        pd.testing.assert_frame_equal(read(adata), table)

    ss.tl.sweep(adata, feature, [0, 2, 3])
    ss.tl.test_specificity(adata, "sweep", n_controls=9, rng=7, max_cells=100)
    ss.tl.rank_genes(adata, "sweep", groupby="cell_type")
    assert set(ss.get.genes(adata, "sweep").dropna()["alpha"]) == {0, 2, 3}
    stored = ss.get.parameters(adata, "sweep")
    assert (stored["n_controls"], stored["control_rng"], stored["control_max_cells"]) == (9, 7, 100)


def test_annotating_again_keeps_the_gene_sets_or_the_threshold(adata):
    ss.tl.annotate_features(adata, edge_threshold=0.2)
    assert "alpha programme" in set(ss.get.features(adata)["term"])
    ss.tl.annotate_features(adata, gene_sets=dict(list(GENE_SETS.items())[:3]))
    assert ss.get.parameters(adata)["edge_threshold"] == 0.2


def test_the_users_look_alike_entries_are_refused_and_kept(planted_fit, adata, feature):
    for width in (7, planted_fit.obsm["X_sae"].shape[1]):
        cells = planted_cells()
        cells.obsm["X_sae"] = sparse.random(cells.n_obs, width, 0.2, "csr")
        for verb in (ss.tl.learn_features, lambda cells: ss.tl.load_features(cells, planted_fit, gene_sets=None)):
            with unchanged(cells), pytest.raises(ValueError, match="not written by scsteer"):
                verb(cells)
    adata.obs["base_edit"], adata.obs["base_mask"] = np.float32(7), True
    with unchanged(adata), pytest.raises(ValueError, match="base_"):
        ss.tl.steer_feature(adata, feature, 2, key_added="base")


def test_a_folder_of_the_users_own_is_refused_and_kept(adata, feature, tmp_path):
    (tmp_path / "x.zarr.partial" / "store").mkdir(parents=True)
    (tmp_path / "x.zarr.partial" / "store" / "mine.txt").write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(FileExistsError, match="not by scsteer"):
        ss.tl.steer_feature(adata, feature, 2, out=tmp_path / "x.zarr")
    assert sorted(tmp_path.rglob("*")) == before


def test_a_second_run_on_one_store_is_refused_while_the_first_lasts(adata, feature, tmp_path):
    with FileLock(tmp_path / "x.zarr.partial" / "scsteer.lock"):
        with pytest.raises(FileExistsError, match="Another run"):
            ss.tl.steer_feature(adata, feature, 2, out=tmp_path / "x.zarr")
        assert (tmp_path / "x.zarr.partial" / "scsteer.lock").exists()
    ss.tl.steer_feature(adata, feature, 2, out=tmp_path / "x.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["x.zarr"]


def test_a_finished_store_is_read_from_its_layers(adata, feature, tmp_path):
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(adata.n_obs, 2))
    expected = ss.tl.steer_feature(adata, feature, 2, copy=True)
    ss.tl.steer_feature(adata, feature, 2, out=tmp_path / "x.zarr")
    store = ad.read_zarr(tmp_path / "x.zarr")
    shutil.rmtree(tmp_path / "x.zarr")
    store.obsm["X_umap"] = adata.obsm["X_umap"]
    np.testing.assert_array_equal(ss.get.stacked(store).X, ss.get.stacked(expected).X)
    pd.testing.assert_frame_equal(ss.get.projected(store), ss.get.projected(expected))
    ss.tl.rank_genes(store, method="t-test")
    assert_same_effects(store, expected)


@pytest.mark.parametrize("copied", [True, False])
def test_a_matrix_that_was_taken_on_trust_is_not_trusted_once_it_is_logged(tmp_path, copied):
    adata, model = planted_cells(), ToyModel()
    adata.X.data *= np.random.default_rng(0).uniform(0.8, 1, adata.X.nnz).astype("f4")
    toy_fit(adata, tmp_path, model, layer="X", gene_sets=None)
    expected = ss.tl.steer_feature(adata, ALPHA, 2, model=model, copy=True)
    if copied:
        adata.layers["counts"] = adata.X.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    if copied:
        assert_same_effects(ss.tl.steer_feature(adata, ALPHA, 2, model=model, copy=True), expected)
    else:
        with pytest.raises(ValueError, match=r"have been changed.*layers\['counts'\]"):
            ss.tl.steer_feature(adata, ALPHA, 2, model=model)


def test_damage_to_the_fits_own_cells_is_said(adata, feature):
    counts = adata.X.toarray()
    counts[:, 5] = 3
    adata.X = counts
    with pytest.warns(UserWarning, match="counts in X have changed since"):
        ss.tl.steer_feature(adata, feature, 2)


@pytest.mark.parametrize("argument", ["groupby", "sample_key"])
def test_cells_without_a_label_are_counted_and_named_as_untested(adata, feature, argument):
    adata.obs.loc[adata.obs_names[:250], "donor"] = np.nan
    with pytest.warns(UserWarning, match=r"250 of the 600 chosen cells have no value in obs\['donor'\]"):
        ss.tl.steer_feature(adata, feature, 1, mode="add", **{argument: "donor"})
    summary = ss.get.summary(adata)
    assert (summary["n_cells"], summary["n_reached"], summary["n_untested"]) == (600, 600, 250)


def test_after_obs_is_cut_the_advice_works_or_the_column_is_named(steered, feature):
    expected = steered.copy()
    steered.obs = steered.obs[["cell_type"]]
    with pytest.raises(ValueError, match=r"steered_edit.*rank_genes"):
        ss.get.genes(steered)
    ss.tl.rank_genes(steered)
    assert_same_effects(steered, expected)
    ss.tl.steer_feature(steered, feature, 2, mask=steered.obs["cell_type"] == "plain")
    steered.obs = steered.obs[["cell_type"]]
    with pytest.raises(ValueError, match="steered_mask"):
        ss.tl.rank_genes(steered)


def test_a_screen_follows_its_cells_through_renaming(adata):
    ss.tl.screen_features(adata, genes=["gene1"])
    renamed = adata[::-1].copy()
    renamed.obs_names = [f"new{i}" for i in range(adata.n_obs)]
    pd.testing.assert_frame_equal(ss.get.features(renamed, key="screen"), ss.get.features(adata, key="screen"))


def test_every_verb_finds_a_gene_by_its_alias(kang_fit):
    adata = kang_fit.copy()
    feature = ss.get.features(adata, gene="CXCL8").index[0]
    ss.tl.steer_feature(adata, feature, 2, max_cells=200, n_controls=5, gene_sets=None)
    ss.tl.sweep(adata, feature, [0, 2], max_cells=200, n_controls=0, gene_sets=None)
    ss.tl.screen_features(adata, genes=["CXCL8"], max_cells=50)
    assert ss.get.stacked(adata, genes=["CXCL8", "IL8"]).var_names.tolist() == ["IL8"]
    assert ss.get.genes(adata, genes="CXCL8")["gene"].tolist() == ["IL8"]
    assert ss.get.controls(adata, gene="CXCL8").equals(ss.get.controls(adata, gene="IL8"))
    assert "IL8" in [line.get_gid() for line in ss.pl.dose_response(adata, genes="CXCL8", show=False)[0].lines]


def test_controls_in_groups_and_samples_are_refused_only_near_what_they_take(adata, feature, monkeypatch):
    adata.obs["donor"] = (np.arange(adata.n_obs) % 12).astype(str)
    options = dict(mode="add", groupby="cell_type", sample_key="donor", n_controls=999, gene_sets=None, out=None)
    tracemalloc.start()
    ss.tl.steer_feature(adata, feature, 1, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Torch's own buffers are not traced, and take as much again as the sums that are.
    monkeypatch.setattr("scsteer.models.devices.free_memory", lambda *_: int(1.5 * 2 * peak))
    ss.tl.steer_feature(adata, feature, 1, batch_size=256, **options)
    monkeypatch.setattr("scsteer.models.devices.free_memory", lambda *_: peak // 2)
    with pytest.raises(MemoryError, match="999 controls"):
        ss.tl.steer_feature(adata, feature, 1, batch_size=256, **options)
