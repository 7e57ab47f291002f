"""What holds for every figure."""

import pickle

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from planted import GENE_SETS, planted_cells

import scsteer as ss

FORMULA, SCRIPT = r"$\nosuch{$", "<script>$x^$</script>"
CALLS = {
    "feature": lambda feature: {"feature": feature, "groupby": "cell_type"},
    "feature_graph": lambda _: {"n_components": 4},
    "volcano": lambda _: {"key": "grouped"},
    "terms": lambda _: {"key": "sweep"},
    "dose_response": lambda _: {},
    "controls": lambda _: {"key": "sweep"},
    "embedding": lambda _: {"color": "cell_type"},
    "observed": lambda _: {},
    "activity": lambda _: {"groupby": "cell_type"},
    "loadings": lambda feature: {"features": [feature, "beta programme"]},
    "ranked_features": lambda _: {},
    "transitions": lambda _: {"groupby": "cell_type"},
    "towards": lambda _: {"key": "towards"},
}
every_plot = pytest.mark.parametrize("name", CALLS)


def draw(name, adata, feature, **options):
    return np.ravel(getattr(ss.pl, name)(adata, **CALLS[name](feature), show=False, **options))


def words(figure):
    return " ".join(text.get_text() for text in figure.findobj(Text)).replace("\n", " ")


def assert_nothing_clipped(figure):
    # Not the resolution that it was laid out at: hinting makes small text wider at this one.
    figure.set_dpi(105)
    figure.draw_without_rendering()
    inside, (width, height) = figure.get_tightbbox(), figure.get_size_inches()
    assert min(inside.x0, inside.y0, width - inside.x1, height - inside.y1) > -0.01


@pytest.fixture(scope="module")
def awkward():
    """Cells indexed by Ensembl id, whose genes, terms and groups look like formulas and markup, or are very long."""
    adata = planted_cells(200)
    symbols = {gene: f"{gene}{FORMULA}" if number < 20 else gene for number, gene in enumerate(adata.var_names)}
    ids = [f"ENSG9{number:010}" for number in range(adata.n_vars)]
    adata.var = pd.DataFrame({"symbol": list(symbols.values())}, index=ids)
    adata.obs["cell_type"] = adata.obs["cell_type"].cat.rename_categories([FORMULA, SCRIPT + " and more" * 12])
    adata.obs["condition"] = adata.obs["condition"].cat.rename_categories([FORMULA, SCRIPT])
    adata.obsm["X_umap"] = np.random.default_rng(0).normal(size=(adata.n_obs, 2))
    sets = {f"{FORMULA} {name} {'LONG_' * 20}": [symbols[gene] for gene in genes] for name, genes in GENE_SETS.items()}
    ss.tl.learn_features(adata, gene_sets=sets, gene_symbols="symbol")
    ss.tl.annotate_features(adata, edge_threshold=0.1)
    feature = ss.get.features(adata, term="alpha programme").index[0]
    for key in ("steered", "grouped"):
        ss.tl.steer_feature(adata, feature, 2, groupby="cell_type", n_controls=0, key_added=key)
    ss.tl.compare_observed(adata, "condition", FORMULA)
    ss.tl.sweep(adata, feature, [-2, 2], groupby="cell_type", n_controls=9)
    ss.tl.steer_towards(adata, "condition", FORMULA, SCRIPT, max_features=2, n_controls=0, key_added="towards")
    ss.tl.rank_features(adata, "condition", FORMULA, groupby="cell_type")
    return adata, feature


def test_every_plot_is_covered():
    assert sorted(CALLS) == sorted(ss.pl.__all__)


@every_plot
def test_it_names_its_model_fits_its_figure_and_changes_nothing(name, steered, feature):
    import decoupler  # noqa: F401  Its import, and scanpy's, are not the figure's doing.

    def state():
        parts = steered.obs, steered.var, steered.uns, dict(steered.obsm), np.random.get_state()
        return pickle.dumps(parts), dict(mpl.rcParams)

    before = state()
    figure = draw(name, steered, feature)[0].figure
    assert "local model, block" in figure.get_suptitle().replace("\n", " ")
    assert_nothing_clipped(figure)
    assert state() == before


@every_plot
def test_labels_stay_text_and_genes_go_by_symbol(name, awkward):
    figure = draw(name, *awkward)[0].figure
    assert_nothing_clipped(figure)
    assert FORMULA.replace("$", r"\$") in words(figure)
    assert "ENSG" not in words(figure)


@every_plot
def test_it_draws_a_mudata_into_the_callers_axes(name, steered, feature):
    try:
        import mudata
    except (ImportError, TypeError):
        pytest.skip("mudata does not import here")
    rna = steered.copy()
    both = mudata.MuData({"cells": rna})
    both.obsm["X_umap"] = rna.obsm.pop("X_umap")
    figure, (other, ax) = plt.subplots(2)
    drawn = draw(name, both, feature, mod="cells", ax=ax)
    assert plt.get_fignums() == [figure.number]
    assert all(panel.figure is figure for panel in drawn)
    assert "local model" in drawn[0].get_title().replace("\n", " ")
    assert not other.has_data()
    assert not figure.get_suptitle()


def test_axes_can_be_given_for_each_panel(steered):
    _, axes = plt.subplots(1, 3)
    assert ss.pl.terms(steered, ax=axes[:2], show=False) == list(axes[:2])
    with pytest.raises(ValueError, match="2 panels, but ax has 3"):
        ss.pl.terms(steered, ax=axes)


def test_showing_returns_nothing(steered, monkeypatch):
    shown = []
    monkeypatch.setattr(plt, "show", lambda: shown.append(True))
    assert ss.pl.terms(steered) is None
    assert shown == [True]


@pytest.mark.parametrize(
    ("name", "verb"),
    [
        *((name, "steer_feature") for name in ("volcano", "terms", "controls", "embedding", "observed")),
        ("dose_response", "sweep"),
        ("towards", "steer_towards"),
        ("ranked_features", "rank_features"),
    ],
)
def test_a_missing_result_names_the_verb(planted_fit, name, verb):
    with pytest.raises(ValueError, match=f"run ss.tl.{verb} first"):
        getattr(ss.pl, name)(planted_fit)
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("terms", {"key": "nothing"}, "ss.tl.enrich"),
        ("controls", {"key": "nothing"}, "ss.tl.test_specificity"),
        ("controls", {"key": "sweep", "alpha": 3}, "ss.tl.test_specificity"),
        ("observed", {"key": "grouped"}, "ss.tl.compare_observed"),
        ("dose_response", {"key": "steered"}, "ss.tl.sweep"),
        ("dose_response", {"genes": ["gene1", "gen2"]}, "'gen2'.*'gene2'"),
        ("towards", {}, r"ss.tl.steer_towards first, or pass key= one of \['towards'\]"),
        ("embedding", {"key": "sweep"}, "is a sweep"),
        ("embedding", {"basis": "tsne"}, "'tsne'.*X_umap"),
        ("volcano", {"key": "sweep", "alpha": 7}, "no alpha 7"),
        ("volcano", {"key": "grouped", "group": "B"}, "'B'.*'marked', 'plain'"),
        ("volcano", {"group": "plain"}, "groupby="),
        ("volcano", {"alpha": 2}, "not a sweep"),
        ("volcano", {"kind": "ma"}, "'volcano', 'effect'"),
        ("terms", {"n_terms": 0}, "n_terms"),
        ("feature", {"feature": 10**6}, "no feature 1000000"),
        ("ranked_features", {"group": "B"}, "'B'.*'marked', 'plain'"),
        ("loadings", {"features": 0, "tf": True}, "human and mouse"),
        ("embedding", {"color": "celltype"}, "'celltype'.*'cell_type'"),
        ("feature_graph", {"component": 999}, "component 999"),
    ],
)
def test_a_bad_request_says_what_to_do_and_leaves_no_figure(steered, name, options, message):
    with pytest.raises(ValueError, match=message):
        getattr(ss.pl, name)(steered, **options)
    assert not plt.get_fignums()


def test_a_group_that_was_not_reached_is_not_drawn_as_unmoved(adata, feature):
    adata.obs["state"] = np.where(adata.obsm["X_sae"][:, feature].toarray().ravel() > 0, "firing", "silent")
    ss.tl.steer_feature(adata, feature, 2, groupby="state", n_controls=0, out=None)
    assert "in firing" in ss.pl.volcano(adata, show=False).figure.get_suptitle()
    with pytest.raises(ValueError, match="reached no cell of 'silent'"):
        ss.pl.volcano(adata, group="silent")


def test_features_and_an_embedding_are_asked_for(adata, feature):
    for plot in (lambda cells: ss.pl.feature(cells, 0), ss.pl.feature_graph):
        with pytest.raises(ValueError, match="learn_features"):
            plot(planted_cells(20))
    ss.tl.steer_feature(adata, feature, 2, de=None, n_controls=0)
    with pytest.raises(ValueError, match=r"sc\.tl\.umap"):
        ss.pl.embedding(adata)
    with pytest.raises(ValueError, match="rank_genes"):
        ss.pl.volcano(adata)
