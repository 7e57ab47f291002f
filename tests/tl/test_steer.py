"""The main job through the public verbs, on planted programmes."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from checks import effects, unchanged
from planted import GENE_SETS, PROGRAMMES, planted_cells
from scipy import stats
from toy import ALPHA, BETA, DEAD, PAIR, ToyModel, toy_fit

import scsteer as ss

pytestmark = pytest.mark.filterwarnings("ignore:At this alpha", "ignore:The autoencoder explains only")


@pytest.fixture
def toy(tmp_path):
    model = ToyModel()
    return toy_fit(planted_cells(), tmp_path, model, gene_sets=GENE_SETS), model


def reached_values(adata, cells=True):
    rows = (adata.obs["steered_edit"] > 0) & cells
    return [adata[rows].to_df(layer).astype(float) for layer in ("steered_baseline", "steered")]


def test_a_planted_programme_is_found_and_steered_both_ways(adata, feature):
    assert set(ss.get.features(adata).loc[feature, "genes"].split(",")[:20]) == set(PROGRAMMES["alpha programme"])
    assert np.corrcoef(adata.obsm["X_sae"][:, feature].toarray()[:, 0], adata.obs["alpha"])[0, 1] > 0.8
    assert ss.get.features(adata, gene="gene3").iloc[0]["term"] == "alpha programme"
    for alpha, direction, ends in [(2, "up", np.s_[:20]), (-2, "down", np.s_[-20:])]:
        ss.tl.steer_feature(adata, feature, alpha)
        assert set(ss.get.genes(adata)["gene"][ends]) == set(PROGRAMMES["alpha programme"])
        best = ss.get.terms(adata).query(f"direction == {direction!r}").iloc[0]
        assert (best["term"], best["overlap"], best["size"]) == ("alpha programme", 20, 20)
        assert best["pval_adj"] < 1e-6


def test_alpha_one_changes_nothing_bit_for_bit(adata, feature):
    ss.tl.steer_feature(adata, feature, 1)
    assert adata.layers["steered"].dtype == np.float32
    assert adata.layers["steered"].tobytes() == adata.layers["steered_baseline"].tobytes()
    assert not adata.obs["steered_edit"].any()
    assert not ss.get.genes(adata)[["effect", "significant"]].any(axis=None)
    assert ss.get.terms(adata).empty


@pytest.mark.parametrize(("mode", "alpha"), [("scale", 3), ("add", -1), ("set", 2)])
def test_layers_equal_the_formula(toy, mode, alpha):
    adata, model = toy
    ss.tl.steer_feature(
        adata, [ALPHA, BETA], [alpha, 0.5], mode=mode, mask=adata.obs["cell_type"] == "plain", model=model
    )
    hidden = np.log1p(adata.X.toarray()) @ model.pool.numpy().T
    z = np.maximum(hidden[:, :2] - 1.3, 0)
    alphas, typical = np.array([alpha, 0.5]), z.sum(0) / (z > 0).sum(0)
    new = {"scale": alphas * z, "add": z + alphas * typical, "set": alphas * typical + 0 * z}[mode]
    shift = (new - z) * (adata.obs["cell_type"] == "plain").to_numpy()[:, None]
    baseline = hidden @ model.head.numpy() + 2
    np.testing.assert_allclose(adata.layers["steered_baseline"], baseline, atol=1e-5)
    np.testing.assert_allclose(adata.layers["steered"], baseline + shift @ model.head.numpy()[:2], atol=1e-5)
    np.testing.assert_allclose(
        adata.obs["steered_edit"], np.linalg.norm(shift, axis=1) / np.linalg.norm(hidden, axis=1), atol=1e-5
    )
    np.testing.assert_array_equal(*(adata.layers[name][~shift.any(1)] for name in ("steered", "steered_baseline")))


def test_the_paired_test_equals_scipys_on_the_layers(adata, feature):
    ss.tl.steer_feature(adata, feature, 2, min_effect=0.05)
    before, after = reached_values(adata)
    table, expected = ss.get.genes(adata).set_index("gene").loc[before.columns], stats.ttest_rel(after, before)
    np.testing.assert_allclose(table["effect"], (after - before).mean(), atol=1e-7)
    np.testing.assert_allclose(table["score"], expected.statistic, rtol=1e-4)
    np.testing.assert_allclose(table["pval_adj"], np.minimum(expected.pvalue * 300, 1), rtol=1e-2)
    assert table["significant"].equals((table["pval_adj"] < 0.05) & (table["effect"].abs() >= 0.05))
    assert ss.get.genes(adata)["effect"].is_monotonic_decreasing


def test_samples_are_tested_by_their_means(adata, feature):
    ss.tl.steer_feature(adata, feature, 2, sample_key="donor")
    before, after = reached_values(adata)
    means = (after - before).groupby(adata.obs["donor"], observed=True).mean()
    table = ss.get.genes(adata).set_index("gene").loc[before.columns]
    np.testing.assert_allclose(table["pval"], stats.ttest_1samp(means, 0).pvalue, rtol=1e-3)
    np.testing.assert_allclose(table["sample_agreement"], (np.sign(means) == np.sign(table["effect"])).mean())


@pytest.mark.parametrize("out", ["memory", None])
@pytest.mark.parametrize("method", ["wilcoxon", "t-test"])
def test_unpaired_tests_equal_scipys(adata, feature, method, out):
    ss.tl.steer_feature(adata, feature, 2)
    before, after = reached_values(adata)
    ss.tl.steer_feature(adata, feature, 2, out=out)
    ss.tl.rank_genes(adata, method=method)
    expected = (
        stats.ranksums(after, before) if method == "wilcoxon" else stats.ttest_ind(after, before, equal_var=False)
    )
    np.testing.assert_allclose(
        ss.get.genes(adata).set_index("gene").loc[before.columns, "score"], expected.statistic, atol=0.01
    )
    assert adata.uns["steered"]["params"]["method"] == method


def test_deseq2_finds_the_fold_change_and_drops_a_sample_that_was_not_reached(toy):
    adata, model = toy
    ss.tl.steer_feature(
        adata,
        ALPHA,
        4,
        model=model,
        mask=(adata.obs["donor"] != "donor 0") | (adata.obsm["X_sae"][:, ALPHA].toarray()[:, 0] == 0),
    )
    with pytest.warns(UserWarning, match="donor 0.*dropped"):
        ss.tl.rank_genes(adata, method="deseq2", sample_key="donor", model=model)
    table = ss.get.genes(adata).set_index("gene")
    assert set(table.query("significant").index) == set(PROGRAMMES["alpha programme"])
    before, after = (np.expm1(values).sum() for values in reached_values(adata))
    np.testing.assert_allclose(table["logfoldchange"], np.log2(after / before)[table.index], atol=0.05)


def test_groups_get_their_own_tables_and_an_unreached_group_gets_none(toy):
    adata, model = toy
    adata.obs["state"] = np.where(
        adata.obsm["X_sae"][:, ALPHA].toarray()[:, 0] == 0, "off/idle", adata.obs["cell_type"]
    )
    ss.tl.steer_feature(adata, ALPHA, 2, groupby="state", model=model)
    table, summary = ss.get.genes(adata), ss.get.summary(adata)
    assert set(table["group"]) == set(ss.get.terms(adata)["group"]) == {"marked", "plain"}
    assert summary["groups"].loc["off/idle", "n_reached"] == 0
    assert summary["group_similarity"] == pytest.approx(1)
    for group, genes in table.groupby("group"):
        before, after = reached_values(adata, adata.obs["state"] == group)
        np.testing.assert_allclose(genes["effect"], (after - before).mean()[genes["gene"]], atol=1e-7)
        assert summary["groups"].loc[group, "n_reached"] == len(before)


def test_regrouping_from_the_layers_equals_steering_by_group(adata, feature):
    grouped = ss.tl.steer_feature(adata, feature, 2, groupby="cell_type", n_controls=0, copy=True)
    ss.tl.steer_feature(adata, feature, 2, n_controls=0)
    ss.tl.rank_genes(adata, groupby="cell_type")
    pd.testing.assert_frame_equal(ss.get.genes(adata), ss.get.genes(grouped), atol=1e-5)
    pd.testing.assert_frame_equal(ss.get.terms(adata), ss.get.terms(grouped))


def test_without_layers_the_tables_are_the_same_and_old_layers_go(adata, feature):
    ss.tl.steer_feature(adata, feature, 2)
    expected = effects(adata)
    ss.tl.steer_feature(adata, feature, 2, out=None)
    assert "steered" not in adata.layers
    assert "steered_baseline" not in adata.layers
    pd.testing.assert_series_equal(effects(adata), expected, atol=1e-6)
    ss.tl.steer_feature(adata, feature, 1, mode="add", out=None, max_cells=50)
    assert ss.get.summary(adata)["n_reached"] == adata.obs["steered_mask"].sum() == 50


def test_steps_can_be_skipped_and_added_later(adata, feature):
    whole = ss.tl.steer_feature(adata, feature, 2, copy=True)
    ss.tl.steer_feature(adata, feature, 2, de=None, gene_sets=None)
    with pytest.raises(ValueError, match="rank_genes"):
        ss.get.genes(adata)
    ss.tl.rank_genes(adata)
    with pytest.raises(ValueError, match="enrich"):
        ss.get.terms(adata)
    ss.tl.enrich(adata, gene_sets=GENE_SETS)
    pd.testing.assert_frame_equal(ss.get.terms(adata), ss.get.terms(whole))


def test_a_new_test_never_keeps_the_old_enrichment(adata, feature):
    ss.tl.steer_feature(adata, feature, 2)
    assert len(ss.get.terms(adata))
    ss.tl.rank_genes(adata, min_effect=100)
    assert ss.get.terms(adata).empty


@pytest.mark.parametrize("method", ["ora", "ulm"])
def test_decoupler_frames_work_and_their_weights_count(adata, feature, method):
    net = pd.DataFrame(
        [(name, gene, -1.0) for name, genes in GENE_SETS.items() for gene in genes],
        columns=["source", "target", "weight"],
    )
    ss.tl.steer_feature(adata, feature, 2, gene_sets=None)
    ss.tl.enrich(adata, gene_sets=pd.concat([net, net]), method=method)
    best = ss.get.terms(adata).sort_values("pval_adj").iloc[0]
    assert (best["term"], best["direction"]) == ("alpha programme", "up" if method == "ora" else "down")


@pytest.mark.parametrize(
    ("model", "behaviour", "symmetry"),
    [
        (ToyModel(), "activator", 1),
        (ToyModel(alpha_gain=-1), "repressor", 1),
        (ToyModel(alpha_gain=0), "inert", np.nan),
        (ToyModel(response=lambda hidden: (hidden - 2).square()), "mixed", -1),
    ],
)
def test_each_verdict_on_a_planted_case(tmp_path, model, behaviour, symmetry):
    adata = toy_fit(planted_cells(), tmp_path, model, gene_sets=GENE_SETS)
    ss.tl.sweep(adata, ALPHA, model=model, mask="alpha")
    summary = ss.get.summary(adata, "sweep")
    assert (summary["term"], summary["behaviour"]) == ("alpha programme", behaviour)
    assert summary["symmetry"] == pytest.approx(symmetry, abs=1e-3, nan_ok=True)
    assert "sweep" not in adata.layers


def test_a_sweep_equals_single_steers_and_knows_its_usable_range(toy):
    adata, model = toy
    ss.tl.sweep(adata, ALPHA, [-20, -2, 0, 1, 1.2, 2, 20], term="beta programme", model=model)
    summary = ss.get.summary(adata, "sweep")
    assert summary["behaviour"] == "mixed"
    assert {1, 1.2} <= set(summary["usable_alphas"]) <= {-2, 0, 1, 1.2, 2}
    assert summary["mirrored_terms"].set_index("alpha").loc[2, "jaccard"] == 1
    with pytest.warns(UserWarning, match="outside the usable range"):
        ss.tl.steer_feature(adata, ALPHA, 20, model=model, n_controls=0)
    for table in (ss.get.genes, ss.get.terms):
        swept = (
            table(adata, "sweep").query("alpha == 20").drop(columns=["alpha", "pval_control"]).reset_index(drop=True)
        )
        pd.testing.assert_frame_equal(swept, table(adata))


def test_scanpy_reads_the_result_and_never_draws_x(adata, feature):
    ss.tl.steer_feature(adata, feature, 2, groupby="cell_type")
    ranking = sc.get.rank_genes_groups_df(adata, "plain", key="steered")
    table = ss.get.genes(adata).query("group == 'plain'")
    assert ranking["names"].tolist() == table["gene"].tolist()
    np.testing.assert_allclose(
        ranking[["scores", "logfoldchanges", "pvals_adj"]], table[["effect", "logfoldchange", "pval_adj"]], rtol=1e-6
    )
    (axes,) = sc.pl.rank_genes_groups(adata, ["plain"], key="steered", n_genes=5, show=False)
    assert [text.get_text() for text in axes.texts] == table["gene"].head().tolist()
    with pytest.raises((KeyError, ValueError), match=r"ss\.get\.stacked"):
        sc.pl.rank_genes_groups_dotplot(adata, key="steered", show=False)


@pytest.mark.parametrize("out", ["memory", None])
def test_scanpy_plots_of_the_stacked_cells_draw_the_steered_values(adata, feature, out):
    adata.raw = adata
    ss.tl.steer_feature(adata, feature, 2)
    before, after = reached_values(adata)
    ss.tl.steer_feature(adata, feature, 2, out=out)
    both, top = ss.get.stacked(adata), ss.get.genes(adata)["gene"].head(3).tolist()
    options = dict(key="steered", groups=["steered"], n_genes=3, show=False)
    means = [before[top].mean(), after[top].mean()]
    np.testing.assert_allclose(
        sc.pl.rank_genes_groups_dotplot(both, return_fig=True, dendrogram=False, **options).dot_color_df,
        means,
        rtol=1e-5,
    )
    np.testing.assert_allclose(
        sc.pl.rank_genes_groups_matrixplot(both, return_fig=True, dendrogram=False, **options).values_df,
        means,
        rtol=1e-5,
    )
    heatmap = sc.pl.rank_genes_groups_heatmap(both, dendrogram=False, **options)["heatmap_ax"].images[0].get_array()
    np.testing.assert_allclose(np.sort(heatmap, axis=0), np.sort(pd.concat([before, after])[top], axis=0), rtol=1e-5)
    violin = sc.pl.violin(both, top[0], groupby="steering", show=False)
    dots = [points.get_offsets()[:, 1] for points in violin.collections if len(points.get_offsets()) == len(before)]
    np.testing.assert_allclose(np.sort(dots), np.sort([before[top[0]], after[top[0]]]), rtol=1e-5)
    assert sc.pl.rank_genes_groups_violin(both, **options)
    changes = sc.pl.rank_genes_groups_dotplot(
        both, values_to_plot="logfoldchanges", return_fig=True, dendrogram=False, **options
    )
    np.testing.assert_allclose(
        changes.dot_color_df.loc["steered"], ss.get.genes(adata)["logfoldchange"].head(3), rtol=1e-5
    )


def test_stacked_groups_are_plotted_beside_their_baselines(adata, feature):
    ss.tl.steer_feature(adata, feature, 2, groupby="cell_type")
    both = ss.get.stacked(adata, genes=["gene1", "gene200"])
    drawn = sc.pl.rank_genes_groups_matrixplot(
        both, key="steered", var_names=["gene1"], dendrogram=False, return_fig=True
    ).values_df
    before, after = reached_values(adata, adata.obs["cell_type"] == "plain")
    np.testing.assert_allclose(
        drawn.loc[["plain (baseline)", "plain"], "gene1"], [before["gene1"].mean(), after["gene1"].mean()], rtol=1e-5
    )


def test_a_feature_of_two_programmes_is_polysemantic_and_a_pure_one_is_not(toy):
    table = ss.get.features(toy[0], groupby="condition")
    assert set(table.loc[PAIR, "programmes"].split("; ")) == {"first half of the pair", "second half of the pair"}
    assert table["polysemantic"].tolist() == [False, False, True, False, False]
    assert table.loc[ALPHA, "groups"] == "treated"


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((99, 2), {}, "no feature 99.*0 to 4"),
        ((-1, 2), {}, "no feature -1"),
        ((DEAD, 2), {}, r"dead.*\[1, 2, 3\]"),
        (("3", 2), {}, "whole number, not the text '3'"),
        (([0, 0], 2), {}, "each once"),
        ((0, float("nan")), {}, "alpha.*nan"),
        ((0, float("inf")), {}, "alpha.*inf"),
        ((0, [1, 2]), {}, "sweep"),
        ((0,), {}, "Give alpha"),
        ((0, 2), {"mode": "boost"}, "'boost'.*'scale'"),
        ((0, 2), {"de": "edger"}, "'edger'.*'deseq2'"),
        ((0, 2), {"de": "deseq2"}, "replicates"),
        ((0, 2), {"groupby": "celltype"}, "'celltype'.*'cell_type'"),
        ((0, 2), {"mask": "cell_type"}, "True or False"),
        ((0, 2), {"mask": np.ones(3, bool)}, "600 cells"),
        ((0, 2), {"mask": np.zeros(600, bool)}, "no cell"),
        ((0, 2), {"mask": "silent"}, 'silent.*mode="add"'),
        ((0, 2), {"groupby": "if silent"}, "has a label"),
        ((0, 2), {"at_genes": ["gene1"]}, "one token"),
        ((0, 2), {"key_added": "CD4/CD8"}, "slash"),
        ((0, 2), {"key_added": "mine"}, r"overwrite layers\['mine'\]"),
        ((0, 2), {"key_added": "scsteer"}, "cannot be stored"),
        ((0, 2), {"out": "steered.h5ad"}, r"\.zarr"),
        ((0, 2), {"device": "cuda:99"}, "no device"),
        ((0, 2), {"model": None}, "pass it as model="),
        ((0, 2), {"model": ToyModel(alpha_gain=2)}, "other weights"),
    ],
)
def test_bad_arguments_are_named_and_change_nothing(toy, arguments, options, message):
    adata, model = toy
    adata.layers["mine"] = adata.X.copy()
    adata.obs["silent"] = adata.obsm["X_sae"][:, ALPHA].toarray()[:, 0] == 0
    adata.obs["if silent"] = pd.Categorical.from_codes(adata.obs["silent"] - 1, ["silent"])
    with unchanged(adata), pytest.raises((ValueError, TypeError), match=message):
        ss.tl.steer_feature(adata, *arguments, **{"model": model} | options)


def test_a_series_of_alphas_goes_by_its_index_and_a_sweep_takes_no_dict(toy):
    adata, model = toy
    ss.tl.steer_feature(adata, [PAIR, ALPHA], pd.Series({ALPHA: -1.0, PAIR: 2.0}), model=model)
    assert ss.get.summary(adata)["alphas"] == [2, -1]
    with pytest.raises(TypeError, match="not the dict"):
        ss.tl.sweep(adata, {PAIR: 2}, model=model)


def test_an_enrichment_that_cannot_run_keeps_the_old_terms(adata, feature):
    ss.tl.steer_feature(adata, feature, 2)
    with unchanged(adata), pytest.warns(UserWarning, match="skipped"), pytest.raises(ValueError, match="No gene set"):
        ss.tl.enrich(adata, gene_sets="GO_BP")
    with unchanged(adata), pytest.raises(ValueError, match='use "ulm"'):
        ss.tl.enrich(adata, gene_sets=dict.fromkeys("ab", GENE_SETS["alpha programme"]), method="mlm")


def test_an_unknown_term_or_a_missing_step_is_named(adata):
    with pytest.raises(ValueError, match=r"'alfa programme'.*'alpha programme'"):
        ss.get.features(adata, term="alfa programme")
    with pytest.raises(ValueError, match="steer_feature first"):
        ss.get.genes(adata)
    with pytest.raises(ValueError, match="learn_features"):
        ss.tl.steer_feature(planted_cells(), 0, 2)
