"""What version 0.1.0 stored opens whole. The files beside this one were written by commit a2af31e."""

import shutil
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from checks import assert_same_effects

import scsteer as ss

pytestmark = pytest.mark.filterwarnings("ignore:At this alpha")
HERE = Path(__file__).parent


@pytest.fixture
def old():
    return ad.read_h5ad(HERE / "format1.h5ad")


def test_a_file_shows_its_tables_and_steers_as_it_did(old):
    summary = ss.get.summary(old)
    assert not ss.get.results(old)["problem"].any()
    assert ss.get.features(old, term="alpha programme").index[0] == summary["features"][0]
    assert ss.get.terms(old)["term"].iloc[0] == "alpha programme"
    # It was stored as an activator, on too few controls to show that.
    assert ss.get.summary(old, "sweep")["behaviour"] == "unspecific"
    assert ss.get.summary(old, "sweep")["pval_control"] == old.uns["sweep"]["verdicts"]["pval_control"].item() > 0.05
    assert len(ss.get.observed(old)) == len(ss.get.genes(old))
    assert ss.get.summary(old, "towards")["gap_closed"] > 0.5
    assert ss.get.features(old, key="screen")["effect"].iloc[0] > 0
    np.testing.assert_array_equal(np.sort(ss.get.genes(old)["effect"]), np.sort(old.uns["steered"]["genes"]["effect"]))
    again = ss.tl.steer_feature(old, summary["features"], summary["alphas"], copy=True)
    np.testing.assert_allclose(again.layers["steered"], old.layers["steered"], atol=1e-4)
    assert_same_effects(again, old)


def test_every_verb_goes_on_from_it_and_the_outcome_can_be_saved(old, tmp_path):
    before = old.copy()
    ss.tl.test_specificity(old, n_controls=9)
    ss.tl.rank_genes(old, method="wilcoxon")
    ss.tl.rank_genes(old, "sweep", min_effect=0)
    ss.tl.enrich(old, "towards", n_genes=50)
    ss.tl.compare_observed(old, "condition", "control", "towards")
    ss.tl.annotate_features(old)
    ss.report(old, tmp_path / "report.html")
    old.write_h5ad(tmp_path / "again.h5ad")
    again = ad.read_h5ad(tmp_path / "again.h5ad")
    assert not ss.get.results(again)["problem"].any()
    assert_same_effects(again, before)
    assert len(ss.get.observed(again)) == len(ss.get.observed(before))


def test_changes_since_it_was_written_are_still_noticed(old):
    shown = ss.get.stacked(old).X
    edited = np.flatnonzero(old.obs["steered_edit"])
    old.layers["steered"][edited[old.obs["steered_edit"].iloc[edited].argmin()]] = 0
    np.testing.assert_allclose(ss.get.stacked(old).X, shown, atol=1e-4)
    with pytest.raises(ValueError, match="other cells"):
        ss.get.genes(old[:50])
    old.X = 2 * old.X
    with pytest.raises(ValueError, match="counts have changed"):
        ss.tl.test_specificity(old)


def test_its_features_get_labels_and_then_loadings_and_keep_their_results(old):
    table, scores = ss.get.features(old), old.obsm["X_sae"].toarray()
    assert table["label"].is_unique
    assert table[["stability", "stable"]].isna().all(axis=None)
    with pytest.raises(ValueError, match=r"load_features\(adata, adata\)"):
        ss.get.loadings(old)
    ss.tl.load_features(old, old, gene_sets=None)
    np.testing.assert_allclose(old.obsm["X_sae"].toarray(), scores, atol=1e-4)
    assert ss.get.features(old)["label"].equals(table["label"])
    assert ss.get.loadings(old).shape[1] == len(table)
    assert ss.get.terms(old)["term"].iloc[0] == "alpha programme"


def test_a_folder_of_features_steers_to_the_same_effects(old):
    cells, summary = ad.AnnData(old.X, var=old.var[[]]), ss.get.summary(old)
    ss.tl.load_features(cells, HERE / "format1_features", gene_sets=None)
    ss.tl.steer_feature(cells, summary["features"], summary["alphas"])
    assert_same_effects(cells, old)


def test_a_finished_store_shows_its_tables_and_layers_and_lends_its_features(old, tmp_path):
    shutil.unpack_archive(HERE / "format1_store.zip", tmp_path / "store.zarr")
    store, expected = ad.read_zarr(tmp_path / "store.zarr"), pd.read_csv(HERE / "format1_store_effects.csv.gz")
    pd.testing.assert_frame_equal(ss.get.genes(store)[list(expected)], expected, check_dtype=False, atol=1e-5)
    np.testing.assert_array_equal(ss.get.stacked(store, genes="gene0").X[40:], store[:, "gene0"].layers["steered"])
    cells = ad.AnnData(old.X[:40], obs=old.obs[["cell_type"]][:40], var=old.var[[]])
    ss.tl.load_features(cells, tmp_path / "store.zarr", gene_sets=None)
    ss.tl.steer_feature(cells, ss.get.summary(store)["features"], 1, mode="add")
    np.testing.assert_allclose(cells.layers["steered"], store.layers["steered"], atol=1e-4)
