"""Features are whole programmes that replicate, are known by their genes, and switch off."""

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import torch
from planted import GENE_SETS, GENES, PROGRAMMES, planted_cells
from scipy import sparse
from sklearn.metrics import roc_auc_score
from toy import ALPHA, ToyModel, toy_fit

import scsteer as ss

pytestmark = pytest.mark.filterwarnings("ignore:At this alpha")
INTERFERON_GENES = ["ISG15", "IFI6", "IFIT1", "IFIT2", "IFIT3", "MX1", "RSAD2", "OAS1", "ISG20", "LY6E"]
LINEAGES = {"CD79A": "B", "CD3D": "CD4 T", "NKG7": "NK", "FCER1G": "CD14 Mono"}


def best_matches(ours, theirs):
    return np.nan_to_num(np.corrcoef(ours.T, theirs.T))[: ours.shape[1], ours.shape[1] :].max(1)


def response(adata, layer, genes, treated):
    values = adata[:, genes].to_df(layer)
    return (values[treated].mean() - values[~treated].mean()).mean()


def test_each_planted_programme_is_one_stable_feature_that_is_silent_elsewhere(planted_fit):
    table = ss.get.features(planted_fit)
    assert table["stability"].between(0, 1).all()
    assert table["stable"].is_monotonic_decreasing
    for name in ("alpha", "beta"):
        found = ss.get.features(planted_fit, term=f"{name} programme").iloc[0]
        assert found["stable"]
        assert set(found["label"].split()) <= set(PROGRAMMES[f"{name} programme"])
        fires = ss.get.activations(planted_fit, [found.name])[found.name] > 0
        assert (fires == planted_fit.obs[name]).mean() > 0.98


def test_a_programme_of_two_per_cent_of_real_cells_gets_a_feature():
    adata, rng = ss.datasets.ifn_pbmc(), np.random.default_rng(7)
    counts = adata.X.toarray()
    genes = rng.choice(np.flatnonzero(np.abs((counts > 0).mean(0) - 0.16) < 0.14), 40, replace=False)
    usage = rng.permutation(np.where(np.arange(2000) < 40, rng.uniform(0.3, 1, 2000), 0))
    counts[:, genes] += rng.poisson((0.03 * counts.sum(1) * usage / 40)[:, None], (2000, 40))
    adata.X = sparse.csr_matrix(counts)
    ss.tl.learn_features(adata, gene_sets=None)
    agreement = ss.get.activations(adata).corrwith(pd.Series(usage, adata.obs_names))
    found = ss.get.features(adata).loc[agreement.idxmax()]
    assert agreement.max() > 0.85
    assert found["stable"]
    assert found["n_cells"] < 80
    assert set(found["label"].split()) <= set(adata.var_names[genes])


def test_stable_features_replicate_in_other_cells_and_the_rest_mostly_do_not():
    cells, fits = ss.datasets.ifn_pbmc(), []
    for seed, rows in enumerate(np.array_split(np.random.default_rng(7).permutation(cells.n_obs), 2)):
        half = ss.tl.learn_features(cells[rows], gene_sets=None, rng=seed, copy=True)
        fits.append(ss.tl.load_features(cells, half, gene_sets=None, copy=True))
    first, second = (ss.get.activations(fit).to_numpy() for fit in fits)
    replicates = np.r_[best_matches(first, second), best_matches(second, first)] >= 0.7
    stable = np.concatenate([ss.get.features(fit)["stable"] for fit in fits])
    assert stable.sum() >= 2 * 20
    assert replicates[stable].mean() >= 0.8
    assert replicates[~stable].mean() < 0.5


class RandomProjection(ss.models.Backbone):
    """A model that is not refitted, so that it reads the same noise in any cells."""

    name, genes, width = "projection", GENES.tolist(), 12

    def __init__(self):
        super().__init__()
        self.register_buffer("weights", torch.randn(len(GENES), 12, generator=torch.Generator().manual_seed(0)) / 17)

    def encode(self, batch):
        return ss.models.State.of_cells(batch.counts.log1p() @ self.weights)

    def decode(self, state):
        return state.hidden[:, 0] @ self.weights.T + 2


@pytest.mark.parametrize("model", ["local", RandomProjection()], ids=["local", "given"])
def test_noise_of_uneven_depth_has_no_stable_feature(model):
    rng = np.random.default_rng(0)
    rates = np.outer(rng.lognormal(0, 0.5, 1500), rng.lognormal(0, 1.2, len(GENES)))
    noise = ad.AnnData(sparse.csr_matrix(rng.poisson(rates), dtype=np.float32), var=pd.DataFrame(index=GENES))
    with pytest.warns(UserWarning, match="No feature is stable"):
        ss.tl.learn_features(noise, model, gene_sets=None)
    assert not ss.get.features(noise)["stable"].any()


def test_real_genes_that_were_each_shuffled_have_no_stable_feature():
    cells = ss.datasets.ifn_pbmc()
    shuffled = ad.AnnData(
        sparse.csr_matrix(np.random.default_rng(1).permuted(cells.X.toarray(), axis=0)), var=cells.var
    )
    with pytest.warns(UserWarning, match="No feature is stable"):
        ss.tl.learn_features(shuffled, gene_sets=None)


def test_one_feature_marks_interferon_and_switches_it_off(kang_fit):
    adata, stimulated = kang_fit.copy(), (kang_fit.obs["condition"] == "stim").to_numpy()
    feature = ss.get.features(adata, term="defense response to virus").index[0]
    assert roc_auc_score(stimulated, ss.get.activations(adata, [feature])[feature]) >= 0.95
    ss.tl.steer_feature(adata, feature, 0)
    before, after = (response(adata, layer, INTERFERON_GENES, stimulated) for layer in ("steered_baseline", "steered"))
    assert after / before <= 0.35
    for marker, lineage in LINEAGES.items():
        layers = adata[stimulated & (adata.obs["cell_type"] == lineage), marker].layers
        assert layers["steered"].mean() == pytest.approx(layers["steered_baseline"].mean(), rel=0.2)
    terms = ss.get.terms(adata).query("direction == 'down'").set_index("term")
    assert terms.loc["defense response to virus", "pval_control"] <= 0.05


def test_removing_broad_and_fine_features_together_counts_their_overlap_once(kang_fit):
    adata, stimulated = kang_fit.copy(), (kang_fit.obs["condition"] == "stim").to_numpy()
    means = ss.get.activations(adata).groupby(stimulated).mean()
    risen = means.columns[means.loc[True] > 3 * means.loc[False]].tolist()
    assert len(risen) >= 3
    ss.tl.steer_feature(adata, risen, 0, de=None, gene_sets=None)
    before, after = (response(adata, layer, INTERFERON_GENES, stimulated) for layer in ("steered_baseline", "steered"))
    assert -0.05 < after / before < 0.25


def test_features_are_named_by_their_own_genes(kang_fit):
    table = ss.get.features(kang_fit)
    assert table["label"].is_unique
    assert table.loc[table["stable"], "n_cells"].min() > 2
    ribosomal = table["label"].str.contains(r"\bRP[LS]\d")
    assert ribosomal.mean() < 0.1
    assert ribosomal[table["term"] == "cytoplasmic translation"].all()


def test_loadings_are_what_a_feature_adds_where_it_fires(adata, feature):
    loadings = ss.get.loadings(adata)
    assert list(loadings.columns) == list(ss.get.features(adata).index)
    assert set(loadings[feature].nlargest(20).index) == set(PROGRAMMES["alpha programme"])
    ss.tl.steer_feature(adata, feature, 0, n_controls=0)
    removed = ss.get.genes(adata).set_index("gene")["effect"]
    np.testing.assert_allclose(loadings[feature], -removed[loadings.index], atol=0.06)
    with pytest.raises(ValueError, match="human and mouse"):
        ss.get.loadings(adata, tf=True)


def test_transcription_factors_are_picked_in_human_and_mouse(kang_fit):
    factors = ss.get.loadings(kang_fit, tf=True)
    assert {"STAT1", "SPI1"} <= set(factors.index)
    assert not {"ISG15", "ACTB"} & set(factors.index)
    assert "IRF7" in factors[ss.get.features(kang_fit, gene="ISG15").index[0]].nlargest(3)
    from scsteer.genesets.names import transcription_factors

    assert {"Klf1", "Gata1", "Cebpe"} <= set(transcription_factors("mouse"))


def test_a_few_cells_of_a_rare_type_do_not_name_a_feature(adata):
    adata.obs["type"] = np.repeat(["T", "Erythrocyte", "B"], [400, 14, 186])
    scores = adata.obsm["X_sae"].toarray()
    scores[:, 0] = np.repeat([1, 0, 3, 0], [201, 199, 14, 186])
    scores[:, 1] = np.repeat([0.1, 0, 3, 0], [20, 380, 14, 186])
    adata.obsm["X_sae"] = sparse.csr_matrix(scores)
    assert ss.get.features(adata, groupby="type")["groups"][:2].tolist() == ["T", "Erythrocyte"]


@pytest.mark.parametrize("through_folder", [False, True])
def test_a_loaded_feature_keeps_its_label_and_says_whether_it_carries_over(
    planted_fit, feature, tmp_path, through_folder
):
    ss.tl.save_features(planted_fit, tmp_path)
    other, source = planted_cells(seed=1), tmp_path if through_folder else planted_fit
    other = other[~other.obs["alpha"]].copy()
    ss.tl.load_features(other, source, gene_sets=GENE_SETS)
    before, after = ss.get.features(planted_fit), ss.get.features(other)
    pd.testing.assert_frame_equal(after[["label", "stable", "stability"]], before[["label", "stable", "stability"]])
    assert after.loc[feature, "carry_over"] < 0.3
    assert after.loc[ss.get.features(planted_fit, term="beta programme").index[0], "carry_over"] > 0.9


@pytest.mark.parametrize(("n_features", "k"), [(3, None), (None, 2), (130, 4)])
def test_the_size_and_sparsity_can_be_set(n_features, k):
    adata = planted_cells(300)
    ss.tl.learn_features(adata, RandomProjection(), n_features=n_features, k=k, gene_sets=None)
    scores = ss.get.activations(adata)
    assert scores.shape[1] == (n_features or scores.shape[1]) == len(ss.get.features(adata)["stability"].dropna())
    assert 1 <= (scores != 0).sum(axis=1).max() <= (k or n_features)


def test_another_projects_features_have_labels_but_no_stability(tmp_path):
    table = ss.get.features(toy_fit(planted_cells(), tmp_path, ToyModel(), gene_sets=None))
    assert table[["stability", "stable"]].isna().all(axis=None)
    assert set(table.loc[ALPHA, "label"].split()) <= set(PROGRAMMES["alpha programme"])


@pytest.mark.parametrize("unit", [0, 4], ids=["that the dictionary covers", "that it misses"])
def test_a_few_huge_tokens_change_neither_the_variance_explained_nor_the_controls(tmp_path, unit):
    class Spiked(ToyModel):
        def encode(self, batch):
            state = super().encode(batch)
            state.hidden[batch.seeds % 50 == 0, 0, unit] = 300.0 if unit == 0 else -300.0
            return state

    plain, spiked = (
        toy_fit(planted_cells(), tmp_path, m, gene_sets=None).uns["scsteer"] for m in (ToyModel(), Spiked())
    )
    assert spiked["fit"]["variance_explained"] == pytest.approx(plain["fit"]["variance_explained"], abs=0.02)
    np.testing.assert_allclose(spiked["reference"]["covariance"], plain["reference"]["covariance"], atol=0.02)
