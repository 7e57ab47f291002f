import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from scsteer.genesets import GeneSets
from scsteer.stats.differential import control_pvalues, log_fold_change, paired_test
from scsteer.stats.enrichment import as_matrix, over_representation, themes, unrelated
from scsteer.stats.features import (
    correlation_ratio,
    correlations,
    feature_graph,
    group_totals,
    participating_genes,
    representatives,
)
from scsteer.stats.sampling import as_measured
from scsteer.stats.sweep import usable_range

rng = np.random.default_rng(0)


def test_the_paired_test_equals_scipys():
    before, after = rng.normal(size=(2, 30, 50))
    table, expected = (
        paired_test(30, (after - before).sum(0), ((after - before) ** 2).sum(0)),
        stats.ttest_rel(after, before),
    )
    np.testing.assert_allclose(table["score"], expected.statistic)
    np.testing.assert_allclose(table["pval"], expected.pvalue)


def test_constant_differences_and_single_cells_give_finite_scores():
    table = paired_test(4, np.array([0.0, 2.0]), np.array([0.0, 1.0]))
    assert np.isfinite(table["score"]).all()
    assert table["pval"].round(6).tolist() == [1, 0]
    assert paired_test(1, np.ones(1), np.ones(1))["pval"].item() == 1


def test_fold_changes_stay_modest_near_and_below_zero():
    changes = log_fold_change(np.array([0, -0.2, np.log(101)]), np.array([0.001, 0.1, np.log(201)]))
    np.testing.assert_allclose(changes, [0.14, 3.53, 1], atol=0.01)


def test_control_pvalues_are_two_sided_and_count_the_real_effect():
    assert control_pvalues(np.array([[2.0, 0.1], [-3, 1], [1, 1], [0.5, -1]])).tolist() == [0.5, 1]


@pytest.mark.parametrize("n_by_decoupler", [0, 10, 1000])
def test_enrichment_equals_query_set_and_finds_the_planted_term(n_by_decoupler):
    import decoupler as dc

    sets = [np.sort(rng.choice(500, rng.integers(5, 80), replace=False)) for _ in range(60)]
    names = np.array([f"term {i}" for i in range(60)], object)
    genes = np.union1d(sets[7][:15], rng.choice(500, 25))
    table = over_representation(
        [genes[:0], genes], GeneSets(names, names, np.arange(500), as_matrix(sets, 500)), n_by_decoupler=n_by_decoupler
    )
    assert set(table["list"]) == {1}
    assert table["term"].iloc[0] == 7

    net = pd.DataFrame(
        [(name, f"g{g}") for name, members in zip(names, sets, strict=True) for g in members],
        columns=["source", "target"],
    )
    expected = (
        dc.mt.query_set([f"g{g}" for g in genes], net, n_bg=500)
        .set_index("source")
        .loc[names, "pval"]
        .to_numpy(copy=True)
    )
    overlaps = np.array([len(np.intersect1d(genes, members)) for members in sets])
    assert sorted(table["term"]) == np.flatnonzero(overlaps >= 2).tolist()
    np.testing.assert_allclose(table["pval"], expected[table["term"]], rtol=1e-9)
    adjusted = stats.false_discovery_control(np.where(overlaps >= 2, expected, 1))
    np.testing.assert_allclose(table["pval_adj"], adjusted[table["term"]], rtol=1e-9)


def test_terms_on_the_same_genes_share_a_theme_and_a_programme():
    overlaps = as_matrix([np.arange(10), np.arange(1, 9), np.arange(20, 26), np.arange(21, 27)], 30).toarray() > 0
    assert themes(overlaps).tolist() == [0, 0, 2, 2]
    assert unrelated(overlaps) == [0, 2]


def test_the_participation_ratio_is_held_between_10_and_100():
    for n_equal, expected in [(1, 10), (40, 40), (300, 100)]:
        genes = participating_genes(np.where(np.arange(1000) < n_equal, 1, 1e-3))
        assert len(genes) == expected
        assert (genes[:n_equal] < n_equal).all()


def test_components_need_three_features_and_are_represented_by_the_one_with_fewest_terms():
    starts = [0, 8, 16, 100, 101, 200, 25]
    edges, components = feature_graph([np.arange(start, start + 10) for start in starts], 300, 0.2)
    assert sorted(zip(edges["source"], edges["target"], edges["weight"].round(2), strict=True)) == [
        (0, 1, 0.2),
        (1, 2, 0.2),
        (3, 4, 0.9),
    ]
    assert components.tolist() == [0, 0, 0, -1, -1, -1, -1]
    chosen = representatives(components, np.array([0, 9, 2, 1, 1, 1, 1]), np.zeros(7))
    assert np.flatnonzero(chosen).tolist() == [2]


def test_correlations_equal_numpys_and_anova():
    left, right, groups = rng.poisson(1, (80, 3)).astype(float), rng.normal(size=(80, 2)), rng.integers(3, size=80)
    np.testing.assert_allclose(correlations(sparse.csr_array(left), right), np.corrcoef(left.T, right.T)[:3, 3:])
    f = stats.f_oneway(*(left[groups == group] for group in range(3))).statistic
    sums, squares, _ = group_totals(sparse.csr_array(left), groups, 3)
    np.testing.assert_allclose(
        correlation_ratio(sums, squares, np.bincount(groups[groups >= 0])) ** 2, 2 * f / (2 * f + 77)
    )


def test_expression_as_measured_equals_simulated_sequencing():
    expression, totals = np.tile([0.05, 1, 30, 55, 400], (40_000, 1)), np.full(40_000, 2000.0)
    simulated = np.log1p(rng.poisson(expression * 0.2) * 5).mean(0)
    np.testing.assert_allclose(as_measured(np.log1p(expression), totals), simulated, atol=0.015)


def test_the_usable_range_ends_at_the_first_unusable_alpha_on_each_side():
    usable = np.array([1, 0, 1, 1, 1, 1, 0, 1], bool)
    assert usable_range(np.arange(-3.0, 5), usable, 1).tolist() == [-1, 0, 1, 2]
