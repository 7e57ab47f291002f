"""What is particular to gene-token models, through the public verbs on a small random AIDO.Cell."""

import logging

import numpy as np
import pandas as pd
import pytest
import torch
from planted import GENE_SETS, GENES, planted_cells
from scipy.stats import hypergeom
from tiny_aido import write_checkpoint

import scsteer as ss
from scsteer.features import dictionary
from scsteer.features.weights import restore_sae
from scsteer.models.backbone import Batch

pytestmark = pytest.mark.filterwarnings("ignore:At this alpha", "ignore:The output of", "ignore:No feature is stable")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return ss.models.AidoCell.from_pretrained(
        write_checkpoint(tmp_path_factory.mktemp("aido"), GENES), precision="float32"
    )


@pytest.fixture(scope="module")
def fitted(model):
    adata = planted_cells(40)
    ss.tl.learn_features(adata, model, gene_sets=GENE_SETS)
    return adata


@pytest.fixture
def cells(fitted):
    return fitted.copy()


@pytest.fixture(scope="module")
def busiest(fitted):
    return int(np.asarray(fitted.obsm["X_sae"].sum(0)).argmax())


@torch.no_grad()
def state_and_activations(adata, model):
    state = model.cpu().encode(Batch(torch.tensor(adata.X.toarray()), torch.zeros(adata.n_obs, dtype=torch.int64)))
    sae = restore_sae(adata.uns["scsteer"]["sae"])
    return state, sae, sae.encode(state.hidden).of(torch.arange(sae.n_features), sae.n_features).numpy()


def test_scores_and_genes_follow_the_studys_definitions(fitted, model, busiest):
    _, sae, z = state_and_activations(fitted, model)
    assert (sae.n_features, sae.k) == (128, 4)
    means, scores = z.mean(1), fitted.obsm["X_sae"].toarray()
    assert (scores != 0).sum(1).max() == 64
    np.testing.assert_allclose(np.sort(scores)[:, -64:], np.sort(means)[:, -64:], atol=1e-4)
    by_gene = z[:, :-2, busiest].mean(0)
    n_genes = int(np.clip(round((by_gene**2).sum() ** 2 / (by_gene**4).sum()), 10, 100))
    row = ss.get.features(fitted).loc[busiest]
    assert row["genes"].split(",") == GENES[np.argsort(-by_gene)[:n_genes]].tolist()
    assert row["n_cells"] == z[..., busiest].any(1).sum()


@pytest.mark.parametrize("at_genes", [None, ["GENE7"]])
def test_adding_goes_to_the_features_own_genes_or_to_those_named(cells, model, busiest, at_genes):
    ss.tl.steer_feature(cells, busiest, 2, mode="add", at_genes=at_genes)
    edited = ["gene7"] if at_genes else ss.get.features(cells).loc[busiest, "genes"].split(",")
    state, sae, _ = state_and_activations(cells, model)
    state.hidden[:, np.flatnonzero(np.isin(GENES, edited))] += (
        2 * cells.uns["scsteer"]["sae"]["typical"][busiest] * sae.decoder[busiest]
    )
    np.testing.assert_allclose(cells.layers["steered"], model.decode(state).detach(), atol=1e-4)
    assert set(ss.get.genes(cells).query("own")["gene"]) == set(edited)
    assert ss.get.summary(cells)["controls"] == "uncontrolled"


def test_terms_are_also_tested_without_the_edited_genes(cells, busiest):
    ss.tl.steer_feature(cells, busiest, 5, mode="add", min_effect=0)
    others = ss.get.genes(cells).query("not own")
    raised = set(others.query("significant and effect > 0")["gene"].head(100))
    terms = ss.get.terms(cells).query("direction == 'up'")
    assert len(terms)
    for term, pval in zip(terms["term"], terms["pval_other"], strict=True):
        members = set(GENE_SETS[term]) & set(others["gene"])
        overlap = len(members & raised)
        assert pval == pytest.approx(
            hypergeom.sf(overlap - 1, len(others), len(members), len(raised)) if overlap > 1 else 1
        )


@pytest.mark.parametrize("mode", ["add", "scale"])
def test_steering_towards_and_controls_work_on_tokens(cells, mode):
    ss.tl.steer_towards(cells, "cell_type", "plain", "marked", mode=mode, max_features=5, n_controls=3)
    summary = ss.get.summary(cells)
    assert len(summary["features"]) <= 5
    # Each mode gains on what it aims at: adding shifts the mean, and scaling draws cells to the target's centre.
    source = (cells.obs["cell_type"] == "plain").to_numpy()
    goal = cells.layers["steered_baseline"][~source].mean(0)
    before, after = (cells.layers[layer][source] - goal for layer in ("steered_baseline", "steered"))
    if mode == "add":
        before, after = before.mean(0), after.mean(0)
    assert np.linalg.norm(after) < 0.99 * np.linalg.norm(before)
    assert set(ss.get.genes(cells)["pval_control"]) <= {0.25, 0.5, 0.75, 1}


def test_zero_tokens_do_not_crowd_out_the_rest_and_cells_pass_once(model, monkeypatch):
    adata, seen = planted_cells(40), []
    adata.X.data[np.random.default_rng(0).random(adata.X.nnz) < 0.9] = 0
    adata.X.eliminate_zeros()

    def count_tokens(stream, *_, **__):
        seen.append(sum(len(tokens.hidden) for tokens in stream))
        raise InterruptedError

    monkeypatch.setattr(dictionary, "train_sae", count_tokens)
    with pytest.raises(InterruptedError):
        ss.tl.learn_features(adata, model)
    assert seen[0] == pytest.approx(2 * 0.9 * (adata.X.nnz + 2 * 40), rel=0.1)


def test_a_long_run_says_how_long_before_it_starts(cells, busiest, monkeypatch, caplog):
    monkeypatch.setattr("scsteer.runner._CORE_FLOPS", 1e6 / torch.get_num_threads())
    with caplog.at_level(logging.WARNING, "scsteer"):
        ss.tl.steer_feature(cells, busiest, 2)
    # 40 cells × (3 + 1) block passes × 7.7 million operations
    assert "roughly 21 minutes" in caplog.text
    monkeypatch.setattr("scsteer.results.steer._ENOUGH_CELLS", 10)
    ss.tl.steer_feature(cells, busiest, 2, max_cells=5)
    assert "need all 40 cells. With max_cells=10 and out=None, the tables take 1/4 of that" in caplog.text


def test_wrong_blocks_genes_and_species_are_refused_early(model, cells, busiest, tmp_path):
    with pytest.raises(ValueError, match=r"no block 12.*0 to 2"):
        ss.tl.learn_features(planted_cells(40), model, block=12)
    with pytest.raises(ValueError, match=r"'gen7'.*'gene7'"):
        ss.tl.steer_feature(cells, busiest, 2, at_genes="gen7")
    with pytest.raises(ValueError, match=r"Only 20 of the 300 genes"):
        ss.tl.learn_features(planted_cells(40)[:, :20].copy(), model)
    with pytest.warns(UserWarning, match=r"Only 90 of the 300 genes.*\(30%\)"):
        ss.tl.load_features(cells[:, :90].copy(), cells, gene_sets=None)
    mouse = planted_cells(40)[:, :8].copy()
    mouse.var_names = ["Cd4", "Cd8a", "Actb", "Ins1", "Xist", "Ms4a1", "Lyz2", "H2-Aa"]
    with pytest.raises(ValueError, match=r"human.*mouse"):
        ss.tl.learn_features(mouse, model)


def test_activity_flags_and_comparisons_are_exact_though_the_display_matrix_is_cut(cells, model):
    means = pd.DataFrame(state_and_activations(cells, model)[2].mean(1), cells.obs_names)
    assert (means != 0).sum(axis=1).max() > 64
    cells.obs["renamed"] = cells.obs["cell_type"].map({"marked": "z", "plain": "a"}).astype(str)
    cells.obs["new"] = np.arange(cells.n_obs) % 3
    for adata, column in [(cells[::-1], "renamed"), (cells, "new"), (cells[:30], "cell_type")]:
        table, groups = ss.get.activity(adata, column), adata.obs[column].astype(str)
        for name, values in {"activation": means, "share": means != 0}.items():
            expected = values.loc[adata.obs_names].groupby(groups).mean()
            found = table.pivot(index="group", columns="feature", values=name)
            np.testing.assert_allclose(found, expected.loc[found.index], atol=1e-5)
    depth = pd.Series(np.log(cells.X.sum(1).A1), cells.obs_names)
    live = means.std() > 0
    np.testing.assert_allclose(ss.get.features(cells)["r_depth"][live], means.loc[:, live].corrwith(depth), atol=1e-3)
    other = ss.tl.learn_features(cells[::-1], model, gene_sets=None, rng=1, copy=True)
    theirs = pd.DataFrame(state_and_activations(other, model)[2].mean(1), other.obs_names)
    for feature, match, r in ss.tl.compare_features(cells, other)[["match", "correlation"]].itertuples():
        assert r == pytest.approx(means[feature].corr(theirs[match]), abs=1e-3)


def test_groups_that_the_scoring_pass_saw_need_no_model(cells, monkeypatch):
    monkeypatch.setattr(ss.models.AidoCell, "encode", None)
    assert ss.get.features(cells[::-1], groupby="cell_type", batch_key="batch")["r_batch"].between(0, 1.001).all()


def test_token_features_have_stability_and_first_order_loadings(cells, busiest):
    table, loadings = ss.get.features(cells), ss.get.loadings(cells)
    assert table["stability"].is_monotonic_decreasing
    assert table["stability"].between(0, 1).all()
    assert table["label"].is_unique
    ss.tl.steer_feature(cells, busiest, 1.01, gene_sets=None)
    assert (100 * ss.get.genes(cells).set_index("gene")["effect"]).corr(loadings[busiest]) > 0.8


@pytest.mark.parametrize("renamed", [False, True])
def test_features_are_ranked_on_all_their_activations_and_explained_on_request(cells, model, renamed):
    """Renamed cells are not among those whose activations were kept, so they are scored again."""
    cells.obs_names = cells.obs_names[::-1] if renamed else cells.obs_names
    means, marked = state_and_activations(cells, model)[2].mean(1), (cells.obs["cell_type"] == "marked").to_numpy()
    ss.tl.rank_features(cells, "cell_type", "plain")
    table = ss.get.ranked_features(cells).set_index("feature").sort_index()
    np.testing.assert_allclose(table["difference"], means[marked].mean(0) - means[~marked].mean(0), atol=1e-5)
    assert table["explained"].isna().all()
    ss.tl.rank_features(cells, "cell_type", "plain", explain=True)
    assert 10 < ss.get.ranked_features(cells)["explained"].head(20).count() <= 20


def test_counts_and_transitions_need_no_layers(cells, busiest):
    found = []
    for out in ("memory", None):
        ss.tl.steer_feature(cells, busiest, 5, mask="beta", out=out)
        found.append((ss.get.counts(cells).X.toarray(), ss.get.transitions(cells, "cell_type", n_neighbors=3)))
    changed = (found[0][0] != cells.X.toarray()).any(1)
    np.testing.assert_array_equal(changed, cells.obs["beta"])
    assert (found[0][0] != found[1][0]).mean() < 1e-3
    pd.testing.assert_frame_equal(found[0][1], found[1][1])
