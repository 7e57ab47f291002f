import json
import pickle
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from shared_files import shared
from tiny_models import (
    as_batch,
    assert_padding_is_inert,
    random_counts,
    run_every_verb,
    tiny_cells,
    write_bert,
    write_geneformer,
)

import scsteer as ss
from scsteer.models import Geneformer
from scsteer.models.checks import broken_promises
from scsteer.models.registry import from_source

SYMBOLS = [f"Gene{i}" for i in range(60)]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The oracle's dictionaries and two random models, laid out as on the Hub."""
    root = tmp_path_factory.mktemp("published")
    shutil.copytree(shared("oracles/geneformer/geneformer"), root / "geneformer", copy_function=shutil.copyfile)
    write_bert(root / "Geneformer-V2-104M", 4304)
    write_bert(root / "Geneformer-V1-10M", 4342, positions=2048)
    return root


@pytest.fixture
def folder(tmp_path):
    write_geneformer(tmp_path / "a/b/model", SYMBOLS)
    return tmp_path / "a/b/model"


@pytest.mark.parametrize(
    ("case", "subfolder", "names"),
    [
        ("v2_ensembl", "Geneformer-V2-104M", "ensembl_ids"),
        ("v2_symbols", "Geneformer-V2-104M", "gene_symbols"),
        ("v2_messy", "Geneformer-V2-104M", "messy_ids"),
        ("v1_ensembl", "Geneformer-V1-10M", "ensembl_ids"),
    ],
)
def test_tokens_are_the_makers(repository, case, subfolder, names):
    given, expected = (np.load(shared(f"oracles/geneformer/{name}.npz")) for name in ("input", "expected"))
    model = Geneformer.from_pretrained(repository, subfolder)
    positions = model.locate(given[names])
    counts = np.zeros((len(model.genes), 11), np.float32)
    np.add.at(counts, positions[positions >= 0], given["counts"].T[positions >= 0])

    ids = model.tokenise(torch.from_numpy(counts.T)).numpy()

    np.testing.assert_array_equal(ids[:10], expected[f"{case}_ids"][:10])
    # The makers drop a cell with no token; here it keeps its row.
    assert ids[10][ids[10] > 0].tolist() == ([2, 3] if case.startswith("v2") else [])


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("block", [0, 1, 2])
def test_steered_output_is_a_hooks(tmp_path, version, block):
    bert = write_geneformer(tmp_path, SYMBOLS, version=version)
    model = Geneformer.from_pretrained(tmp_path).cut(block)
    batch, vector, n_special = as_batch(random_counts(5, 60)), torch.linspace(-1, 1, 16), 2 * version
    state = model.encode(batch)
    steered = model.decode(replace(state, hidden=state.hidden + vector * ~state.padding[..., None]))

    bert.bert.encoder.layer[block].register_forward_hook(
        lambda _, __, out: (out[0] + vector, *out[1:]) if isinstance(out, tuple) else out + vector
    )
    for cell, ids in zip(steered, model.tokenise(batch.counts), strict=True):
        ids = ids[ids > 0]
        logits = bert(ids[None]).logits[0].detach()
        torch.testing.assert_close(cell, logits[ids >= n_special, n_special:].mean(0).log_softmax(0), atol=1e-4, rtol=0)
    assert (steered - model.decode(state)).abs().max() > 0.05
    assert broken_promises(model, batch) == {}


def test_tokens_that_nothing_reads_are_not_offered_for_editing(folder):
    model, batch = Geneformer.from_pretrained(folder), as_batch(random_counts(3, 60))
    assert model.block == 1
    assert not model.encode(batch).padding[:, 0].any()
    last = model.cut(2).encode(batch)
    assert torch.equal(last.padding, last.genes < 0)


def test_v1_finds_genes_by_symbol(tmp_path):
    write_geneformer(tmp_path, SYMBOLS, version=1)
    assert Geneformer.from_pretrained(tmp_path).locate(["GENE7", "ENSG90000000003", "other"]).tolist() == [7, 3, -1]


@pytest.mark.parametrize("place", ["a/b/model", "a/b", "a/b/geneformer", "a/geneformer"])
def test_dictionaries_are_found_around_the_model(tmp_path, folder, place):
    expected = Geneformer.from_pretrained(folder).fingerprint()
    (tmp_path / place).mkdir(exist_ok=True)
    for file in list(folder.glob("geneformer/*")):
        file.rename(tmp_path / place / file.name)
    assert Geneformer.from_pretrained(folder).fingerprint() == expected


def test_dictionaries_elsewhere_are_asked_for_and_remembered(tmp_path, folder):
    elsewhere = (folder / "geneformer").rename(tmp_path / "tables")
    with pytest.raises(FileNotFoundError, match=r"64 tokens.*dictionaries="):
        Geneformer.from_pretrained(folder)
    model = Geneformer.from_pretrained(folder.parent, "model", dictionaries=elsewhere)
    assert all(isinstance(value, str) for value in model.source.values())
    assert from_source(model.source).fingerprint() == model.fingerprint()


def test_a_hub_model_loads_from_the_cache_alone(repository, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")

    def cached(name, file, revision):
        return str(repository / file) if (repository / file).exists() else None

    monkeypatch.setattr(hub, "try_to_load_from_cache", cached)
    monkeypatch.setattr(hub, "model_info", lambda *_, **__: pytest.fail("went to the network"))
    model = Geneformer.from_pretrained("owner/Geneformer", subfolder="Geneformer-V2-104M")
    assert model.name == "geneformer-v2-104m"
    assert model.source == {"family": "Geneformer", "source": "owner/Geneformer", "subfolder": "Geneformer-V2-104M"}


def test_other_medians_are_another_model(folder):
    before, file = (
        Geneformer.from_pretrained(folder).fingerprint(),
        folder / "geneformer/gene_median_dictionary_gc104M.pkl",
    )
    file.write_bytes(pickle.dumps(pickle.loads(file.read_bytes()) | {"ENSG90000000000": 9.0}))
    assert Geneformer.from_pretrained(folder).fingerprint() != before


def test_a_dictionary_cannot_run_code(folder):
    class Maker:
        def __reduce__(self):
            return open, (str(folder / "made"), "w")

    (folder / "geneformer/token_dictionary_gc104M.pkl").write_bytes(pickle.dumps({"<pad>": Maker()}))
    with pytest.raises(ValueError, match="could run code"):
        Geneformer.from_pretrained(folder)
    assert not (folder / "made").exists()


def test_an_lfs_pointer_is_explained(folder):
    (folder / "geneformer/token_dictionary_gc104M.pkl").write_text("version 1\noid sha256:0\nsize 1\n")
    with pytest.raises(ValueError, match="git lfs pull"):
        Geneformer.from_pretrained(folder)


def test_an_old_torch_file_loads_the_same(tmp_path):
    bert = write_geneformer(tmp_path, SYMBOLS)
    expected = Geneformer.from_pretrained(tmp_path).fingerprint()
    (tmp_path / "model.safetensors").unlink()
    positions = {"bert.embeddings.position_ids": torch.arange(4096)[None]}
    torch.save(dict(bert.state_dict()) | positions, tmp_path / "pytorch_model.bin")
    random_state = torch.get_rng_state()
    assert Geneformer.from_pretrained(tmp_path).fingerprint() == expected
    assert torch.equal(torch.get_rng_state(), random_state)


def test_other_layouts_are_refused(folder):
    weights = {
        name: value.clone() for name, value in load_file(folder / "model.safetensors").items() if "cls." not in name
    }
    (folder / "model.safetensors").unlink()
    save_file(weights | {"classifier.weight": torch.ones(2, 16)}, folder / "model.safetensors")
    with pytest.raises(ValueError, match=r"missing: cls\.predictions.*unknown: classifier\.weight"):
        Geneformer.from_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "llama"}))
    with pytest.raises(ValueError, match="'llama'"):
        Geneformer.from_pretrained(folder)


def test_the_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ImportError, match=r"pip install 'scsteer\[geneformer\]'"):
        Geneformer.from_pretrained(tmp_path)


@pytest.mark.filterwarnings("ignore:.*outside the usable range")
def test_every_verb(folder, tmp_path):
    adata = run_every_verb(tiny_cells(SYMBOLS), Geneformer.from_pretrained(folder), tmp_path)
    with pytest.raises(ValueError, match="not expression"):
        ss.tl.rank_genes(adata, method="deseq2", sample_key="donor")
    assert "logfoldchange" not in ss.get.genes(adata, "singly")


@pytest.mark.filterwarnings("ignore:.*outside the usable range")
def test_padding_reaches_nothing(tmp_path):
    write_geneformer(tmp_path, SYMBOLS, version=1)
    assert_padding_is_inert(Geneformer.from_pretrained(tmp_path), SYMBOLS)
