"""`rank_features`, and what `steer_towards` and `sweep` may claim."""

import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from checks import unchanged
from planted import GENE_SETS, planted_cells
from toy import ALPHA, BETA, ToyModel, toy_fit

import scsteer as ss

pytestmark = pytest.mark.filterwarnings("ignore:At this alpha")


@pytest.fixture
def toy(tmp_path):
    model = ToyModel()
    return toy_fit(planted_cells(), tmp_path, model, gene_sets=GENE_SETS), model


def test_the_planted_programme_ranks_first_in_each_group_across_five_donors(adata, feature):
    adata.obs["donor"] = np.arange(adata.n_obs) % 5
    ss.tl.rank_features(adata, "condition", "control", groupby="cell_type", sample_key="donor")
    table = ss.get.ranked_features(adata)
    first = table.drop_duplicates("group")
    assert first[["group", "condition", "feature"]].to_numpy().tolist() == [
        [group, "treated", feature] for group in ("marked", "plain")
    ]
    assert (first["label"] == ss.get.features(adata).loc[feature, "label"]).all()
    assert (first["pval_adj"] < 0.05).all()
    assert (first["auroc"] > 0.99).all()
    assert first["explained"].between(0.7, 1.1).all()
    values = ss.get.activations(adata, [feature])[feature][adata.obs["cell_type"] == "plain"]
    treated = adata.obs.loc[values.index, "alpha"]
    assert first["difference"].iloc[1] == pytest.approx(values[treated].mean() - values[~treated].mean(), rel=1e-5)


@pytest.mark.parametrize("reference", ["control", "treated"])
def test_explained_is_the_share_that_a_linear_model_must_give(toy, reference):
    """With `reference="treated"` the feature has fallen, and is silent where it is steered back."""
    adata, model = toy
    ss.tl.rank_features(adata, "condition", reference, model=model)
    table = ss.get.ranked_features(adata).set_index("feature")
    hidden, head = np.log1p(adata.X.toarray()) @ model.pool.numpy().T, model.head.numpy()
    is_reference = (adata.obs["condition"] == reference).to_numpy()
    d = (hidden[~is_reference].mean(0) - hidden[is_reference].mean(0)) @ head
    for feature in (ALPHA, BETA):
        d_after = d - table.loc[feature, "difference"] * head[feature]
        assert table.loc[feature, "explained"] == pytest.approx(1 - d_after @ d / (d @ d), abs=1e-3)
    assert table.loc[ALPHA, "explained"] > 0.4


def test_among_many_conditions_only_the_real_one_has_findings(adata, feature):
    guides = np.random.default_rng(0).choice(["none", "none", *(f"guide {i}" for i in range(20))], adata.n_obs)
    adata.obs["guide"] = np.where(adata.obs["alpha"], "real", guides)
    ss.tl.rank_features(adata, "guide", "none")
    found = ss.get.ranked_features(adata).query("pval_adj < 0.05")
    assert set(found["condition"]) == {"real"}
    assert found["feature"].iloc[0] == feature


def test_shuffled_donors_give_findings_only_if_cells_are_taken_for_replicates(adata):
    # Donors who differ in all their programmes.
    adata.obs["donor"] = adata.obs.groupby(["alpha", "beta", "cell_type"], observed=True).ngroup()
    rng, found = np.random.default_rng(0), {"donor": [], None: []}
    for _ in range(40):
        adata.obs["shuffled"] = rng.permutation(list("aaaabbbb"))[adata.obs["donor"]]
        for sample_key, findings in found.items():
            ss.tl.rank_features(adata, "shuffled", "a", sample_key=sample_key, explain=False)
            findings.append((ss.get.ranked_features(adata)["pval_adj"] < 0.05).any())
    assert np.mean(found[None]) > 0.9
    # 6 of the 70 splits are the planted ones themselves.
    assert np.mean(found["donor"]) <= 0.2


def test_a_ranking_is_stored_follows_its_cells_and_notices_new_labels(adata, tmp_path):
    ss.tl.rank_features(adata, "condition", "control", groupby="cell_type")
    table = ss.get.ranked_features(adata)
    adata[::-1].copy().write_h5ad(tmp_path / "cells.h5ad")
    pd.testing.assert_frame_equal(ss.get.ranked_features(ad.read_h5ad(tmp_path / "cells.h5ad")), table)
    assert ss.get.parameters(adata, "ranked_features")["groupby"] == "cell_type"
    with pytest.raises(ValueError, match=r"read it with ss\.get\.ranked_features"):
        ss.get.genes(adata, "ranked_features")
    adata.obs["condition"] = np.roll(adata.obs["condition"], 1)
    with pytest.raises(ValueError, match=r"obs\['condition'\] has changed.*rank_features again"):
        ss.get.ranked_features(adata)
    assert "has changed" in ss.get.results(adata).loc["ranked_features", "problem"]


def test_what_cannot_be_tested_is_named(adata):
    with unchanged(adata), pytest.raises(ValueError, match=r"'Control'.*'control', 'treated'"):
        ss.tl.rank_features(adata, "condition", "Control")
    adata.obs["donor"] = adata.obs["donor"].where(np.arange(adata.n_obs) >= 7)
    with pytest.warns(UserWarning, match=r"7 of the 600 cells have no value in obs\['donor'\]"):
        ss.tl.rank_features(adata, "condition", "control", sample_key="donor")
    with pytest.warns(UserWarning, match="too few replicates"):
        ss.tl.rank_features(adata, "condition", "control", sample_key="condition")
    table = ss.get.ranked_features(adata)
    assert table["pval_adj"].isna().all()
    assert table["auroc"].iloc[0] > 0.99
    adata.obs["kind"] = np.where(adata.obs["alpha"] & adata.obs["beta"], "only treated", "both")
    with pytest.warns(UserWarning, match="'only treated'"):
        ss.tl.rank_features(adata, "condition", "control", groupby="kind")
    assert set(ss.get.ranked_features(adata)["group"]) == {"both"}


def test_groups_that_do_not_differ_get_no_features_and_no_genes(adata, tmp_path):
    rng, n_found = np.random.default_rng(0), 0
    for _ in range(25):
        adata.obs["shuffled"] = rng.permutation(adata.obs["condition"])
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            ss.tl.steer_towards(adata, "shuffled", "control", "treated")
        facts = ss.get.summary(adata)
        n_found += bool(facts["features"])
        if not facts["features"]:
            empty = adata.copy()
            assert [str(warning.message) for warning in said] == [facts["note"]]
            assert facts["pval"] > 0.05
    assert n_found <= 3
    empty.write_zarr(tmp_path / "cells.zarr")
    empty = ad.read_zarr(tmp_path / "cells.zarr")
    ss.tl.rank_genes(empty, groupby="cell_type")
    ss.tl.test_specificity(empty)
    assert not ss.get.genes(empty)["significant"].any()
    assert ss.get.terms(empty).empty
    assert "do not differ" in ss.get.summary(empty)["note"]
    np.testing.assert_array_equal(empty.layers["steered"], empty.layers["steered_baseline"])
    assert (ss.get.counts(empty).X != empty.X).nnz == 0


def test_a_real_contrast_takes_only_the_features_that_it_needs(adata, feature):
    adata.obs["donor"] = [f"donor {cell % 7}" for cell in range(adata.n_obs)]
    ss.tl.steer_towards(adata, "condition", "control", "treated", sample_key="donor", out=None)
    facts = ss.get.summary(adata)
    low, high = facts["gap_closed_interval"]
    assert facts["pval"] < 1e-4
    assert facts["features"][0] == feature
    assert len(facts["features"]) < min(10, len(ss.get.features(adata)))
    assert low < facts["gap_closed"] < high <= 1
    assert facts["interval_over"] == "samples"
    assert facts["n_held_out"] == (adata.obs["donor"].isin(facts["held_out"]) & ~adata.obs["alpha"]).sum()


def test_the_held_out_cells_have_no_say_in_the_edit(adata):
    ss.tl.steer_towards(adata, "condition", "control", "treated", sample_key="donor", out=None, n_controls=0)
    facts = ss.get.summary(adata)
    # Held-out cells that join no group, so only the score can change.
    dropped = adata.obs["donor"].isin(facts["held_out"]) & adata.obs["beta"]
    adata.obs["condition"] = adata.obs["condition"].mask(dropped)
    ss.tl.steer_towards(adata, "condition", "control", "treated", sample_key="donor", out=None, n_controls=0)
    again = ss.get.summary(adata)
    assert (again["features"], again["alphas"]) == (facts["features"], facts["alphas"])
    assert again["gap_closed"] != facts["gap_closed"]


@pytest.mark.parametrize(("sample_key", "n_held_out"), [("batch", 1), ("condition", 0)])
def test_too_few_samples_are_said_to_be_and_still_steered(adata, feature, sample_key, n_held_out):
    with pytest.warns(UserWarning, match="too few samples to test"):
        ss.tl.steer_towards(adata, "condition", "control", "treated", sample_key=sample_key, out=None, n_controls=0)
    facts = ss.get.summary(adata)
    assert np.isnan(facts["pval"])
    assert (facts["features"][0], len(facts["held_out"]), facts["interval_over"]) == (feature, n_held_out, "cells")
    assert facts["gap_closed"] > 0.7


def test_a_verdict_needs_the_controls_or_says_that_it_has_none(adata, feature):
    found = {}
    for n_controls in (0, 9, 99):
        ss.tl.sweep(adata, feature, [-2, 0, 2], n_controls=n_controls)
        facts = ss.get.summary(adata, "sweep")
        found[n_controls] = facts["behaviour"], facts["controls"] == "uncontrolled"
    # Nine controls cannot give a p-value below 0.1.
    assert found == {0: ("activator", True), 9: ("unspecific", False), 99: ("activator", False)}


def test_few_cells_are_untested_and_a_grouped_p_value_is_of_all_the_cells(adata, feature):
    firing = np.flatnonzero(ss.get.activations(adata, [feature])[feature])
    groups = np.full(adata.n_obs, "silent", object)
    groups[firing], groups[firing[:3]], groups[firing[3:40]] = "many", "three", "some"
    adata.obs["group"] = groups
    ss.tl.sweep(adata, feature, [-2, 0, 2], groupby="group")
    facts = ss.get.summary(adata, "sweep")
    expected = {"many": "activator", "silent": "untested", "some": "activator", "three": "untested"}
    assert facts["groups"]["behaviour"].to_dict() == expected
    assert ss.get.genes(adata, "sweep").query("group == 'three' and alpha == 2")["effect"].max() > 0.1

    ss.tl.sweep(adata, feature, [-2, 0, 2], groupby="group", term="bystander 3")
    facts, controls = ss.get.summary(adata, "sweep"), ss.get.controls(adata, "sweep", term="bystander 3")
    weighted = controls["effect"] * controls["group"].map(facts["groups"]["n_reached"])
    pooled = weighted.groupby(controls.groupby("group").cumcount()).sum().abs()
    assert facts["pval_control"] == pytest.approx((pooled >= pooled[0]).mean())


def test_two_donors_cannot_show_that_a_feature_is_inert(adata, feature):
    ss.tl.sweep(adata, feature, [-2, 0, 2], sample_key="batch", n_controls=0)
    assert ss.get.summary(adata, "sweep")["behaviour"] == "untested"
