import hashlib
import json
import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import torch
from shared_files import shared
from tiny_aido import random_checkpoint, write_checkpoint

import scsteer as ss
from scsteer.models import AidoCell, Batch, aido, aido_genes
from scsteer.models.aido_network import Config
from scsteer.models.checks import broken_promises
from scsteer.models.registry import from_source

GENES = [f"G{number}" for number in range(60)]
close = partial(np.testing.assert_allclose, atol=1e-4, rtol=0)


def batch_of(counts):
    return Batch(torch.as_tensor(counts, dtype=torch.float32), torch.arange(len(counts)))


def cells(n_cells=4, n_genes=60):
    return batch_of(np.random.default_rng(0).poisson(1.0, (n_cells, n_genes)))


def build(change=None, **sizes):
    config, weights = random_checkpoint(len(GENES), **sizes)
    if change:
        change(weights)
    return AidoCell(Config.of(config), weights, GENES)


def edit(state, share, size=1.0):
    generator = torch.Generator().manual_seed(1)
    touched = torch.rand(state.genes.shape, generator=generator) < torch.as_tensor(share).reshape(-1, 1)
    return touched, state.hidden + size * touched[..., None] * torch.randn(state.hidden.shape[-1], generator=generator)


def run(model, batch):
    return model.decode(model.encode(batch))


@pytest.fixture
def folder(tmp_path):
    return write_checkpoint(tmp_path / "model", GENES)


# The makers' own outputs


def oracle(name):
    return np.load(shared(f"oracles/aido-cell/{name}.npz"))


def oracle_model(layout):
    return AidoCell.from_pretrained(shared(f"oracles/aido-cell/{layout}"), shared("data/aido_cell_genes.tsv"))


def oracle_batch(model):
    given = oracle("input")
    columns = dict(zip(given["gene_symbols"], given["counts"].T, strict=True))
    return batch_of(np.stack([columns.get(gene, np.zeros(2)) for gene in model.genes], 1))


def test_both_file_formats_hold_the_same_model():
    assert oracle_model("checkpoint").fingerprint() == oracle_model("checkpoint-safetensors").fingerprint()


def test_every_stage_matches_the_makers():
    model, expected = oracle_model("checkpoint"), oracle("expected")
    batch, kept = oracle_batch(model), expected["positions"]
    values = aido.token_values(batch.counts)
    close(values, expected["model_input"], atol=1e-5)
    for cell in range(2):
        hidden = model.embedding(values[cell])
        close(hidden[kept], expected["embedding"][cell])
        for number, block in enumerate(model.blocks):
            hidden = block(hidden, torch.float32)
            close(hidden[kept], expected["residual"][cell, number])
        close(model.head.final_norm(hidden)[kept], expected["final_hidden"][cell], atol=2e-4)
        close(model.head(hidden), expected["output"][cell])


def test_mask_and_pad_values_match_the_makers():
    model, expected = oracle_model("checkpoint"), oracle("expected")
    hidden = model.embedding(torch.tensor(expected["special_input"]))
    for block in model.blocks:
        hidden = block(hidden, torch.float32)
    close(model.head(hidden), expected["special_output"])


def test_steering_through_the_shortcuts_matches_the_makers():
    sae, expected = oracle("sae"), oracle("expected")
    model = oracle_model("checkpoint-safetensors").cut(int(sae["layer"]))
    state = model.encode(oracle_batch(model))
    close(state.hidden[:, expected["positions"]], expected["residual"][:, model.block])
    activation = torch.tensor(expected["feature_activation"])
    step = activation[..., None] * torch.tensor(sae["W_dec"][sae["feature"]])
    genes, rows = torch.arange(0, len(model.genes), 3), torch.arange(2)
    decode = model.decoder(state, genes, activation != 0)
    close(decode(rows, state.hidden), expected["output"][:, genes])
    for alpha, steered in zip(expected["alphas"], expected["steered_output"], strict=True):
        close(decode(rows, state.hidden + float(alpha - 1) * step), steered[:, genes])


def test_the_public_verbs_match_the_makers(tmp_path):
    sae, given, expected, model = oracle("sae"), oracle("input"), oracle("expected"), oracle_model("checkpoint")
    weights = {"encoder.weight": sae["W_enc"].T, "encoder.bias": sae["b_enc"], "b_pre": sae["b_pre"]}
    weights |= {"decoder.weight": sae["W_dec"].T, "decoder.bias": np.zeros(model.width)}
    state = {name: torch.tensor(value) for name, value in weights.items()}
    torch.save({"model_state_dict": state, "k": int(sae["k"])}, tmp_path / "topk_sae.pt")
    adata = ad.AnnData(given["counts"].astype(np.float32))
    adata.var_names = given["gene_symbols"]

    with pytest.warns(UserWarning, match="explains only|correlates only"):  # the weights are random
        ss.tl.load_features(adata, tmp_path, model=model, block=int(sae["layer"]), gene_sets=None)
    ss.tl.steer_feature(adata, int(sae["feature"]), expected["alphas"][0], de=None, gene_sets=None)
    positions = pd.Index(model.genes).get_indexer(adata.var_names)
    known = positions >= 0
    assert np.array_equal(adata.var["scsteer_modelled"], known)
    close(adata.layers["steered_baseline"][:, known], expected["output"][:, positions[known]])
    close(adata.layers["steered"][:, known], expected["steered_output"][0][:, positions[known]])


# Running


def test_the_model_matches_the_formulas_at_another_size():
    config, weights = random_checkpoint(70, width=24, blocks=2, heads=3, mlp=20)
    config |= {"bin_alpha": 0.5, "layer_norm_eps": 1e-2}
    counts = cells(1).counts[0].double() * 5000
    w = {name.removeprefix("bert.").removeprefix("cls.predictions."): value.double() for name, value in weights.items()}

    def norm(x, name):
        centred = x - x.mean(1, keepdim=True)
        return (
            centred / (centred.square().mean(1, keepdim=True) + 1e-2).sqrt() * w[f"{name}.weight"] + w[f"{name}.bias"]
        )

    def dense(x, name):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    values = torch.cat([(1 + 1e4 * counts / counts.sum()).log(), counts.sum().log10().repeat(2)])
    a = dense(values[:, None], "gene_embedding.linear1")
    a = torch.maximum(a, 0.1 * a)
    h = (0.5 * a + dense(a, "gene_embedding.linear2")).softmax(1) @ w["gene_embedding.lookup_table.weight"]
    h = h + w["position_embedding.weight"][:62]  # the depth tokens follow a short list's last gene
    for block in ("encoder.layer.0", "encoder.layer.1"):
        u = norm(h, f"{block}.attention.ln")
        parts = [dense(u, f"{block}.attention.self.{name}").split(8, 1) for name in ("query", "key", "value")]
        heads = [(q @ k.T / 8**0.5).softmax(1) @ v for q, k, v in zip(*parts, strict=True)]
        h = h + dense(torch.cat(heads, 1), f"{block}.attention.output.dense")
        u = norm(h, f"{block}.ln")
        gate = dense(u, f"{block}.mlp.gate_proj")
        h = h + dense(gate * gate.sigmoid() * dense(u, f"{block}.mlp.up_proj"), f"{block}.mlp.down_proj")
    h = dense(norm(h, "encoder.ln"), "transform.dense")
    output = dense(norm(h * (1 + (h / 2**0.5).erf()) / 2, "transform.LayerNorm"), "decoder") + w["bias"]
    close(run(AidoCell(Config.of(config), weights, GENES), batch_of(counts[None]))[0], output[:60, 0], atol=1e-5)


def test_the_protocols_promises_hold():
    assert broken_promises(build().cut(0), cells(8)) == {}


def test_every_cut_gives_the_same_output():
    model = build()
    for block in range(3):
        assert torch.equal(run(model.cut(block), cells()), run(model, cells()))
    with pytest.raises(ValueError, match="no block 12: pass a block from 0 to 2"):
        model.cut(12)


def test_depth_tokens_have_no_gene_and_an_empty_cell_is_finite():
    model = build()
    state = model.encode(batch_of(np.zeros((1, 60))))
    assert state.genes.tolist() == [[*range(60), -1, -1]]
    assert not state.padding.any()
    assert model.decode(state).isfinite().all()


@pytest.mark.parametrize("block", range(4))
@pytest.mark.parametrize("genes", [None, torch.tensor([59, 3, 3, 17])])
@pytest.mark.parametrize("size", [1.0, 1e4])
def test_shortcuts_match_the_plain_path(block, genes, size):
    model = build(blocks=4).cut(block)
    state = model.encode(cells(5))
    touched, edited = edit(state, [0, 0.03, 0.3, 0.95, 1], size)
    decode, rows = model.decoder(state, genes, touched), torch.tensor([4, 2, 1, 3])
    columns = slice(None) if genes is None else genes
    close(decode(torch.arange(5), state.hidden), model.decode(state)[:, columns], atol=1e-5)
    close(decode(rows, edited[rows]), model.decode(replace(state, hidden=edited))[rows][:, columns], atol=1e-5)


def test_the_shortcut_survives_attention_that_one_key_takes_over():
    model = build(lambda weights: weights["bert.encoder.layer.1.attention.self.query.weight"].mul_(100)).cut(0)
    state = model.encode(cells())
    touched, edited = edit(state, 0.3, size=5)
    shortcut = model.decoder(state, None, touched)(torch.arange(4), edited)
    close(shortcut, model.decode(replace(state, hidden=edited)), atol=2e-4)


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_a_cell_is_the_same_to_the_bit_in_any_batch(precision):
    model = build().cut(0)
    model.precision = precision
    state = model.encode(cells())
    touched, edited = edit(state, 0.2)
    together = model.decoder(state, None, touched)
    alone = model.decoder(model.encode(batch_of(cells().counts[2:3])), None, touched[2:3])
    for hidden in (state.hidden, edited):
        assert torch.equal(together(torch.arange(4), hidden)[2:3], alone(torch.tensor([0]), hidden[2:3]))
        assert torch.equal(together(torch.arange(4), hidden)[2:3], together(torch.tensor([2]), hidden[2:3]))


def test_other_devices_take_the_plain_path():
    model = build().cut(0).to("meta")
    state = model.encode(Batch(cells().counts.to("meta"), torch.arange(4, device="meta")))
    assert {state.hidden.device.type, state.genes.device.type, state.padding.device.type} == {"meta"}
    decode = model.decoder(state, torch.arange(7, device="meta"), ~state.padding)
    output = decode(torch.arange(4, device="meta"), state.hidden)
    assert (output.device.type, output.shape) == ("meta", (4, 7))


# Half precision


def effect(model, precision):
    model.precision = precision
    state = model.encode(cells())
    touched, edited = edit(state, 0.1, size=0.5)
    decode = model.decoder(state, None, touched)
    result = decode(torch.arange(4), edited) - decode(torch.arange(4), state.hidden)
    assert state.hidden.dtype == result.dtype == torch.float32
    return result


def gradient(model, precision, scale):
    model.precision = precision
    state = model.encode(cells())
    hidden = state.hidden.requires_grad_()
    output = model.decoder(state, torch.tensor([1, 5]))(torch.arange(4), hidden)
    return torch.autograd.grad(output[:3].sum() * scale, hidden)[0] / scale


def enlarge(weights, **factors):
    for name, factor in factors.items():
        for key in weights:
            if key.startswith("bert.encoder.layer.1.") and name in key:
                weights[key] *= factor


LARGE = {
    "ordinary": {},
    "large MLP": {"gate_proj": 200, "up_proj": 200},
    "huge MLP": {"gate_proj": 1e4, "up_proj": 1e4},
    "huge values": {"value": 1e5},
}


@pytest.mark.parametrize("factors", LARGE.values(), ids=LARGE)
def test_half_precision_keeps_the_effect_without_overflow(factors):
    model = build(partial(enlarge, **factors)).cut(0)
    full, half = effect(model, "float32"), effect(model, "float16")
    assert 0 < (half - full).norm() < 0.05 * full.norm()


def test_a_large_mlp_is_scaled_and_stays_in_half_precision():
    model = build(partial(enlarge, **LARGE["large MLP"]))
    assert [(block.fits_half, block.shrink > 1) for block in model.blocks] == [
        (True, False),
        (True, True),
        (True, False),
    ]


@pytest.mark.parametrize("scale", [1e-12, 1.0, 1e12])
@pytest.mark.parametrize("factors", [LARGE["ordinary"], LARGE["large MLP"], {"value": 300}])
def test_half_precision_keeps_gradients_of_any_size(scale, factors):
    model = build(partial(enlarge, **factors)).cut(0)
    full, half = gradient(model, "float32", 1.0), gradient(model, "float16", scale)
    assert (half - full).norm() < 0.02 * full.norm()
    assert not half[3].any()


def test_the_gradient_is_the_slope():
    model = build().cut(0)
    state = model.encode(cells())
    step = edit(state, 1, size=1e-2)[1] - state.hidden
    up, down = (model.decode(replace(state, hidden=state.hidden + sign * step))[:3, [1, 5]].sum() for sign in (1, -1))
    close((gradient(model, "float32", 1.0) * step).sum(), (up - down) / 2, rtol=0.01)


# Loading


def test_both_generated_formats_load_alike_and_can_be_found_again(tmp_path, folder, monkeypatch):
    write_checkpoint(tmp_path / "pickled", GENES, safetensors=False)
    monkeypatch.chdir(tmp_path)
    before = torch.get_rng_state()
    model = AidoCell.from_pretrained("pickled", "model/genes.tsv")
    assert torch.equal(before, torch.get_rng_state())
    assert model.source == {
        "family": "AidoCell",
        "source": str(tmp_path / "pickled"),
        "genes": str(folder / "genes.tsv"),
    }
    assert (
        from_source(model.source).fingerprint() == model.fingerprint() == AidoCell.from_pretrained(folder).fingerprint()
    )


def test_precision_is_checked_and_recorded(folder):
    assert from_source(AidoCell.from_pretrained(folder, precision="float16").source).precision == "float16"
    with pytest.raises(ValueError, match="Unknown precision 'bf16'"):
        AidoCell.from_pretrained(folder, precision="bf16")


@pytest.mark.parametrize(("blocks", "block"), [(1, 0), (2, 0), (3, 1), (6, 3), (8, 5), (18, 12)])
def test_the_default_block(blocks, block):
    assert build(blocks=blocks).block == block


def test_a_published_size_has_its_name_and_parameter_count():
    config, weights = random_checkpoint(19_264, width=128, blocks=6, heads=4)
    model = AidoCell(Config.of(config), weights, [str(number) for number in range(19_264)])
    assert (model.name, sum(weight.numel() for weight in model.parameters())) == ("aido-cell-3m", 3_640_125)
    assert build().name == "aido-cell-3x16"


def test_genes_from_a_plain_file_or_a_sequence(folder, caplog):
    (folder / "plain.txt").write_bytes(b"\xef\xbb\xbfNA\r\nH1-0\r\n\r\n")
    assert AidoCell.from_pretrained(folder, folder / "plain.txt").genes == ["NA", "H1-0"]
    assert "fills 2 of 60 positions" in caplog.text
    model = AidoCell.from_pretrained(folder, np.array(GENES))
    assert (model.genes, model.source) == (GENES, None)


@pytest.mark.parametrize(
    ("genes", "message"),
    [([*GENES, "X"], "has 61 genes"), ([], "has 0 genes"), (["A", "B", "A"], "repeats 'A'"), (["A", ""], "Gene 2 ")],
)
def test_a_bad_gene_list_is_refused(folder, genes, message):
    with pytest.raises(ValueError, match=message):
        AidoCell.from_pretrained(folder, genes)


def test_a_missing_gene_list_names_the_argument(folder):
    with pytest.raises(FileNotFoundError, match="genes="):
        AidoCell.from_pretrained(folder, "nowhere.tsv")
    (folder / "genes.tsv").unlink()
    with pytest.raises(ValueError, match=r"positions for 60 genes.*genes="):
        AidoCell.from_pretrained(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"normalization_type": "RMSNorm"}, "normalization_type is 'RMSNorm'"),
        ({"add_linear_bias": True}, "add_linear_bias is True"),
        ({"position_embedding_type": "rope"}, "position_embedding_type is 'rope'"),
        ({"hidden_act": "gelu"}, "hidden_act is 'gelu'"),
        ({"model_type": "bert"}, "model_type is 'bert'"),
        ({"bin_num": None}, "bin_num is None"),
        ({"num_attention_heads": 3}, "multiple of num_attention_heads"),
        ({"num_hidden_layers": 4}, r"missing: bert\.encoder\.layer\.3\."),
        ({"num_hidden_layers": 2}, r"unknown: bert\.encoder\.layer\.2\."),
        ({"intermediate_size": 8}, r"mlp\.gate_proj\.weight is \(40, 16\), not \(8, 16\)"),
    ],
)
def test_another_architecture_is_refused_by_name(folder, change, message):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(ValueError, match=message):
        AidoCell.from_pretrained(folder)


def test_the_licence_is_mentioned_once(folder, caplog):
    aido._mention_licence.cache_clear()
    with caplog.at_level(logging.INFO, "scsteer"):
        AidoCell.from_pretrained(folder)
        AidoCell.from_pretrained(folder)
    assert caplog.text.count("non-commercial") == 1


def test_the_published_gene_list_is_checked_and_cached(tmp_path, monkeypatch):
    import pooch

    genes = [f"G{number}" for number in range(19_264)]
    folder = write_checkpoint(tmp_path / "model", genes, blocks=1)
    table = (folder / "genes.tsv").read_bytes()
    (folder / "genes.tsv").unlink()
    replies = [OSError("unreachable"), table[:100], table]

    def download(url, output_file, _):
        reply = replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        Path(output_file).write_bytes(reply)

    monkeypatch.setattr(pooch, "HTTPDownloader", lambda **_: download)
    monkeypatch.setattr(pooch, "os_cache", lambda _: tmp_path / "cache")
    monkeypatch.setattr(aido_genes, "_GENES_HASH", hashlib.sha256(table).hexdigest())
    for fault in ("could not be downloaded", "wrong hash"):
        with pytest.raises(ConnectionError, match=f"{fault}.*scsteer download.*genes="):
            AidoCell.from_pretrained(folder)
    assert AidoCell.from_pretrained(folder).genes == AidoCell.from_pretrained(folder).genes == genes


def test_the_pinned_hash_is_the_published_lists():
    assert (
        "sha256:" + hashlib.sha256(shared("data/aido_cell_genes.tsv").read_bytes()).hexdigest()
        == aido_genes._GENES_HASH
    )
