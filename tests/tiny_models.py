"""Small random Geneformer and scGPT checkpoints in the published layouts, and cells to run through them."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

from scsteer.models import Batch


def random_counts(n_cells, n_genes, seed=0):
    """Cells of two kinds and of very different depths, so that their lengths differ."""
    rng = np.random.default_rng(seed)
    levels = rng.lognormal(-1, 1.2, n_genes) * rng.lognormal(0, 0.5, (2, n_genes))
    return rng.poisson(levels[np.arange(n_cells) % 2] * rng.uniform(0.3, 2, (n_cells, 1))).astype(np.float32)


def as_batch(counts, **covariates):
    return Batch(torch.as_tensor(counts, dtype=torch.float32), torch.arange(len(counts)) - 2, covariates)


def write_bert(folder, n_tokens, *, width=16, blocks=3, heads=2, positions=4096, feed_forward=None, spread=0.3):
    """Save a random BertForMaskedLM with transformers itself, and return it."""
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(
        vocab_size=n_tokens,
        hidden_size=width,
        num_hidden_layers=blocks,
        num_attention_heads=heads,
        intermediate_size=feed_forward or 2 * width,
        max_position_embeddings=positions,
        hidden_act="relu",
        initializer_range=spread,
    )
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        bert = transformers.BertForMaskedLM(config).eval()
        for name, parameter in bert.named_parameters():
            if name.endswith("bias"):
                parameter.normal_(std=0.1)
    bert.save_pretrained(folder)
    return bert


def write_geneformer(folder, symbols, *, ids=None, version=2, **sizes):
    """Write a model, with its dictionaries under it, and return the BertForMaskedLM."""
    ids = [f"ENSG9{i:010}" for i in range(len(symbols))] if ids is None else list(ids)
    specials = ["<pad>", "<mask>", "<cls>", "<eos>"][: 2 * version]
    by_symbol = dict(zip(map(str, symbols), ids, strict=True))
    tables = {
        "token_dictionary": {name: token for token, name in enumerate([*specials, *ids])},
        "gene_median_dictionary": dict(zip(ids, np.random.default_rng(0).uniform(1, 4, len(ids)), strict=True)),
        "ensembl_mapping_dict": {i: i for i in ids} | {s.upper(): i for s, i in by_symbol.items() if version == 2},
        "gene_name_id_dict": by_symbol,
    }
    bert = write_bert(folder, len(specials) + len(ids), **sizes)
    (Path(folder) / "geneformer").mkdir()
    for name, table in tables.items():
        (Path(folder) / f"geneformer/{name}_gc{104 if version == 2 else 30}M.pkl").write_bytes(pickle.dumps(table))
    return bert


def write_scgpt(folder, symbols, *, width=16, blocks=3, heads=2, positions=1200):
    """Write a checkpoint whose blocks are torch's own encoder layers, and return those."""
    folder, nn = Path(folder), torch.nn
    folder.mkdir(parents=True, exist_ok=True)
    vocabulary = {name: token for token, name in enumerate([*map(str, symbols), "<pad>", "<cls>", "<eoc>"])}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        layers = nn.ModuleList(nn.TransformerEncoderLayer(width, heads, width, batch_first=True) for _ in range(blocks))
        parts = {
            "encoder.embedding": nn.Embedding(len(vocabulary), width),
            "encoder.enc_norm": nn.LayerNorm(width),
            "value_encoder.linear1": nn.Linear(1, width),
            "value_encoder.linear2": nn.Linear(width, width),
            "value_encoder.norm": nn.LayerNorm(width),
            "transformer_encoder.layers": layers,
            "mvc_decoder.gene2query": nn.Linear(width, width),
            "mvc_decoder.W": nn.Linear(width, width, bias=False),
        }
    weights = {f"{part}.{name}": value for part, module in parts.items() for name, value in module.state_dict().items()}
    args = {
        "embsize": width,
        "nheads": heads,
        "d_hid": width,
        "nlayers": blocks,
        "n_bins": 51,
        "max_seq_len": positions,
    }
    torch.save(weights, folder / "best_model.pt")
    (folder / "args.json").write_text(json.dumps(args | {"pad_value": -2}))
    (folder / "vocab.json").write_text(json.dumps(vocabulary))
    return {name: module.eval() for name, module in parts.items()}


def trained_scvi(adata, setup=None, *, epochs=1, **options):
    """An SCVI model after a little training. Lightning's own loop would take seconds to start."""
    scvi = pytest.importorskip("scvi")
    scvi.model.SCVI.setup_anndata(adata, **(setup or {}))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = scvi.model.SCVI(adata, **{"n_hidden": 16, "n_latent": 6} | options)
        optimiser = torch.optim.Adam(model.module.parameters(), 1e-2)
        batches = list(scvi.dataloaders.AnnDataLoader(model.adata_manager, batch_size=128))
        for tensors in batches * epochs:
            optimiser.zero_grad()
            model.module(tensors)[2].loss.backward()
            optimiser.step()
    model.is_trained = True
    model.module.eval()
    return model
