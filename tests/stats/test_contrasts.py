"""The tests of measured cells, against scipy and against shuffling."""

import numpy as np
import pytest
from scipy import sparse, stats
from sklearn.metrics import roc_auc_score

from scsteer.stats.contrasts import adjusted, any_difference, contrasts


def activations(rng, n_cells, n_features=30, share=0.3):
    return rng.gamma(2, size=(n_cells, n_features)) * (rng.random((n_cells, n_features)) < share)


def test_rank_sums_are_scipys_also_for_signed_activations():
    rng = np.random.default_rng(0)
    values, conditions = activations(rng, 300) * rng.choice([1, 1, -1], (300, 30)), np.arange(300) % 3
    values[conditions == 2, 0] += rng.random(100)
    found = contrasts(sparse.csr_array(values), conditions, None)
    for row in range(2):
        ours, theirs = values[conditions == row + 1], values[conditions == 0]
        np.testing.assert_allclose(found.pval[row], stats.mannwhitneyu(ours, theirs, use_continuity=False).pvalue)
        np.testing.assert_allclose(found.difference[row], ours.mean(0) - theirs.mean(0))
        assert found.auroc[row, 0] == pytest.approx(roc_auc_score(np.arange(200) < 100, np.r_[ours, theirs][:, 0]))


def test_a_rare_feature_in_a_small_condition_is_not_overrated():
    values = np.zeros((2000, 1))
    values[[0, 1, *range(100, 118)], 0] = np.arange(1, 21)
    conditions = (np.arange(2000) < 20).astype(int)
    exact = stats.hypergeom.sf(1, 2000, 20, 20)
    assert stats.mannwhitneyu(values[:20], values[20:]).pvalue < exact / 100
    assert exact / 2 < contrasts(sparse.csr_array(values), conditions, None).pval.item() < 4 * exact


@pytest.mark.parametrize("paired", [True, False])
def test_samples_are_tested_by_their_means(paired):
    rng = np.random.default_rng(1)
    values, conditions, donors = activations(rng, 600), np.arange(600) % 2, rng.integers(5, size=600)
    ours, theirs = ([values[(conditions == side) & (donors == d)].mean(0) for d in range(5)] for side in (1, 0))
    expected = stats.ttest_rel(ours, theirs) if paired else stats.ttest_ind(ours, theirs, equal_var=False)
    found = contrasts(sparse.csr_array(values), conditions, donors if paired else donors + 5 * conditions)
    np.testing.assert_allclose(found.pval[0], expected.pvalue)
    np.testing.assert_allclose(found.score[0], expected.statistic)


def test_one_contrast_is_adjusted_as_benjamini_and_hochberg_did_and_many_as_holm_did():
    pvals = np.random.default_rng(2).random((1, 20)) ** 4
    np.testing.assert_allclose(adjusted(pvals), stats.false_discovery_control(pvals, axis=1))
    np.testing.assert_allclose(
        adjusted(np.array([[0.04], [0.01], [np.nan], [0.03]])).ravel(), [0.06, 0.03, np.nan, 0.06]
    )


@pytest.mark.parametrize("design", ["cells", "by donor", "within donors"])
def test_shuffled_labels_rarely_differ_however_much_donors_do(design):
    rng = np.random.default_rng(3)
    donors, found = rng.integers(10, size=500), []
    for _ in range(400):
        values = activations(rng, 500) * (1 if design == "cells" else rng.lognormal(size=(10, 30))[donors])
        treated = rng.permutation(np.arange(10) < 4)[donors] if design == "by donor" else rng.random(500) < 0.1
        treated = rng.random(500) < 0.5 if design == "within donors" else treated
        found.append(any_difference(sparse.csr_array(values), treated, None if design == "cells" else donors) <= 0.05)
    assert np.mean(found) <= 0.08
