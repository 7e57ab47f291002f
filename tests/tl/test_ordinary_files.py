"""Files as other tools leave them, through the verbs."""

import logging

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from checks import assert_same_effects, unchanged
from planted import GENE_SETS, planted_cells
from scipy import sparse
from toy import ALPHA, ToyModel, toy_fit

import scsteer as ss
from scsteer.data.genes import read_genes
from scsteer.data.genes.sets import testable as matched

pytestmark = pytest.mark.filterwarnings("ignore:At this alpha")


def steered(adata, planted_fit, feature, **options):
    ss.tl.load_features(adata, planted_fit, gene_sets=GENE_SETS)
    return ss.tl.steer_feature(adata, feature, 2, n_controls=0, copy=True, **options)


def test_antibodies_and_counters_are_left_out_and_python_users_are_told(planted_fit, feature, caplog):
    genes, names = planted_cells(), ["__no_feature", "CD3_TotalSeqB", "Negative1"]
    extra = ad.AnnData(sparse.csr_matrix(np.random.default_rng(0).poisson(300, (600, 3))), genes.obs[[]])
    extra.var_names = names
    both = steered(ad.concat([genes, extra], axis=1), planted_fit, feature)
    # Python's last-resort handler shows warnings.
    said = [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]
    assert said[0] == "Counts are from X."
    assert all(name in said[1] for name in names)
    assert len(said) == 2
    assert_same_effects(both, steered(genes, planted_fit, feature))


@pytest.mark.parametrize(("verbosity", "n_lines"), [("error", 0), ("hint", 2)])
def test_scanpys_verbosity_decides_what_is_said(planted_fit, feature, caplog, verbosity, n_lines):
    before, sc.settings.verbosity = sc.settings.verbosity, verbosity
    try:
        steered(planted_cells(50), planted_fit, feature)
    finally:
        sc.settings.verbosity = before
    assert caplog.text.count("Counts are from X.") == n_lines


def test_empty_droplets_are_refused_and_shallow_cells_are_not(planted_fit):
    real, rng = planted_cells(200), np.random.default_rng(0)
    soup = np.ravel(real.X.sum(0)).astype(float)
    depths = np.r_[np.zeros(300, int), rng.integers(1, 4, 500), rng.poisson(20, 300)]
    raw = ad.AnnData(sparse.vstack([real.X, rng.multinomial(depths, soup / soup.sum())], "csr"), var=real.var)
    with unchanged(raw), pytest.raises(ValueError, match=r"800 of the 1,000 .*empty droplets.*filter_cells"):
        ss.tl.learn_features(raw)
    real.X.data = rng.binomial(real.X.data.astype(int), 0.1).astype(np.float32)
    ss.tl.load_features(real, planted_fit, gene_sets=None)
    assert real.obsm["X_sae"].nnz


def test_a_transposed_object_is_refused():
    with pytest.raises(ValueError, match="transposed"):
        ss.tl.learn_features(ss.datasets.ifn_pbmc()[:50, :300].copy().T)


@pytest.mark.parametrize("mark", [".", "_"])
def test_names_that_r_has_mangled_are_the_same_genes(mark):
    names = pd.Index(["HLA-DRA", "HLA-DPB1", "NKX2-1", "MT-CO1", "CD74", "XIST", "XCL1", "CD4"])
    genes = read_genes(pd.DataFrame(index=[*names.str.replace("-", mark), "AC000068.10"]))
    assert genes.symbols.tolist() == [*names, "AC000068.10"]
    assert read_genes(pd.DataFrame(index=names)).find([f"HLA{mark}DRA"]).tolist() == [0]
    assert read_genes(pd.DataFrame(index=["X1700019D03Rik", "H2.Aa", "Cd4"])).symbols[1] == "H2-Aa"


@pytest.mark.parametrize("out", ["memory", "zarr"])
@pytest.mark.parametrize("with_counts", [False, True])
def test_layers_of_variable_genes_are_on_the_scale_of_x(planted_fit, feature, tmp_path, out, with_counts):
    counts = planted_cells()
    rest = ad.AnnData(np.random.default_rng(0).poisson(np.linspace(500, 3000, 600))[:, None], counts.obs[[]])
    logs = ad.concat([counts, rest], axis=1)
    sc.pp.normalize_total(logs, target_sum=1e4)
    sc.pp.log1p(logs)
    logs = logs[:, :-1].copy()
    if with_counts:
        logs.layers["counts"] = counts.X
    cut = steered(logs, planted_fit, feature, out="memory" if out == "memory" else tmp_path / "s.zarr")
    layers, whole = (
        (cut if out == "memory" else ad.read_zarr(tmp_path / "s.zarr")).layers,
        steered(counts, planted_fit, feature),
    )
    totals = np.expm1(logs.to_df()).sum(axis=1).to_numpy()
    assert np.median(totals) < 4000
    for name in ("steered", "steered_baseline"):
        np.testing.assert_allclose(np.expm1(layers[name]), np.expm1(whole.layers[name]) * totals[:, None] / 1e4, 1e-3)
    assert_same_effects(cut, whole)
    assert (ss.get.counts(cut).X != ss.get.counts(whole).X).nnz < 100


def test_a_model_is_fed_the_matrix_that_it_was_trained_on(tmp_path):
    adata, model = planted_cells(50), ToyModel()
    adata.layers["counts"], model.layer = 2 * adata.X, "X"
    assert ss.get.parameters(toy_fit(adata, tmp_path, model, gene_sets=None))["counts"] == "X"
    adata.X = sc.pp.scale(adata.X.toarray())
    assert ss.get.parameters(toy_fit(adata, tmp_path, model, gene_sets=None))["counts"] == 'layers["counts"]'


def test_a_column_whose_id_the_makers_drop_stays_dropped(tmp_path):
    class WithTable(ToyModel):
        def locate(self, names):
            table = {f"ENSG9{i:010}": i for i in range(299)} | {"alias": 0}
            return np.array([table.get(name, -1) for name in names])

    adata, model = planted_cells(50), WithTable()
    adata.var = pd.DataFrame({"gene_ids": [f"ENSG9{i:010}" for i in range(300)]}, [*adata.var_names[:-1], "alias"])
    adata.X = adata.X.toarray()
    adata.X[:, -1] = 1000
    found = [toy_fit(cells.copy(), tmp_path, model, gene_sets=None) for cells in (adata, adata[:, :-1])]
    assert not found[0].var["scsteer_modelled"].iloc[-1]
    np.testing.assert_array_equal(*(ss.get.activations(cells, [ALPHA]) for cells in found))


def test_a_set_never_depends_on_the_others():
    genes = read_genes(pd.DataFrame(index=["ISG15", "IL8", "MX1", "CCL2", "CD4"]))
    mine = ["Isg15", "CXCL8", "ENSG00000157601"]
    for others in ({}, {"other": ["ISG15", "IL8", "MX1"], "twice": ["IL8", "CXCL8", "CD4"]}):
        sets = matched(others | {"mine": mine}, genes)
        assert genes.symbols[sets.genes_of(sets.find_one("mine"))].tolist() == ["ISG15", "IL8", "MX1"]
    assert sets.sizes.tolist() == [3, 2, 3]


def test_own_sets_with_go_ids_are_used_for_any_species_and_entrez_ids_are_named(adata):
    ss.tl.annotate_features(
        adata, gene_sets={"GO:0000001": GENE_SETS["alpha programme"], "GO:0000002": ["gene1", "gene2"]}
    )
    assert "GO:0000001" in set(ss.get.features(adata)["term"])
    assert len(adata.uns["scsteer"]["gene_sets"]["ids"]) == 2
    with pytest.warns(UserWarning, match="numbers such as 4599, and Entrez ids"):
        ss.tl.annotate_features(adata, gene_sets={"interferon": ["9636", "4599"]})


def test_a_store_takes_the_tables_that_seurat_and_pandas_3_write(adata, feature, tmp_path):
    adata.var["_index"] = adata.var_names
    adata.obs["note"] = pd.array(["text"] * adata.n_obs, "string")
    ss.tl.steer_feature(adata, feature, 2, n_controls=0, out=tmp_path / "a.zarr")
    assert ad.read_zarr(tmp_path / "a.zarr").obs["note"].iloc[0] == "text"
    adata.obs["odd"] = [{}] * adata.n_obs
    with pytest.raises(ValueError, match="obs could not be written back"):
        ss.tl.steer_feature(adata, feature, 2, n_controls=0, out=tmp_path / "b.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["a.zarr"]
