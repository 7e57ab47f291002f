"""The screen, the controls, steering towards a group and the comparisons."""

import anndata as ad
import numpy as np
import pytest
import scanpy as sc
from checks import unchanged
from planted import GENE_SETS, PROGRAMMES, planted_cells
from shared_files import shared

import scsteer as ss

pytestmark = pytest.mark.filterwarnings("ignore:At this alpha")


def test_the_studys_two_experiments_on_pbmc3k():
    adata = ad.read_h5ad(shared("data/pbmc3k.h5ad"))
    ss.tl.learn_features(adata)
    assert adata.uns["scsteer"]["fit"]["n_dead"] <= 2
    b_cell = ["B cell receptor signaling pathway", "B cell activation", "regulation of B cell proliferation"]
    for terms, limit in [(b_cell, 0.01), (["defense response to virus"], 1e-6)]:
        ss.tl.sweep(adata, ss.get.features(adata, term=terms[0]).index[0], term=terms[0])
        table = ss.get.terms(adata, "sweep").set_index(["alpha", "direction", "term"])["pval_adj"]
        assert all(table[(*side, term)] < limit for side in [(2, "up"), (-2, "down")] for term in terms)
        assert ss.get.summary(adata, "sweep")["behaviour"] == "activator"
    raised = ss.get.genes(adata, "sweep").query("alpha == 2 and significant and effect > 0")
    assert {"RSAD2", "IFIT1", "IFIT2", "IFIT3"} <= set(raised["gene"])


def test_the_screen_is_the_slope_of_real_steering(adata):
    ss.tl.screen_features(adata, term="alpha programme", mask="alpha")
    screened = ss.get.features(adata, key="screen")
    assert screened["term"].iloc[0] == "alpha programme"
    for feature in screened.index[[0, 1, -1]]:
        ss.tl.steer_feature(adata, feature, 1.01, mask="alpha", de=None)
        cells = adata[adata.obs["alpha"], PROGRAMMES["alpha programme"]]
        slope = (cells.layers["steered"] - cells.layers["steered_baseline"]).mean() / 0.01
        assert screened.loc[feature, "effect"] == pytest.approx(slope, rel=0.03, abs=1e-4)


def test_a_planted_programme_beats_its_controls_and_the_pvalues_follow_from_them(adata, feature):
    ss.tl.steer_feature(adata, feature, 0, n_controls=0)
    assert ss.get.summary(adata)["controls"] == "uncontrolled"
    assert "pval_control" not in ss.get.genes(adata)
    ss.tl.test_specificity(adata, n_controls=199, max_cells=1000)
    genes, terms = (
        ss.get.genes(adata).set_index("gene"),
        ss.get.terms(adata).query("direction == 'down'").set_index("term"),
    )
    assert terms.loc["alpha programme", "pval_control"] <= 0.05
    for what, row in [
        ({"gene": "gene150"}, genes.loc["gene150"]),
        ({"term": "alpha programme"}, terms.loc["alpha programme"]),
    ]:
        real, *null = ss.get.controls(adata, **what)["effect"]
        assert row["pval_control"] == (1 + (np.abs(null) >= abs(real)).sum()) / 200
    assert ss.get.controls(adata, gene="gene150")["effect"].iloc[0] == pytest.approx(
        genes.loc["gene150", "effect"], abs=1e-6
    )


def test_controls_are_calibrated_for_edits_that_are_themselves_random(adata, feature):
    fit, rng, shares = adata.uns["scsteer"], np.random.default_rng(0), []
    for seed in range(40):
        direction = rng.multivariate_normal(
            np.zeros(len(fit["reference"]["covariance"])), fit["reference"]["covariance"], check_valid="ignore"
        )
        fit["sae"]["decoder"][feature] = direction / np.linalg.norm(direction)
        ss.tl.steer_feature(
            adata, feature, 1, mode="add", out=None, max_cells=8, n_controls=39, gene_sets=None, rng=seed
        )
        shares.append((ss.get.genes(adata)["pval_control"] <= 0.05).mean())
    assert 0.015 < np.mean(shares) < 0.1


def test_a_sweep_is_controlled_at_one_alpha_and_then_at_all(adata, feature):
    ss.tl.sweep(adata, feature, [0, 1, 2, 3])
    assert set(ss.get.genes(adata, "sweep").dropna()["alpha"]) == {2}
    at_two = ss.get.terms(adata, "sweep").query("alpha == 2 and term == 'alpha programme'")["pval_control"].iloc[0]
    assert ss.get.summary(adata, "sweep")["pval_control"] == at_two
    ss.tl.test_specificity(adata, "sweep", n_controls=9)
    assert set(ss.get.genes(adata, "sweep").dropna()["alpha"]) == {0, 2, 3}


@pytest.mark.parametrize("options", [{}, {"objective": "latent"}, {"sample_key": "donor"}])
def test_steering_towards_a_planted_state_carries_over_to_other_cells(adata, options):
    ss.tl.steer_towards(adata, "condition", "control", "treated", max_features=4, **options)
    found = ss.get.summary(adata)
    assert len(found["features"]) <= 4
    assert found["fraction_closer"] > 0.95
    assert min(found["gap_closed"], found["gap_closed_mean_difference"]) > 0.7
    assert set(ss.get.genes(adata)["gene"].head(20)) == set(PROGRAMMES["alpha programme"])
    assert (adata.obs["steered_edit"] > 0).equals(~adata.obs["alpha"])

    other = planted_cells(seed=1)
    ss.tl.load_features(other, adata, gene_sets=None)
    ss.tl.steer_feature(other, found["features"], found["alphas"], mode=found["mode"], mask=~other.obs["alpha"])
    source, goal = other[~other.obs["alpha"]].layers, other[other.obs["alpha"]].layers["steered_baseline"].mean(0)
    left, gap = (np.linalg.norm(source[layer].mean(0) - goal) for layer in ("steered", "steered_baseline"))
    assert 1 - left / gap > 0.75


def test_scaling_towards_uses_only_features_that_fire_in_the_source(adata):
    ss.tl.steer_towards(adata, "condition", "treated", ["control"], mode="scale")
    found = ss.get.summary(adata)
    assert found["gap_closed"] > 0.5
    assert adata[adata.obs["alpha"]].obsm["X_sae"][:, found["features"]].sum(0).all()


@pytest.mark.parametrize(
    ("groups", "options", "message"),
    [
        (("contrl", "treated"), {}, "'contrl'.*'control'"),
        (("control", ["treated", "control"]), {}, "must differ"),
        (("rare", "treated"), {}, "3 cells, too few"),
    ],
)
def test_bad_groups_are_refused(adata, groups, options, message):
    adata.obs["condition"] = ["rare"] * 3 + adata.obs["condition"].tolist()[3:]
    with unchanged(adata), pytest.raises(ValueError, match=message):
        ss.tl.steer_towards(adata, "condition", *groups, **options)


@pytest.mark.parametrize("out", ["memory", None])
def test_predictions_stand_beside_the_measured_contrast(adata, feature, out):
    ss.tl.steer_feature(adata, feature, 1, mode="add", mask=~adata.obs["alpha"], out=out)
    ss.tl.compare_observed(adata, "condition", "control", groupby="cell_type", sample_key="donor" if out else None)
    table = ss.get.observed(adata).query("group == 'plain'").set_index("gene")
    cells = adata[adata.obs["cell_type"] == "plain"].copy()
    sc.pp.normalize_total(cells, target_sum=1e4)
    means = np.log1p(cells.to_df()).groupby(cells.obs["condition"], observed=True).mean()
    np.testing.assert_allclose(table["observed"], (means.loc["treated"] - means.loc["control"])[table.index], atol=1e-5)
    assert ss.get.summary(adata)["observed_correlation"]["plain"] == pytest.approx(
        table["predicted"].corr(table["observed"])
    )
    assert table["predicted"].corr(table["observed"]) > 0.8
    assert table["predicted_at_depth"].corr(table["observed"]) > 0.8
    activity = ss.get.observed(adata, table="activity").groupby("condition")["activation"].mean()
    assert activity["treated"] > 5 * activity["control"]
    if out:
        assert set(table.query("pval_adj < 0.01 and logfoldchange > 1").index) == set(PROGRAMMES["alpha programme"])


def test_features_are_matched_between_fits(planted_fit, feature):
    itself = ss.tl.compare_features(planted_fit, planted_fit[::-1])
    assert (itself["match"] == itself.index).all()
    np.testing.assert_allclose(itself["correlation"], 1)
    other = planted_cells(seed=1)
    ss.tl.learn_features(other, gene_sets=GENE_SETS, rng=1)
    across = ss.tl.compare_features(planted_fit, other)
    assert "correlation" not in across
    assert across.loc[feature, "match_term"] == "alpha programme"


def test_a_feature_that_follows_depth_is_flagged_as_technical(tmp_path):
    from toy import BETA, ToyModel, toy_fit

    adata = planted_cells()
    adata.X = adata.X.multiply(np.where(adata.obs["beta"], 4, 1)[:, None]).tocsr().astype(np.float32)
    table = ss.get.features(toy_fit(adata, tmp_path, ToyModel(), gene_sets=None))
    assert table.loc[BETA, ["technical", "follows"]].tolist() == [True, "depth"]
