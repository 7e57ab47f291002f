"""A small random AIDO.Cell checkpoint in the published layout."""

import json
from pathlib import Path

import torch


def random_checkpoint(n_genes, *, width=16, blocks=3, heads=2, seed=0, mlp=None):
    """The configuration and weights. Every part matters to the output, and attention is far from uniform."""
    generator = torch.Generator().manual_seed(seed)
    mlp, bins = mlp or width * 5 // 2, 100
    config = {
        "model_type": "cellfoundation",
        "hidden_size": width,
        "num_hidden_layers": blocks,
        "num_attention_heads": heads,
        "intermediate_size": mlp,
        "max_position_embeddings": n_genes,
        "position_embedding_type": "absolute",
        "normalization_type": "LayerNorm",
        "layer_norm_eps": 1e-5,
        "add_linear_bias": False,
        "hidden_act": "swiglu",
        "bin_num": bins,
        "bin_alpha": 1.0,
        "mask_token_id": -1,
        "pad_token_id": -2,
    }

    def normal(*shape, scale=1.0):
        return scale * torch.randn(shape, generator=generator)

    def linear(name, outputs, inputs, gain=1.0, bias=False):
        matrix = {f"{name}.weight": normal(outputs, inputs, scale=gain / inputs**0.5)}
        return matrix | ({f"{name}.bias": normal(outputs, scale=0.1)} if bias else {})

    def norm(name):
        return {f"{name}.weight": 1 + normal(width, scale=0.1), f"{name}.bias": normal(width, scale=0.1)}

    weights = {
        **linear("bert.gene_embedding.linear1", bins, 1, bias=True),
        **linear("bert.gene_embedding.linear2", bins, bins, bias=True),
        "bert.gene_embedding.lookup_table.weight": normal(bins, width, scale=2),
        "bert.gene_embedding.mask_embedding.weight": normal(1, width),
        "bert.gene_embedding.pad_embedding.weight": normal(1, width),
        "bert.position_embedding.weight": normal(n_genes + 2, width),
        **norm("bert.encoder.ln"),
        **linear("cls.predictions.transform.dense", width, width, bias=True),
        **norm("cls.predictions.transform.LayerNorm"),
        **linear("cls.predictions.decoder", 1, width, gain=0.5),
        "cls.predictions.bias": torch.ones(1),
    }
    for block in (f"bert.encoder.layer.{number}" for number in range(blocks)):
        weights |= norm(f"{block}.attention.ln") | norm(f"{block}.ln")
        for name in ("self.query", "self.key", "self.value", "output.dense"):
            weights |= linear(f"{block}.attention.{name}", width, width, gain=1.5 if name == "self.query" else 1.0)
        weights |= linear(f"{block}.mlp.gate_proj", mlp, width) | linear(f"{block}.mlp.up_proj", mlp, width)
        weights |= linear(f"{block}.mlp.down_proj", width, mlp, gain=0.5)
    return config, weights


def write_checkpoint(folder, genes, *, width=16, blocks=3, heads=2, seed=0, safetensors=True):
    """Write `config.json`, the weights and `genes.tsv` into `folder`, and return it."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    config, weights = random_checkpoint(len(genes), width=width, blocks=blocks, heads=heads, seed=seed)
    (folder / "config.json").write_text(json.dumps(config))
    rows = ["gene_name\tindex", *(f"{gene}\t{index}" for index, gene in enumerate(genes))]
    (folder / "genes.tsv").write_text("\n".join(rows) + "\n", encoding="utf-8")
    if safetensors:
        from safetensors.torch import save_file

        save_file(weights, folder / "model.safetensors")
    else:
        alias = {"cls.predictions.decoder.bias": weights["cls.predictions.bias"]}
        torch.save(weights | alias, folder / "pytorch_model.bin")
    return folder
