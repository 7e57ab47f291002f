import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from shared_files import shared
from tiny_models import as_batch, assert_padding_is_inert, random_counts, run_every_verb, tiny_cells, write_scgpt

import scsteer as ss
from scsteer.models import ScGPT
from scsteer.models.checks import broken_promises
from scsteer.models.registry import from_source
from scsteer.models.scgpt import binned

SYMBOLS = [f"GENE{i}" for i in range(200)]


@pytest.fixture(scope="module")
def oracle():
    model = ScGPT.from_pretrained(shared("oracles/scgpt/checkpoint"))
    arrays = {**np.load(shared("oracles/scgpt/input.npz")), **np.load(shared("oracles/scgpt/expected.npz"))}
    columns = [arrays["gene_symbols"].tolist().index(gene) for gene in model.genes]
    return model, as_batch(arrays["counts_untied"][:, columns]), arrays


@pytest.fixture
def folder(tmp_path):
    write_scgpt(tmp_path, SYMBOLS, positions=40)
    return tmp_path


@pytest.mark.parametrize("block", [0, 1])
def test_hidden_states_and_output_are_the_makers(oracle, block):
    model, batch, expected = oracle
    state = model.cut(block).encode(batch)
    np.testing.assert_array_equal(state.padding, expected["padding_mask"])
    for cell, real in enumerate(~expected["padding_mask"]):
        # The makers keep the data's order of genes, which a model without positions cannot see.
        ids = expected["token_ids"][cell, real]
        order = np.r_[0, 1 + np.argsort(ids[1:])]
        assert state.genes[cell, real].tolist() == [-1, *ids[order[1:]]]
        np.testing.assert_allclose(state.hidden[cell, real], expected["resid"][block, cell, order], atol=1e-4)
    np.testing.assert_allclose(model.cut(block).decode(state), expected["mvc_all_genes"], atol=1e-4)


@pytest.mark.parametrize("tokens", ["all", "genes"])
def test_steered_output_is_the_makers(oracle, tokens):
    model, batch, expected = oracle
    assert model.block == 1
    state = model.encode(batch)
    where = ~state.padding if tokens == "all" else state.genes >= 0
    hidden = state.hidden + torch.from_numpy(expected["steer_vector"]) * where[..., None]
    output = model.decode(replace(state, hidden=hidden))
    np.testing.assert_allclose(output, expected[f"steer1_{tokens}_mvc_all_genes"], atol=1e-4)


def test_bins_are_the_makers(oracle):
    model, _, expected = oracle
    known = np.isin(expected["gene_symbols"], model.genes)
    for counts, values in (("counts_untied", "values"), ("counts", "tied_values")):
        for cell, draws, bins in zip(expected[counts][:, known], expected["tie_draws"], expected[values], strict=True):
            genes = slice(1, 1 + np.count_nonzero(cell))
            np.testing.assert_array_equal(binned(cell[cell > 0], draws[genes], 51), bins[genes])


def test_the_last_block_is_refused(oracle):
    model, _, expected = oracle
    np.testing.assert_allclose(expected["steer2_genes_mvc_all_genes"], expected["mvc_all_genes"], atol=1e-6)
    with pytest.raises(ValueError, match=r"change nothing.*0 to 1"):
        model.cut(2)


def test_ties_and_the_gene_sample_come_from_each_cells_seed(folder):
    model, batch = ScGPT.from_pretrained(folder), as_batch(random_counts(6, 200))
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    state, reseeded = model.encode(batch), model.encode(replace(batch, seeds=batch.seeds + 100))
    assert state.genes.shape == (6, 40)
    assert not torch.equal(state.genes, reseeded.genes)
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()
    assert broken_promises(model, batch) == {}


def test_it_keeps_its_promises_with_padding(oracle):
    model, batch, _ = oracle
    assert broken_promises(model.cut(0), batch) == {}


def test_its_source_loads_it_again(folder):
    model = ScGPT.from_pretrained(folder)
    assert from_source(model.source).fingerprint() == model.fingerprint()


@pytest.mark.parametrize("extra", ["bn.weight", "batch_encoder.embedding.weight", "mvc_decoder.W_zero_logit.weight"])
def test_weights_that_would_change_the_arithmetic_are_refused(folder, extra):
    torch.save(torch.load(folder / "best_model.pt") | {extra: torch.ones(16)}, folder / "best_model.pt")
    with pytest.raises(ValueError, match=f"unknown: {extra}"):
        ScGPT.from_pretrained(folder)


def test_a_checkpoint_without_the_head_is_refused(folder):
    weights = {name: value for name, value in torch.load(folder / "best_model.pt").items() if "mvc" not in name}
    torch.save(weights, folder / "best_model.pt")
    with pytest.raises(ValueError, match="missing: mvc_decoder"):
        ScGPT.from_pretrained(folder)


@pytest.mark.parametrize("change", [{"input_style": "log1p"}, {"pre_norm": True}, {"nheads": None}])
def test_other_settings_are_refused(folder, change):
    (folder / "args.json").write_text(json.dumps(json.loads((folder / "args.json").read_text()) | change))
    with pytest.raises(ValueError, match=next(iter(change))):
        ScGPT.from_pretrained(folder)


def test_the_models_import_with_torch_and_numpy_alone():
    code = (
        "import sys; from scsteer.models import checks, geneformer, scgpt, scvi;"
        "assert not {'anndata', 'pandas', 'scipy', 'scvi', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.filterwarnings("ignore:.*outside the usable range")
def test_every_verb(folder, tmp_path):
    adata = run_every_verb(tiny_cells(SYMBOLS), ScGPT.from_pretrained(folder), tmp_path)
    with pytest.raises(ValueError, match="not expression"):
        ss.tl.steer_feature(adata, 0, 2, de="deseq2", sample_key="donor")


@pytest.mark.filterwarnings("ignore:.*outside the usable range")
def test_padding_reaches_nothing(tmp_path):
    write_scgpt(tmp_path, SYMBOLS[:60])
    assert_padding_is_inert(ScGPT.from_pretrained(tmp_path), SYMBOLS[:60])
