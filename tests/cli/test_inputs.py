import gzip
import shutil
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
import pytest
from planted import GENES, planted_cells
from scipy import io, sparse
from tiny_aido import write_checkpoint
from tiny_models import tiny_cells, write_geneformer, write_scgpt

import scsteer as ss
from scsteer.cli._inputs import load_model, read
from scsteer.models.registry import PRETRAINED


def write_matrix_folder(adata, folder):
    folder.mkdir()
    with gzip.open(folder / "matrix.mtx.gz", "wb") as file:
        io.mmwrite(file, adata.X.T.astype(int))
    features = pd.DataFrame({"id": "id-" + adata.var_names, "name": adata.var_names, "type": "Gene Expression"})
    features.to_csv(folder / "features.tsv.gz", sep="\t", header=False, index=False)
    adata.obs[[]].to_csv(folder / "barcodes.tsv.gz", header=False)


def write_cell_ranger_h5(adata, path):
    def text(values):
        return np.array(list(values), "S")

    counts, names = adata.X, adata.var_names
    features = {"id": "id-" + names, "name": names, "feature_type": ["Gene Expression"] * len(names)}
    with h5py.File(path, "w") as file:
        group = file.create_group("matrix")
        group.update(data=counts.data.astype(np.int32), indices=counts.indices, indptr=counts.indptr)
        group.update(shape=counts.shape[::-1], barcodes=text(adata.obs_names))
        group.update({f"features/{name}": text(values) for name, values in features.items()})


@pytest.fixture(scope="module")
def effects(planted_fit, feature):
    steered = ss.tl.steer_feature(planted_fit, feature, 2, out=None, n_controls=0, copy=True)
    return ss.get.genes(steered).set_index("gene")["effect"]


def assert_effects(path, effects):
    np.testing.assert_allclose(pd.read_csv(path, index_col="gene")["effect"][effects.index], effects, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "write"),
    [("in.zarr", ad.AnnData.write_zarr), ("in.h5", write_cell_ranger_h5), ("matrix", write_matrix_folder)],
)
def test_every_format_gives_the_same_effects(command, feature, effects, name, write):
    write(ad.read_h5ad("cells.h5ad"), Path(name))
    command(f"run {name} --load-features learned.h5ad --gene-sets sets.gmt --feature {feature} -o out")
    assert_effects("out/genes.csv", effects)


def test_a_mudata_keeps_its_modalities_and_labels(command, refused, adata, feature, effects):
    try:
        import mudata
    except (ImportError, TypeError):
        pytest.skip("mudata does not import here")
    protein = ad.AnnData(np.arange(1200.0).reshape(600, 2), obs=adata.obs[[]], var=pd.DataFrame(index=["p", "q"]))
    both = mudata.MuData({"gex": adata, "prot": protein})
    both.obs["site"] = "lung"
    both.write_h5mu("in.h5mu")
    command(f"run in.h5mu --mod gex --feature {feature} --cells site lung -o out")

    written = mudata.read_h5mu("out/steered.h5mu")
    np.testing.assert_array_equal(written["prot"].X, protein.X)
    assert "steered" in written["gex"].layers
    assert_effects("out/genes.csv", effects)
    assert "--mod" in refused("features in.h5mu")
    assert "has to end in .h5mu" in refused("learn in.h5mu -o out.h5ad")
    assert "--backed" in refused("features in.h5mu --backed")


@pytest.mark.parametrize("name", ["big.h5ad", "big.zarr"])
def test_backed_matrices_stay_on_disk_and_reach_the_output(command, adata, feature, effects, name):
    dask = pytest.importorskip("dask.array")
    adata.raw = adata
    adata.layers["dense"] = adata.X.toarray()
    (adata.write_h5ad if name.endswith("h5ad") else adata.write_zarr)(name)
    lazy = read(Path(name), backed=True)
    assert all(isinstance(matrix, dask.Array) for matrix in (lazy.X, lazy.raw.X, lazy.layers["dense"]))
    command(f"run {name} --backed --feature {feature} -o out")

    assert_effects("out/genes.csv", effects)
    written = ad.read_h5ad("out/steered.h5ad")
    assert "steered" not in written.layers
    for matrix in (written.X, written.raw.X, sparse.csr_matrix(written.layers["dense"])):
        assert (matrix != adata.X).nnz == 0


@pytest.mark.parametrize("name", ["in.h5ad", "in.zarr"])
def test_a_backed_result_reads_as_one_in_memory(command, adata, feature, name):
    pytest.importorskip("dask.array")
    adata.raw = adata
    ss.tl.steer_feature(adata, feature, 0)
    (adata.write_h5ad if name.endswith("h5ad") else adata.write_zarr)(name)
    table = command(f"transitions {name} --backed --groupby condition").table
    np.testing.assert_allclose(table["after"], ss.get.transitions(adata, "condition")["after"], atol=1e-3)
    command(f"report {name} --backed -o report.html")
    command(f"steer {name} --backed --feature {feature} --alpha 2 --layers steered.zarr")
    assert ad.read_zarr("steered.zarr").shape == adata.shape


def test_layer_and_gene_symbols_are_passed_on(command, adata, feature, effects):
    adata.layers["mine"], adata.X = adata.X, adata.X * 2
    adata.var["called"], adata.var_names = adata.var_names, [f"probe {i}" for i in range(adata.n_vars)]
    adata.write_h5ad("odd.h5ad")
    outcome = command(f"steer odd.h5ad --feature {feature} --layer mine --gene-symbols called --gene-table g.csv")
    assert 'layers["mine"]' in outcome.err
    assert_effects("g.csv", effects)


@pytest.mark.parametrize(
    "name", ["cells.rds", "empty.h5ad", "empty.h5", "empty.h5mu", "folder", "folder.zarr", "absent"]
)
def test_anything_else_is_one_line(refused, name):
    if name != "absent":
        (Path.mkdir if name.startswith("folder") else Path.touch)(Path(name))
    assert name in refused(f"run {name} --feature 1 -o out")


def test_a_checkpoint_folder_is_a_model_and_may_move(command, refused):
    genes = list(GENES[:40])
    tiny_cells(genes).write_h5ad("tiny.h5ad")
    shutil.move(write_checkpoint("aido", genes) / "genes.tsv", "list.tsv")
    assert "--genes" in refused("learn tiny.h5ad --model aido -o a.h5ad")
    command("learn tiny.h5ad --model aido --genes list.tsv --block 0 --n-features 16 --k 2 --gene-sets none -o a.h5ad")
    learned = ad.read_h5ad("a.h5ad")
    assert (ss.get.parameters(learned)["model"], ss.get.parameters(learned)["block"]) == ("aido-cell-3x16", 0)

    Path("aido").rename("moved")
    line = f"steer a.h5ad --feature {ss.get.features(learned)['n_cells'].idxmax()} --mode add --at-genes gene3"
    assert "aido" in refused(line)
    command(f"{line} --model moved --genes list.tsv --gene-table g.csv")
    assert pd.read_csv("g.csv", index_col="gene")["effect"].abs().idxmax() == "gene3"


@pytest.mark.parametrize(("write", "family"), [(write_scgpt, "ScGPT"), (write_geneformer, "Geneformer")])
def test_a_folders_family_is_read_from_its_files(tmp_path, write, family):
    if family == "Geneformer":
        pytest.importorskip("transformers")
    write(tmp_path, list(GENES[:40]))
    assert type(load_model(str(tmp_path), None)).__name__ == family
    with pytest.raises(ValueError, match=r"AIDO\.Cell checkpoint"):
        load_model(str(tmp_path), Path("list.tsv"))


def test_download_loads_the_model_and_names_the_cache(command, refused, tmp_path, monkeypatch):
    source = {"family": "AidoCell", "source": str(write_checkpoint(tmp_path / "aido", list(GENES[:40])))}
    monkeypatch.setitem(PRETRAINED, "tiny", source)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    outcome = command("download tiny")
    assert "aido-cell-3x16" in outcome.err
    assert outcome.out.splitlines()[0] == str(tmp_path)
    assert "aido-cell-100m" in refused("download local")


@pytest.mark.parametrize(
    ("prefix", "genes", "n_columns", "suffix"),
    [("", "features", 3, ""), ("", "genes", 2, ".gz"), ("", "features", 1, ""), ("GSM1_[a]_", "features", 3, ".gz")],
)
def test_matrix_folders_of_starsolo_and_geo(tmp_path, adata, prefix, genes, n_columns, suffix):
    names = ["NA", *adata.var_names[1:]]
    table = pd.DataFrame({"id": names, "name": names, "type": "Gene Expression"}).iloc[:, :n_columns]
    table.to_csv(tmp_path / f"{prefix}{genes}.tsv{suffix}", sep="\t", header=False, index=False)
    adata.obs[[]].to_csv(tmp_path / f"{prefix}barcodes.tsv{suffix}", header=False)
    with (gzip.open if suffix else open)(matrix := tmp_path / f"{prefix}matrix.mtx{suffix}", "wb") as file:
        io.mmwrite(file, adata.X.T.astype(int))
    found = read(tmp_path, backed=False)
    assert (found.X != adata.X).nnz == 0
    assert (found.var_names.tolist(), found.obs_names.tolist()) == (names, adata.obs_names.tolist())

    (tmp_path / "other_matrix.mtx").touch()
    with pytest.raises(ValueError, match="several samples"):
        read(tmp_path, backed=False)
    assert read(matrix, backed=False).shape == adata.shape
    adata.obs[[]].to_csv(tmp_path / f"{prefix}barcodes.tsv{suffix}", index_label="barcode")
    with pytest.raises(ValueError, match=r"600 cells \(columns\), but the lists beside it have 300 and 601"):
        read(matrix, backed=False)


def test_both_genomes_of_cell_ranger_2_are_read(tmp_path, adata):
    with h5py.File(tmp_path / "mixed.h5", "w") as file:
        for genome, counts in (("hg19", adata.X), ("mm10", 2 * adata.X)):
            names, group = np.array([f"{genome}_{gene}" for gene in GENES], "S"), file.create_group(genome)
            group.update(data=counts.data.astype(np.int32), indices=counts.indices, indptr=counts.indptr)
            group.update(shape=counts.shape[::-1], genes=names, gene_names=names)
            group["barcodes"] = np.array(list(adata.obs_names), "S")
    both = read(tmp_path / "mixed.h5", backed=False)
    assert (sparse.hstack([adata.X, 2 * adata.X]) != both.X).nnz == 0
    assert both.var_names[300] == "mm10_gene0"


def as_seurat_disk_writes(adata, path):
    adata.raw = adata.copy()
    adata.write_h5ad(path)
    with h5py.File(path, "a") as file:
        del file["raw/var"]
        file["raw"].attrs.clear()
        file.attrs.clear()
        file["raw"].create_group("var").create_dataset("_index", data=list(GENES), dtype=h5py.string_dtype())
        file["raw/var"].attrs["_index"] = "_index"


def as_pandas_3_writes(adata, path):
    adata.obs_names, adata.var_names = adata.obs_names.astype("string"), adata.var_names.astype("string")
    with ad.settings.override(allow_write_nullable_strings=True):
        adata.write_h5ad(path)


@pytest.mark.filterwarnings("default::anndata.OldFormatWarning")
@pytest.mark.parametrize("write", [as_seurat_disk_writes, as_pandas_3_writes])
def test_other_programs_files_are_saved_again(command, feature, effects, write):
    write(planted_cells(), "in.h5ad")
    command(f"run in.h5ad --load-features learned.h5ad --gene-sets sets.gmt --feature {feature} -o out")
    assert_effects("out/genes.csv", effects)
    written = ad.read_h5ad("out/steered.h5ad")
    assert (written.raw or written).var_names.tolist() == GENES.tolist()


def test_what_cannot_be_saved_is_refused_before_the_work(refused, monkeypatch):
    odd = planted_cells()
    odd.uns["notes"] = {"unwritable": object()}
    monkeypatch.setattr("scsteer.cli._job.read", lambda *_, **__: odd)
    monkeypatch.setattr(ss.tl, "learn_features", lambda *_, **__: pytest.fail("the long work was started"))
    assert "uns['notes'] could not be written back" in refused("run cells.h5ad --feature 1 -o out")
