"""What is stored survives files, follows its object, and is never paired with other features or cells."""

import subprocess
import sys

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from checks import assert_same_effects, effects, unchanged
from planted import GENE_SETS, planted_cells

import scsteer as ss
from scsteer.data import target
from scsteer.models.local import LocalModel

pytestmark = pytest.mark.filterwarnings("ignore:At this alpha")


@pytest.fixture(scope="module")
def everything(planted_fit, feature):
    adata = planted_fit.copy()
    adata.obs["label"] = np.where(adata.obs["beta"], "a/b <é>", None)
    adata.obs["label"] = (
        adata.obs["label"].astype("category").cat.add_categories("other").fillna("other").where(~adata.obs["pair"])
    )
    ss.tl.steer_feature(adata, {np.int32(feature): np.float32(2)}, groupby="label", mask=adata.obs["alpha"][::-1])
    ss.tl.compare_observed(adata, "condition", "control")
    ss.tl.sweep(adata, (feature,), (0, 1, 2))
    ss.tl.screen_features(adata, genes=["gene1"])
    ss.tl.steer_towards(adata, "cell_type", "plain", "marked", key_added="towards", out=None)
    return adata


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_every_result_survives_a_file(everything, feature, tmp_path, kind):
    getattr(everything.copy(), f"write_{kind}")(tmp_path / f"cells.{kind}")
    reopened = getattr(ad, f"read_{kind}")(tmp_path / f"cells.{kind}")
    for key in ("steered", "sweep", "towards"):
        for table in (ss.get.genes, ss.get.terms):
            pd.testing.assert_frame_equal(table(reopened, key), table(everything, key), check_dtype=False)
        assert repr(ss.get.summary(reopened, key)) == repr(ss.get.summary(everything, key))
    for read in (ss.get.observed, lambda adata: ss.get.features(adata, key="screen")):
        pd.testing.assert_frame_equal(read(reopened), read(everything), check_dtype=False)
    ss.tl.rank_genes(reopened, "sweep", min_effect=0)
    ss.tl.test_specificity(reopened, n_controls=9)
    ss.tl.enrich(reopened, "towards", gene_sets=GENE_SETS)
    ss.tl.annotate_features(reopened, gene_sets=None)
    ss.tl.steer_feature(reopened, feature, 1)
    getattr(reopened, f"write_{kind}")(tmp_path / f"again.{kind}")


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_a_stored_fit_and_its_results_open_lazily(everything, feature, tmp_path, kind):
    pytest.importorskip("xarray")
    pytest.importorskip("dask")
    getattr(everything.copy(), f"write_{kind}")(tmp_path / f"cells.{kind}")
    lazy = ad.experimental.read_lazy(tmp_path / f"cells.{kind}")
    for read in (
        ss.get.genes,
        ss.get.terms,
        ss.get.observed,
        lambda adata: ss.get.features(adata, key="screen", groupby="donor"),
    ):
        pd.testing.assert_frame_equal(read(lazy), read(everything), check_dtype=False, check_index_type=False)
    np.testing.assert_array_equal(ss.get.stacked(lazy).X, ss.get.stacked(everything).X)
    ss.report(lazy, tmp_path / "report.html")
    ss.tl.rank_genes(lazy, "sweep")
    ss.tl.steer_feature(lazy, feature, 3, out=tmp_path / "steered.zarr")
    assert_same_effects(lazy, ss.tl.steer_feature(everything, feature, 3, copy=True))


def test_a_new_process_steers_from_the_file_alone(adata, feature, tmp_path):
    adata.write_h5ad(tmp_path / "cells.h5ad")
    script = f"""
import sys, scsteer as ss
assert not {{"torch", "scanpy", "decoupler", "matplotlib", "anndata"}} & set(sys.modules)
import scsteer.steering.engine, scsteer.steering.optimiser, scsteer.models.local_training, scsteer.sae.train
assert not {{"scanpy", "decoupler", "anndata", "scipy", "pandas"}} & set(sys.modules)
import anndata, numpy
adata = anndata.read_h5ad("cells.h5ad")
ss.tl.steer_feature(adata, {feature}, 2, gene_sets=None)
numpy.save("steered.npy", adata.layers["steered"])
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    ss.tl.steer_feature(adata, feature, 2)
    np.testing.assert_allclose(np.load(tmp_path / "steered.npy"), adata.layers["steered"], atol=1e-6)


def test_a_newer_format_is_refused(adata):
    adata.uns["scsteer"]["format"] = 3
    for verb in (ss.get.features, ss.tl.learn_features, lambda adata: ss.tl.steer_feature(adata, 0, 2)):
        with pytest.raises(ValueError, match=r"format 3.*Upgrade"):
            verb(adata)


@pytest.mark.parametrize("form", ["object", "folder", "cells.h5ad", "cells.zarr"])
def test_features_are_loaded_onto_other_cells(adata, feature, tmp_path, form):
    ss.tl.save_features(adata, tmp_path / "folder")
    adata.write_h5ad(tmp_path / "cells.h5ad")
    adata.write_zarr(tmp_path / "cells.zarr")
    assert sorted(file.suffix for file in (tmp_path / "folder").iterdir()) == [".json", ".safetensors"]
    other = ad.concat([planted_cells(200, seed=1), planted_cells()[:50]], index_unique="-")
    ss.tl.load_features(
        other,
        adata if form == "object" else tmp_path / form,
        gene_sets=GENE_SETS,
    )
    assert other.uns["scsteer"]["fit"]["variance_explained"] > 0.9 * adata.uns["scsteer"]["fit"]["variance_explained"]
    assert ss.get.features(other).loc[feature, "term"] == "alpha programme"
    for cells in (adata, other):
        ss.tl.steer_feature(cells, feature, 1, mode="add")
    np.testing.assert_allclose(other.layers["steered"][200:], adata.layers["steered"][:50], atol=1e-5)


def test_after_concat_the_error_points_to_load_features_which_works(adata, feature):
    ss.tl.steer_feature(adata, feature, 2)
    ss.tl.sweep(adata, feature, [0, 2])
    joined = ad.concat([adata[:300], adata[300:]])
    with pytest.raises(ValueError, match="load_features"):
        ss.tl.steer_feature(joined, feature, 2)
    ss.tl.load_features(joined, adata, gene_sets=GENE_SETS)
    ss.tl.steer_feature(joined, feature, 2)
    ss.tl.sweep(joined, feature, [0, 2])
    assert_same_effects(joined, adata)


def test_a_result_is_refused_after_a_refit(everything):
    adata = everything.copy()
    ss.tl.learn_features(adata, gene_sets=None, max_cells=50, rng=1)
    for verb in (ss.get.genes, ss.get.stacked, ss.tl.rank_genes, ss.tl.enrich, ss.tl.test_specificity):
        with pytest.raises(ValueError, match="other features"):
            verb(adata)
    with pytest.raises(ValueError, match="other features"):
        ss.get.features(adata, key="screen")


def test_after_a_subset_tables_are_refused_or_recomputed(adata, feature):
    ss.tl.steer_feature(adata, feature, 2, mask="alpha")
    shuffled = adata[::-1].copy()
    shuffled.obs_names = [f"renamed{i}" for i in range(adata.n_obs)]
    assert_same_effects(shuffled, adata, atol=0)
    part = adata[adata.obs["cell_type"] == "plain"].copy()
    for verb in (ss.get.genes, ss.get.summary, ss.tl.enrich, ss.tl.test_specificity):
        with pytest.raises(ValueError, match="other cells"):
            verb(part)
    ss.tl.rank_genes(part)
    ss.tl.steer_feature(adata, feature, 2, mask=adata.obs["alpha"] & (adata.obs["cell_type"] == "plain"))
    assert_same_effects(part, adata)


def test_changed_counts_are_noticed(adata, feature):
    ss.tl.steer_feature(adata, feature, 2)
    before = effects(adata)
    adata.X = planted_cells(seed=5).X
    with pytest.raises(ValueError, match="counts have changed"):
        ss.tl.test_specificity(adata)
    ss.tl.rank_genes(adata)
    assert not effects(adata).equals(before)
    assert_same_effects(adata, ss.tl.steer_feature(adata, feature, 2, copy=True))


@pytest.mark.parametrize("change", [{"marked": "plain", "plain": "marked"}, {"marked": "new", "plain": "old"}])
def test_changed_groups_are_refused_or_recomputed(adata, feature, change):
    ss.tl.steer_feature(adata, feature, 2, groupby="cell_type")
    adata.obs["cell_type"] = adata.obs["cell_type"].astype(str).map(change)
    for verb in (ss.get.genes, ss.get.stacked, ss.tl.test_specificity):
        with pytest.raises(ValueError, match=r"'cell_type'.*has changed"):
            verb(adata)
    fresh = ss.get.genes(ss.tl.steer_feature(adata, feature, 2, groupby="cell_type", copy=True))
    ss.tl.compare_observed(adata, "condition", "control")
    ss.tl.rank_genes(adata)
    both = fresh.merge(ss.get.observed(adata), on=["group", "gene"])
    np.testing.assert_allclose(both["predicted"], fresh["effect"], atol=1e-6)
    pd.testing.assert_frame_equal(ss.get.genes(adata), fresh)
    assert ss.get.stacked(adata).n_obs


def test_changed_layers_are_not_believed(adata, feature):
    ss.tl.steer_feature(adata, feature, 2)
    before, shown = effects(adata), ss.get.stacked(adata).X
    adata.layers["steered"] = adata.layers["steered"] - 3
    np.testing.assert_allclose(ss.get.stacked(adata).X, shown, atol=1e-5)
    ss.tl.rank_genes(adata)
    pd.testing.assert_series_equal(effects(adata), before)


def test_an_antibody_with_a_genes_name_is_not_read_for_it(adata, feature):
    expected = ss.tl.steer_feature(adata, feature, 2, de="t-test", copy=True)
    with pytest.warns(UserWarning, match="not unique"):
        both = adata[:, [0, *range(adata.n_vars)]].copy()
    both.var["feature_types"] = ["Antibody Capture"] + ["Gene Expression"] * adata.n_vars
    ss.tl.steer_feature(both, feature, 2)
    ss.tl.rank_genes(both, method="t-test")
    assert_same_effects(both, expected)
    np.testing.assert_array_equal(*(ss.get.stacked(cells, genes="gene0").X for cells in (both, expected)))


def test_what_concat_leaves_of_uns_is_not_believed(adata, feature):
    ss.tl.steer_feature(adata, feature, 2)
    other = ss.tl.steer_feature(adata, feature, 3, copy=True)
    with pytest.raises(ValueError, match="Only a part"):
        ss.get.genes(ad.concat([adata, other], uns_merge="same", index_unique="-"))
    ss.tl.learn_features(other, gene_sets=None, max_cells=50, rng=1)
    for merge in ("same", "first"):
        with pytest.raises(ValueError, match="load_features"):
            ss.get.features(ad.concat([adata, other], uns_merge=merge, index_unique="-"), groupby="cell_type")


def test_a_screen_and_the_cell_counts_follow_the_cells(adata, feature):
    first, second = adata[adata.obs["alpha"]][:100].copy(), adata[~adata.obs["alpha"]][:100].copy()
    ss.tl.screen_features(first, genes=["gene1"])
    second.uns["screen"] = first.uns["screen"]
    with pytest.raises(ValueError, match="other cells"):
        ss.get.features(second, key="screen")
    assert ss.get.features(second).loc[feature, "n_cells"] == second.obsm["X_sae"][:, feature].nnz < 10


def test_a_view_gets_results_and_its_parent_stays_as_it_was(everything, feature):
    with unchanged(everything):
        view = everything[everything.obs["alpha"]]
        ss.tl.steer_feature(view, feature, 3)
        ss.tl.annotate_features(everything[:], gene_sets=None)
        ss.tl.enrich(everything[:], gene_sets=GENE_SETS, n_genes=5)
        assert ss.tl.sweep(everything, feature, [0, 2], copy=True) is not everything
    assert ss.get.summary(view)["n_cells"] == view.n_obs


def test_the_users_own_entries_are_never_overwritten():
    for slot, key, value in [("uns", "scsteer", {"mine": 1}), ("obsm", "X_sae", np.ones((600, 2)))]:
        adata = planted_cells()
        getattr(adata, slot)[key] = value
        with pytest.raises(ValueError, match="not written by scsteer"):
            ss.tl.learn_features(adata)


VERBS = {
    "learn_features": lambda adata, feature: ss.tl.learn_features(adata, max_cells=30, gene_sets=None),
    "load_features": lambda adata, feature: ss.tl.load_features(adata, adata, gene_sets=None),
    "steer_feature": lambda adata, feature: ss.tl.steer_feature(adata, feature, 3),
    "sweep": lambda adata, feature: ss.tl.sweep(adata, feature),
    "rank_genes": lambda adata, feature: ss.tl.rank_genes(adata, groupby="donor"),
    "test_specificity": lambda adata, feature: ss.tl.test_specificity(adata),
    "screen_features": lambda adata, feature: ss.tl.screen_features(adata, genes=["gene2"]),
    "steer_towards": lambda adata, feature: ss.tl.steer_towards(adata, "condition", "control", "treated"),
    "compare_observed": lambda adata, feature: ss.tl.compare_observed(
        adata, "cell_type", "plain", "towards", groupby="donor"
    ),
}


@pytest.mark.parametrize("verb", VERBS)
def test_an_interruption_leaves_the_object_as_it_was(everything, feature, monkeypatch, verb):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(LocalModel, "decode", interrupt)
    monkeypatch.setattr("scsteer.features.dictionary.learn_consensus", lambda *_, **__: interrupt())
    adata = everything.copy()
    with unchanged(adata), pytest.raises(KeyboardInterrupt):
        VERBS[verb](adata, feature)


def test_an_interruption_while_storing_is_rolled_back(everything, feature, monkeypatch):
    apply, calls = target._apply, []

    def interrupted_once(adata, changes):
        calls.append(apply(adata, changes))
        if len(calls) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(target, "_apply", interrupted_once)
    adata = everything.copy()
    with unchanged(adata), pytest.raises(KeyboardInterrupt):
        ss.tl.steer_feature(adata, feature, 3, out=None)
