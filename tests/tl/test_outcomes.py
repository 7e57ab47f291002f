"""What the cells look like after an edit, what they become, and naming the feature to edit."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from checks import unchanged
from planted import GENE_SETS, PROGRAMMES, planted_cells
from scipy import sparse
from toy import ALPHA, ToyModel, toy_fit

import scsteer as ss

pytestmark = pytest.mark.filterwarnings("ignore:At this alpha")


def test_an_edit_that_changes_nothing_gives_the_counts_back(adata, feature):
    ss.tl.steer_feature(adata, feature, 1, out=None)
    with unchanged(adata):
        counts = ss.get.counts(adata)
    assert sparse.issparse(counts.X)
    assert (counts.X != adata.X).nnz == 0
    pd.testing.assert_frame_equal(counts.obs, planted_cells().obs)
    assert counts.var_names.equals(adata.var_names)


@pytest.mark.parametrize("depth", [1, 100])
def test_the_expected_change_is_the_predicted_one(tmp_path, depth):
    """Deep cells and shallow ones draw their gains in different ways."""
    adata, model = planted_cells(60), ToyModel(alpha_gain=3.0)
    adata.X *= depth
    toy_fit(adata, tmp_path, model, gene_sets=None)
    ss.tl.steer_feature(adata, ALPHA, 0.5, mode="add", mask="beta", model=model, de=None)
    x, edited = adata.X.toarray(), adata.obs["beta"].to_numpy()
    p, p_new = (np.expm1(adata.layers[name]) for name in ("steered_baseline", "steered"))
    p, p_new = p / p.sum(1, keepdims=True), p_new / p_new.sum(1, keepdims=True)
    gain, kept = x.sum(1, keepdims=True) * np.maximum(p_new - p, 0), np.minimum(p_new / p, 1)

    draws = np.array([ss.get.counts(adata, rng=seed).X.toarray() for seed in range(30)])
    assert (draws[:, ~edited] == x[~edited]).all()
    assert (draws == np.rint(draws)).all()
    assert (draws >= 0).all()
    z = (draws.mean(0) - x * kept - gain).sum(0) / np.sqrt((x * kept * (1 - kept) + gain).sum(0) / 30)
    assert 0.8 < z.std() < 1.2
    assert abs(z.mean()) < 0.25


def test_removing_a_programme_takes_it_from_the_counts_with_or_without_layers(adata, feature):
    ss.tl.steer_feature(adata, feature, 0)
    counts = ss.get.counts(adata)
    genes, treated = PROGRAMMES["alpha programme"], adata.obs["alpha"].to_numpy()
    before, after = (cells[treated, genes].X.mean() - cells[~treated, genes].X.mean() for cells in (adata, counts))
    assert abs(after) < 0.2 * before
    ss.tl.steer_feature(adata, feature, 0, out=None)
    assert (ss.get.counts(adata, batch_size=7).X != counts.X).nnz < 1e-3 * counts.X.nnz
    assert (ss.get.counts(adata, rng=1).X != counts.X).nnz > 1e-2 * counts.X.nnz


def test_counts_come_back_beside_antibodies_and_from_under_logs(planted_fit, feature):
    genes = planted_cells()
    proteins = ad.AnnData(sparse.csr_matrix(np.full((genes.n_obs, 2), 7, np.float32)), var={"var_names": ["a", "b"]})
    proteins.obs_names = genes.obs_names
    both = ad.concat([proteins, genes], axis=1, label="feature_types", keys=["Antibody Capture", "Gene Expression"])
    logs = genes.copy()
    sc.pp.normalize_total(logs)
    sc.pp.log1p(logs)
    found = []
    for cells in (genes, both, logs):
        ss.tl.load_features(cells, planted_fit, gene_sets=None)
        ss.tl.steer_feature(cells, feature, 0, out=None, de=None)
        found.append(ss.get.counts(cells).to_df())
    assert found[1].columns.equals(both.var_names)
    assert (found[1][["a", "b"]] == 7).all(axis=None)
    for other in found[1:]:
        np.testing.assert_array_equal(other[genes.var_names], found[0])


def test_counts_are_refused_for_scores_sweeps_and_changed_cells(adata, feature, tmp_path):
    model = ToyModel()
    model.output = "score"
    scored = toy_fit(planted_cells(50), tmp_path, model, gene_sets=None)
    ss.tl.steer_feature(scored, ALPHA, 2, model=model)
    with pytest.raises(ValueError, match="model of expression"):
        ss.get.counts(scored)
    ss.tl.sweep(adata, feature, [0, 2], n_controls=0)
    with pytest.raises(ValueError, match="is a sweep"):
        ss.get.counts(adata, "sweep")
    ss.tl.steer_feature(adata, feature, 0, n_controls=0)
    adata.X.data[5000] += 1
    with pytest.raises(ValueError, match="counts have changed"):
        ss.get.counts(adata)


def test_cells_become_treated_the_more_of_the_programme_they_are_given(adata, feature):
    controls = ~adata.obs["alpha"]
    ss.tl.sweep(adata, feature, [0, 0.5, 1], mode="add", mask=controls, n_controls=0)
    table = ss.get.transitions(adata, "condition", "sweep")
    assert set(table["source"]) == {"control"}
    np.testing.assert_allclose(table.groupby("alpha")[["before", "after"]].sum(), 1)
    treated = table[table["label"] == "treated"]
    assert treated["before"].max() < 0.02
    assert treated["after"].is_monotonic_increasing
    assert treated["after"].iloc[0] < 0.02 < 0.95 < treated["after"].iloc[-1]

    for out in ("memory", None):
        ss.tl.steer_feature(adata, feature, 1, mode="add", mask=controls, n_controls=0, out=out)
        single = ss.get.transitions(adata, "condition")
        pd.testing.assert_frame_equal(single, table.query("alpha == 1").drop(columns="alpha").reset_index(drop=True))
    kept = ss.get.transitions(adata, "cell_type").query("source == label")
    assert (kept["after"] > 0.95).all()


def test_a_cell_does_not_vote_for_itself(adata, feature):
    adata.obs["random"] = np.random.default_rng(0).choice(["a", "b"], adata.n_obs)
    ss.tl.steer_feature(adata, feature, 0.01, mode="add", n_controls=0)
    assert ss.get.transitions(adata, "random", n_neighbors=1)["before"].between(0.35, 0.65).all()


def test_a_feature_is_named_by_number_label_or_term(adata, feature):
    label = ss.get.features(adata).loc[feature, "label"]
    for name in (label, label.upper().replace(" ", ", "), "alpha programme", "Alpha Program"):
        ss.tl.steer_feature(adata, {name: 0}, n_controls=0, out=None)
        assert ss.get.summary(adata)["features"] == [feature]
        assert ss.get.activations(adata, name).columns.tolist() == [feature]
        assert set(ss.get.feature_terms(adata, name)["feature"]) == {feature}
    ss.tl.sweep(adata, "second half of the pair", [0, 2], n_controls=0)
    assert ss.get.summary(adata, "sweep")["term"] == "second half of the pair"
    with unchanged(adata):
        with pytest.raises(ValueError, match=r"'gene3' is a gene.*knock-out.*get.features\(adata, gene='gene3'\)"):
            ss.tl.steer_feature(adata, "gene3", 0)
        with pytest.raises(ValueError, match=f"No feature has the label.*{label}"):
            ss.tl.sweep(adata, f"{label} gene299")
        with pytest.raises(ValueError, match="Unknown term 'gamma'"):
            ss.tl.sweep(adata, "gamma")


def test_a_term_takes_its_best_feature_in_the_chosen_cells(adata):
    either = [*GENE_SETS["alpha programme"], *GENE_SETS["beta programme"]]
    ss.tl.annotate_features(adata, gene_sets=GENE_SETS | {"either": either})
    for own, other in (("alpha", "beta"), ("beta", "alpha")):
        chosen = adata.obs[own] & ~adata.obs[other]
        table = ss.get.features(adata, term="either", mask=chosen)
        assert set(table["label"].iloc[0].split()) <= set(PROGRAMMES[f"{own} programme"])
        assert table["n_cells"].iloc[0] == np.count_nonzero(ss.get.activations(adata)[table.index[0]][chosen])
        ss.tl.steer_feature(adata, "either", 0, mask=chosen, n_controls=0, out=None)
        assert ss.get.summary(adata)["features"] == [table.index[0]]
        assert ss.get.summary(adata)["n_reached"] > 0.9 * chosen.sum()
    # Adding needs no activation to begin with.
    ss.tl.steer_feature(adata, "alpha programme", 1, mode="add", mask=~adata.obs["alpha"], n_controls=0, out=None)
    assert set(ss.get.summary(adata)["labels"][0].split()) <= set(PROGRAMMES["alpha programme"])
    matched = ss.get.features(adata, term="programme").drop_duplicates("matched_term").head(2)
    assert all(
        set(label.split()) <= set(PROGRAMMES[term]) for label, term in matched[["label", "matched_term"]].to_numpy()
    )
