"""Small random Geneformer and scGPT checkpoints in the published layouts, and cells to run through them."""

import copy
import json
import pickle
from dataclasses import replace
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


def tiny_cells(symbols, n_cells=48):
    """Two kinds of cell from three donors, with the genes in another order than the model's and one cell empty."""
    import anndata as ad
    import pandas as pd

    counts = random_counts(n_cells, len(symbols))
    counts[0] += 1  # so that every gene is expressed, and has a row in the tables
    counts[5] = 0
    obs = {"kind": pd.Categorical(["a", "b"] * (n_cells // 2)), "donor": pd.Categorical(list("xyz") * (n_cells // 3))}
    names = [f"cell{i}" for i in range(n_cells)]
    return ad.AnnData(counts, pd.DataFrame(obs, index=names), pd.DataFrame(index=symbols[::-1]))


def run_every_verb(adata, model, folder):
    """Take `adata` through the verbs, and compare what they store with the model run by hand."""
    import anndata as ad

    import scsteer as ss
    from scsteer.models.registry import as_backbone

    backbone, genes = as_backbone(model), list(adata.var_names)
    given = {} if backbone.source else {"model": model}
    sets = {"first": genes[:20], "second": genes[20:40]}
    ss.tl.check_model(adata, model)
    ss.tl.learn_features(adata, model, n_features=16, k=4, gene_sets=sets)
    ss.tl.annotate_features(adata, gene_sets=sets | {"third": genes[40:]})
    feature = ss.get.features(adata)["n_cells"].idxmax()
    adata.write_h5ad(folder / "features.h5ad")
    adata = ad.read_h5ad(folder / "features.h5ad")

    ss.tl.steer_feature(adata, feature, 3, groupby="kind", **given)
    ss.tl.steer_feature(adata, feature, 3, batch_size=1, key_added="singly", **given)
    change = adata.layers["steered"] - adata.layers["steered_baseline"]
    assert np.abs(change).max() > 0.01
    for layer in ("", "_baseline"):
        np.testing.assert_allclose(adata.layers["singly" + layer], adata.layers["steered" + layer], atol=1e-4)
    effects = ss.get.genes(adata, "singly").set_index("gene")["effect"]
    np.testing.assert_allclose(effects[genes], change[adata.obs["singly_edit"] > 0].mean(0), atol=1e-4)
    assert ss.get.summary(adata)["output"] == backbone.output

    ss.tl.rank_genes(adata, method="wilcoxon", **given)
    ss.tl.enrich(adata, "singly", gene_sets=sets)
    ss.tl.test_specificity(adata, "singly", n_controls=4, **given)
    assert ss.get.genes(adata, "singly")["pval_control"].between(0.2, 1).all()
    ss.tl.compare_observed(adata, "kind", "a", "singly")
    assert ss.get.stacked(adata, "singly").n_obs == 2 * (adata.obs["singly_edit"] > 0).sum()

    ss.tl.sweep(adata, feature, [0.99, 1.01, 3], term="first", n_controls=0, **given)
    swept = ss.get.genes(adata, "sweep").pivot(index="gene", columns="alpha", values="effect")
    np.testing.assert_allclose(swept.loc[genes, 3], effects[genes], atol=1e-4)
    ss.tl.screen_features(adata, genes=genes[:5], **given)
    slope = (swept.iloc[:, 1] - swept.iloc[:, 0])[genes[:5]].mean() / 0.02 * (adata.obs["singly_edit"] > 0).mean()
    assert ss.get.features(adata, key="screen").loc[feature, "effect"] == pytest.approx(slope, rel=0.1, abs=1e-4)
    ss.tl.steer_towards(adata, "kind", "a", "b", max_features=3, key_added="towards", **given)
    assert np.isfinite(ss.get.summary(adata, "towards")["gap_closed"])

    ss.tl.save_features(adata, folder / "saved")
    again = ad.AnnData(adata.X, adata.obs[["kind", "donor"]], adata.var[[]])
    ss.tl.load_features(again, folder / "saved", gene_sets=sets, **given)
    np.testing.assert_allclose(again.obsm["X_sae"].toarray(), adata.obsm["X_sae"].toarray(), atol=1e-5)
    assert ss.tl.compare_features(adata, again).loc[feature, "match"] == feature
    return adata


def assert_padding_is_inert(model, symbols):
    """With huge values on padding, the features, their genes and an edit are what they were, and it is not edited."""
    import scsteer as ss

    marked = []

    class Poisoned(type(model)):
        def encode(self, batch):
            state = super().encode(batch)
            return replace(state, hidden=state.hidden.masked_fill(state.padding[..., None], 1000))

        def decoder(self, state, genes=None, touched=None):
            decode = super().decoder(state, genes, touched)

            def watched(rows, hidden):
                marked.append(hidden.detach()[state.padding[rows]])
                return decode(rows, hidden)

            return watched

    poisoned = copy.copy(model)
    poisoned.__class__ = Poisoned
    clean, dirty = tiny_cells(symbols), tiny_cells(symbols)
    for adata, backbone in ((clean, model), (dirty, poisoned)):
        ss.tl.learn_features(adata, backbone, n_features=16, k=4, gene_sets=None)
        feature = ss.get.features(adata)["n_cells"].idxmax()
        for mode in ("scale", "add", "set"):
            ss.tl.steer_feature(adata, feature, 2, mode=mode, key_added=mode, model=backbone, n_controls=2)

    np.testing.assert_array_equal(dirty.uns["scsteer"]["sae"]["decoder"], clean.uns["scsteer"]["sae"]["decoder"])
    assert ss.get.features(dirty).equals(ss.get.features(clean))
    assert dirty.uns["scsteer"]["fit"] == clean.uns["scsteer"]["fit"]
    for mode in ("scale", "add", "set"):
        np.testing.assert_allclose(dirty.layers[mode], clean.layers[mode], atol=1e-5)
        np.testing.assert_allclose(dirty.obs[f"{mode}_edit"], clean.obs[f"{mode}_edit"], atol=1e-6)
    assert torch.cat(marked).unique().tolist() == [1000]
