"""What each figure draws, against the tables and the planted answers."""

import numpy as np
import pytest
from matplotlib.colors import to_hex
from planted import PROGRAMMES

import scsteer as ss
from scsteer.pl._canvas import DOWN, UP

ALPHA_GENES = set(PROGRAMMES["alpha programme"])


def tick_names(ax):
    return [label.get_text().replace("\n", " ") for label in ax.get_yticklabels()]


def lengths(ax):
    return [bar.get_width() for bar in ax.containers[0]]


def points(collection):
    return np.asarray(collection.get_offsets())


def named(ax):
    return {text.get_text(): text.xy for text in ax.texts if text.get_text()}


def test_the_card_shows_the_features_genes_terms_groups_and_cells(steered, feature):
    genes, terms, groups, cells = ss.pl.feature(steered, feature, groupby="condition", n_genes=10, show=False)
    listed = [text.get_text() for text in genes.texts]
    assert listed == ss.get.features(steered).loc[feature, "genes"].split(",")[:10]
    assert set(listed) <= ALPHA_GENES

    assert tick_names(terms)[0] == "alpha programme"
    assert lengths(terms)[0] == pytest.approx(-np.log10(ss.get.features(steered).loc[feature, "pval_adj"]))

    values = steered.obsm["X_sae"][:, feature].toarray().ravel()
    treated = steered.obs["alpha"].to_numpy()
    assert tick_names(groups) == ["treated", "control"]
    assert lengths(groups) == pytest.approx([values[treated].mean(), values[~treated].mean()], rel=1e-5)
    assert groups.texts[0].get_text() == f"{(values[treated] > 0).mean():.0%}"

    dots = cells.collections[0]
    drawn, expected = np.c_[points(dots), dots.get_array()], np.c_[steered.obsm["X_umap"], values]
    np.testing.assert_allclose(drawn[np.argsort(drawn[:, 0])], expected[np.argsort(expected[:, 0])], rtol=1e-6)


def test_the_card_does_without_an_embedding_and_terms(adata, feature):
    ss.tl.annotate_features(adata, gene_sets=None)
    _, terms = ss.pl.feature(adata, feature, show=False)
    assert terms.texts[0].get_text() == "No term is enriched."


def test_the_graph_has_a_components_features_and_edges(steered):
    features, edges = ss.get.features(steered), ss.get.feature_graph(steered)
    members = features.index[features["component"] == 0]
    ax = ss.pl.feature_graph(steered, component=0, show=False)
    at = {text.get_position(): int(text.get_text()) for text in ax.texts if text.get_text().isdigit()}
    assert set(features.loc[members, "label"]) <= {text.get_text() for text in ax.texts}
    assert sorted(at.values()) == members.tolist()
    drawn = {frozenset(at[tuple(end)] for end in line) for line in ax.collections[0].get_segments()}
    own = edges[edges["source"].isin(members)]
    assert drawn == set(map(frozenset, own[["source", "target"]].to_numpy()))
    assert features.loc[at[tuple(points(ax.collections[-1])[0])], "representative"]

    genes = features["genes"].str.split(",").map(set)
    for source, target, weight in own.itertuples(index=False):
        a, b = genes[source], genes[target]
        assert weight == pytest.approx(len(a & b) / np.sqrt(len(a) * len(b)))
    assert np.size(ss.pl.feature_graph(steered, show=False)) == min(12, features["component"].max() + 1)


def test_the_graph_says_when_it_has_no_component(adata):
    adata.uns["scsteer"]["features"]["component"] = -1
    assert "No three features" in ss.pl.feature_graph(adata, show=False).texts[0].get_text()


@pytest.mark.parametrize(
    ("key", "chosen"), [("steered", {}), ("grouped", {"group": "plain"}), ("sweep", {"group": "marked", "alpha": -2})]
)
def test_the_volcano_colours_the_significant_genes(steered, key, chosen):
    genes = ss.get.genes(steered, key)
    for name, value in chosen.items():
        genes = genes[genes[name] == value]
    ax = ss.pl.volcano(steered, key, **chosen, show=False)
    dots = ax.collections[0]
    np.testing.assert_allclose(points(dots), np.c_[genes["effect"], -np.log10(genes["pval_adj"].clip(lower=1e-300))])
    colours = np.array([to_hex(colour).upper() for colour in dots.get_facecolors()])
    assert ((colours == UP) == (genes["significant"] & (genes["effect"] > 0))).all()
    assert ((colours == DOWN) == (genes["significant"] & (genes["effect"] < 0))).all()
    effects = genes.set_index("gene")["effect"]
    assert all(x == effects[gene] for gene, (x, _) in named(ax).items())
    assert effects.abs().idxmax() in set(named(ax)) & ALPHA_GENES


def test_the_effect_plot_sets_apart_the_genes_that_beat_the_controls(steered):
    steered = steered.copy()
    steered.uns["steered"]["genes"]["pval_control"] = np.resize([0.01, 0.05, 0.06], steered.n_vars)
    genes = ss.get.genes(steered)
    specific = genes["significant"] & (genes["pval_control"] <= 0.05)
    ax = ss.pl.volcano(steered, kind="effect", show=False)
    for dots, rows in zip(
        ax.collections, (~genes["significant"], genes["significant"] & ~specific, specific), strict=True
    ):
        np.testing.assert_allclose(points(dots), genes.loc[rows, ["baseline", "effect"]])
    assert specific.any()


@pytest.mark.parametrize("kind", ["volcano", "effect"])
def test_an_edit_that_changes_nothing_is_drawn_as_such(steered, kind):
    ax = ss.pl.volcano(steered, "nothing", kind=kind, show=False)
    assert ax.get_title() == "0 genes up, 0 down"
    assert not named(ax)


def test_terms_are_the_distinct_ones_of_each_direction(steered):
    table = ss.get.terms(steered, distinct=True)
    for ax, direction in zip(ss.pl.terms(steered, show=False), ("up", "down"), strict=True):
        rows = table[table["direction"] == direction].head(8)
        assert tick_names(ax) == rows["term"].tolist()
        assert not len(rows) or lengths(ax) == pytest.approx(-np.log10(rows["pval_adj"]))
    assert table["term"].iloc[0] == "alpha programme"


def test_a_sweeps_terms_set_up_at_alpha_against_down_at_its_negative(steered):
    table = ss.get.terms(steered, "sweep").query("group == 'plain' and term == 'alpha programme'")
    pvals = table.set_index(["alpha", "direction"])["pval_adj"]
    up, down = ss.pl.terms(steered, "sweep", group="plain", show=False)
    assert (up.get_title(), down.get_title()) == ("Genes up at α = 2", "Genes down at α = -2")
    for ax, at in ((up, (2, "up")), (down, (-2, "down"))):
        assert tick_names(ax)[0] == "alpha programme"
        assert ax.get_yticklabels()[0].get_fontweight() == "bold"
        assert lengths(ax)[0] == pytest.approx(-np.log10(pvals[at]))
    assert ss.pl.terms(steered, "sweep", alpha=3, show=False)[1].get_title() == "Genes down at α = 3"
    assert [ax.texts[0].get_text() for ax in ss.pl.terms(steered, "sweep", alpha=1, show=False)] == [
        "No term is enriched."
    ] * 2


def test_dose_response_follows_genes_and_terms_and_shades_the_usable_alphas(steered):
    genes = ss.get.genes(steered, "sweep").query("group == 'marked'")
    effects = genes.pivot(index="alpha", columns="gene", values="effect")
    left, right = ss.pl.dose_response(steered, group="marked", show=False)
    curves = {line.get_gid(): line for line in left.lines + right.lines if line.get_gid()}
    assert len(ALPHA_GENES & set(curves)) == 5
    for gene in set(curves) & set(effects):
        np.testing.assert_allclose(curves[gene].get_xydata(), np.c_[effects.index, effects[gene]])
    np.testing.assert_allclose(
        curves["alpha programme"].get_ydata(), effects[list(ALPHA_GENES)].mean(axis=1), rtol=1e-5
    )

    usable, shade = ss.get.summary(steered, "sweep")["usable_alphas"], left.patches[0]
    edges = (shade.get_transform() - left.transData).transform(shade.get_path().vertices)[:, 0]
    assert [edges.min(), edges.max()] == pytest.approx([usable[0], usable[-1]])
    assert list(named(ss.pl.dose_response(steered, genes="gene250", show=False)[0])) == ["gene250"]


@pytest.mark.parametrize("subject", [{}, {"gene": "gene3"}])
def test_controls_show_the_null_and_the_real_effect(steered, subject):
    table = ss.get.controls(steered, "grouped", **(subject or {"term": "alpha programme"})).query("group == 'plain'")
    ax = ss.pl.controls(steered, "grouped", group="plain", **subject, show=False)
    counts, edges = np.histogram(table.loc[~table["real"], "effect"].astype(float), len(ax.patches))
    assert [bar.get_height() for bar in ax.patches] == counts.tolist()
    assert [bar.get_x() for bar in ax.patches] == pytest.approx(edges[:-1], abs=1e-6)
    assert ax.lines[0].get_xdata()[0] == table.loc[table["real"], "effect"].item()
    stored = ss.get.genes(steered, "grouped") if subject else ss.get.terms(steered, "grouped")
    name = subject.get("gene", "alpha programme")
    pval = stored.loc[(stored["group"] == "plain") & (stored["gene" if subject else "term"] == name), "pval_control"]
    assert ax.get_title() == f"{name}: control p = {pval.iloc[0]:.2g}"


def test_controls_without_terms_fall_back_on_a_gene_and_admit_the_choice(adata, feature):
    ss.tl.steer_feature(adata, feature, 2, gene_sets=None, out=None)
    ax = ss.pl.controls(adata, show=False)
    assert ax.get_title().split(":")[0] in ALPHA_GENES
    assert "flatters" in ax.figure.get_supxlabel()


def test_observed_has_a_panel_for_each_group(steered):
    genes = ss.get.observed(steered)
    for ax, (group, table) in zip(ss.pl.observed(steered, show=False), genes.groupby("group"), strict=True):
        np.testing.assert_allclose(points(ax.collections[0]), table[["observed", "predicted"]])
        assert ax.get_title() == f"{group}: r = {table['observed'].corr(table['predicted']):.2f}"
        assert set(named(ax)) <= ALPHA_GENES
    assert ss.pl.observed(steered, group="plain", show=False).get_title().startswith("plain")


def test_towards_shows_each_alpha_and_the_held_out_scores(steered):
    facts = ss.get.summary(steered, "towards")
    left, right = ss.pl.towards(steered, "towards", show=False)
    ends = [bar.get_x() + bar.get_width() for bar in left.containers[0]]
    names = [f"{feature} ({ss.get.features(steered).loc[feature, 'label']})" for feature in facts["features"]]
    drawn = dict(zip(tick_names(left), ends, strict=True))
    assert drawn == pytest.approx(dict(zip(names, facts["alphas"], strict=True)))
    scores = [facts[name] for name in ("gap_closed", "gap_closed_mean_difference", "fraction_closer")]
    assert [bar.get_height() for bar in right.containers[0]] == pytest.approx(scores)


def test_the_embedding_moves_cells_to_where_the_planted_programme_lies(steered):
    moves = ss.get.projected(steered, "towards")
    assert not steered.obs["alpha"].to_numpy()[moves["row"]].any()
    assert moves["dx"].median() > 7
    assert moves["dy"].abs().median() < 1

    ax = ss.pl.embedding(steered, "towards", show=False)
    everyone, before, after, arrows = ax.collections
    np.testing.assert_allclose(points(everyone), steered.obsm["X_umap"])
    np.testing.assert_allclose(points(before), steered.obsm["X_umap"][moves["row"]])
    np.testing.assert_allclose(points(after) - points(before), moves[["dx", "dy"]], atol=1e-9)
    assert np.median(arrows.U) > 7
    assert "rough projection" in ax.figure.get_supxlabel()


def test_a_tiny_edit_moves_no_cell_on_the_embedding(steered, feature):
    adata = ss.tl.steer_feature(steered, feature, 1.0001, de=None, n_controls=0, copy=True)
    assert (ss.get.projected(adata)[["dx", "dy"]] == 0).to_numpy().mean() > 0.95


def test_the_dot_plot_has_each_groups_activity(steered, feature):
    table = ss.get.activity(steered, "condition").query("feature == @feature")
    ax = ss.pl.activity(steered, "condition", [feature, "beta programme"], show=False)
    assert tick_names(ax)[0].startswith(f"{feature} (gene")
    assert [label.get_text() for label in ax.get_xticklabels()] == table["group"].tolist()
    dots = ax.collections[0]
    own = points(dots)[:, 1] == 0.5
    sizes = dots.get_sizes()[own][np.argsort(points(dots)[own, 0])]
    np.testing.assert_allclose(sizes, 130 * table["share"] ** 1.5, atol=1e-3)
    assert any(name.startswith(f"{feature} ") for name in tick_names(ss.pl.activity(steered, "condition", show=False)))


def test_ranked_features_show_their_auroc_and_their_share(steered, feature):
    table = ss.get.ranked_features(steered).query("group == 'plain'").head(6)
    ax = ss.pl.ranked_features(steered, group="plain", show=False)
    assert (ax.get_title(), tick_names(ax)[0].split()[0]) == ("treated in plain", str(feature))
    assert lengths(ax) == pytest.approx(table["auroc"] - 0.5)
    assert ax.texts[0].get_text() == f"{table['explained'].iloc[0]:.0%}"


def test_loadings_lead_with_the_planted_genes(steered, feature):
    ax = ss.pl.loadings(steered, "alpha programme", show=False)
    assert set(tick_names(ax)[:10]) <= ALPHA_GENES
    assert lengths(ax) == pytest.approx(ss.get.loadings(steered).loc[tick_names(ax), feature])


def test_transitions_show_the_table_before_and_after(steered):
    table = ss.get.transitions(steered, "condition", "towards")
    for ax, when in zip(
        ss.pl.transitions(steered, "condition", "towards", show=False), ("before", "after"), strict=True
    ):
        np.testing.assert_allclose(ax.images[0].get_array().filled(0).ravel(), table[when])


def test_the_embedding_colours_cells_by_a_column(steered):
    ax = ss.pl.embedding(steered, color="condition", show=False)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["control", "treated"]
    colours = ax.collections[0].get_facecolors()
    assert (colours == colours[0]).all(1).sum() in steered.obs["condition"].value_counts().tolist()
    assert "condition_colors" not in steered.uns


def test_a_verdict_is_drawn_with_its_control(steered):
    pval = ss.get.summary(steered, "sweep")["groups"].loc["plain", "pval_control"]
    note = ss.pl.dose_response(steered, group="plain", show=False)[0].figure.get_supxlabel().replace("\n", " ")
    assert f"activator (control p = {pval:.2g})" in note


def test_one_tiny_p_value_does_not_flatten_the_other_terms(kang_fit):
    adata = ss.tl.steer_feature(kang_fit, "defense response to virus", 2, out=None, n_controls=0, copy=True)
    _, down = ss.pl.terms(adata, show=False)
    down.figure.draw_without_rendering()
    ends = down.transData.transform([(length, 0) for length in lengths(down)])[:, 0] - down.bbox.x0
    assert max(lengths(down)) > 8 * min(lengths(down))
    assert ends.min() > 0.05 * ends.max()


def test_groups_that_do_not_differ_are_drawn_as_such(adata):
    with pytest.warns(UserWarning, match="do not differ"):
        ss.tl.steer_towards(adata, "batch", "one", "two")
    assert "do not differ" in ss.pl.towards(adata, show=False)[0].figure.get_supxlabel()
    assert ss.pl.volcano(adata, show=False).get_title() == "0 genes up, 0 down"
