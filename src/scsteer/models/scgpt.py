"""scGPT: a transformer over a cell's detected genes and their binned counts."""

import json
from collections.abc import Mapping
from os import PathLike
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, scaled_dot_product_attention

from scsteer.models.backbone import Backbone, Batch, Decoder, State, through
from scsteer.models.checkpoints import fetch, load_strictly, pinned, read_weights, recorded
from scsteer.models.tokens import attention_bias, padded, two_thirds_up, working_bytes

_SIZES = ("embsize", "nheads", "d_hid", "nlayers", "n_bins", "max_seq_len")
# Settings that would change the arithmetic without changing a weight's name.
_SUPPORTED = {"input_style": "binned", "input_emb_style": "continuous", "cell_emb_style": "cls", "pre_norm": False}
# Heads that play no part in the MVC read-out.
_UNUSED = ("decoder.fc.", "cls_decoder.", "flag_encoder.")


class ScGPT(Backbone):
    """scGPT, read out through its MVC head: the bin that each gene would fall in if it were detected.

    That is a rank within the cell. It is not expression.
    """

    name = "scGPT"
    species = "human"
    gene_tokens = True
    output = "bin that scGPT expects if the gene is detected, not expression"
    batch_size = 32

    queries: Tensor

    def __init__(self, args: Mapping[str, Any], vocabulary: Mapping[str, int]) -> None:
        super().__init__()
        self.genes = sorted((name for name in vocabulary if not name.startswith("<")), key=vocabulary.__getitem__)
        self.token_of_gene = np.array([vocabulary[gene] for gene in self.genes], dtype=np.int64)
        self.cls, self.pad, self.pad_value = vocabulary["<cls>"], vocabulary["<pad>"], args.get("pad_value", -2)
        self.width, self.feed_forward = args["embsize"], args["d_hid"]
        self.n_bins, self.max_tokens = args["n_bins"], args["max_seq_len"]
        # The last block is no place to cut: after it, the head reads <cls> alone.
        self.n_blocks = args["nlayers"] - 1
        self.block = two_thirds_up(args["nlayers"])

        # Modules carry the names that they have in the published weights.
        width = self.width
        self.encoder = nn.ModuleDict(
            {"embedding": nn.Embedding(len(vocabulary), width), "enc_norm": nn.LayerNorm(width)}
        )
        self.value_encoder = nn.ModuleDict(
            {"linear1": nn.Linear(1, width), "linear2": nn.Linear(width, width), "norm": nn.LayerNorm(width)}
        )
        self.layers = nn.ModuleList(_Block(width, args["nheads"], args["d_hid"]) for _ in range(args["nlayers"]))
        self.mvc_decoder = nn.ModuleDict(
            {"gene2query": nn.Linear(width, width), "W": nn.Linear(width, width, bias=False)}
        )
        self.register_buffer("queries", None, persistent=False)

    @classmethod
    def from_pretrained(cls, source: str | PathLike[str], *, revision: str | None = None) -> Self:
        """Load scGPT from the Hugging Face Hub or a folder.

        Parameters
        ----------
        source
            A Hub id, such as `"wanglab/scGPT-human"`, or a folder, with `args.json`, `vocab.json` and `best_model.pt`.
        revision
            The Hub revision of `source`. By default a pinned commit of the published model. The commit is recorded.
        """
        revision = pinned(source, revision, "args.json")
        args, vocabulary = (
            json.loads(fetch(source, name, revision=revision).read_bytes()) for name in ("args.json", "vocab.json")
        )
        _check_settings(args, vocabulary, source)
        path = fetch(source, "best_model.pt", revision=revision)
        weights = {
            name.removeprefix("transformer_encoder.").replace("in_proj_", "Wqkv."): tensor
            for name, tensor in read_weights(path).items()
            if not name.startswith(_UNUSED)
        }
        with torch.device("meta"):
            model = cls(args, vocabulary)
        load_strictly(model, weights, path)
        head = model.mvc_decoder
        model.queries = head["gene2query"](model._embed(torch.from_numpy(model.token_of_gene))).sigmoid()
        model.source = {"family": "ScGPT", "source": recorded(source), **({"revision": revision} if revision else {})}
        return model

    def cut(self, block: int | None) -> Self:
        if block == self.n_blocks and not isinstance(block, bool):
            raise ValueError(
                f"After scGPT's last block ({block}) its output reads <cls> alone, so an edit to a gene's token would "
                f"change nothing. Pass a block from 0 to {self.n_blocks - 1}."
            )
        return super().cut(block)

    def encode(self, batch: Batch) -> State:
        genes, values = [], []
        for cell, seed in zip(batch.counts.cpu().numpy(), batch.seeds.tolist(), strict=True):
            rng = np.random.default_rng(seed % 2**64)
            detected = np.flatnonzero(cell > 0)
            bins = binned(cell[detected], rng.random(len(detected)), self.n_bins)
            kept = np.sort(rng.permutation(len(detected))[: self.max_tokens - 1])
            genes.append(np.r_[-1, detected[kept]])
            values.append(np.r_[self.pad_value, bins[kept]].astype(np.float32))

        device = batch.counts.device
        ids = padded([np.r_[self.cls, self.token_of_gene[row[1:]]] for row in genes], self.pad, device)
        value = self.value_encoder["linear1"](padded(values, self.pad_value, device).clamp_max(512)[..., None])
        hidden = self._embed(ids) + self.value_encoder["norm"](self.value_encoder["linear2"](value.relu()))
        padding = ids == self.pad
        hidden = through(self.layers[: self.block + 1], hidden, attention_bias(padding))
        return State(hidden, padded(genes, -1, device), padding)

    def decode(self, state: State) -> Tensor:
        return self._cell(state.hidden, state.padding) @ self.queries.T

    def decoder(self, state: State, genes: Tensor | None = None, touched: Tensor | None = None) -> Decoder:
        queries = self.queries if genes is None else self.queries[genes]
        return lambda rows, hidden: self._cell(hidden, state.padding[rows]) @ queries.T

    def cell_bytes(self) -> int:
        return working_bytes(min(self.max_tokens, len(self.genes) + 1), self.width, self.feed_forward, len(self.genes))

    def _embed(self, ids: Tensor) -> Tensor:
        return self.encoder["enc_norm"](self.encoder["embedding"](ids))

    def _cell(self, hidden: Tensor, padding: Tensor) -> Tensor:
        """The vector whose product with a gene's query is that gene's output."""
        bias = attention_bias(padding)
        last: Any
        *between, last = self.layers[self.block + 1 :]
        return last.first_token(through(between, hidden, bias), bias) @ self.mvc_decoder["W"].weight


class _Block(nn.Module):
    def __init__(self, width: int, heads: int, feed_forward: int) -> None:
        super().__init__()
        self.heads = heads
        self.self_attn = nn.ModuleDict({"Wqkv": nn.Linear(width, 3 * width), "out_proj": nn.Linear(width, width)})
        self.linear1, self.linear2 = nn.Linear(width, feed_forward), nn.Linear(feed_forward, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)

    def forward(self, hidden: Tensor, bias: Tensor) -> Tensor:
        query, key, value = self.self_attn["Wqkv"](hidden).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self._finish(hidden, scaled_dot_product_attention(query, key, value, bias).transpose(1, 2))

    def first_token(self, hidden: Tensor, bias: Tensor) -> Tensor:
        """`forward(hidden, bias)[:, 0]`. With one query, no token's key or value has to be formed."""
        projection: Any = self.self_attn["Wqkv"]
        to_query, to_key, to_value = projection.weight.unflatten(0, (3, self.heads, -1))
        query_bias, _, value_bias = projection.bias.unflatten(0, (3, self.heads, -1))  # softmax ignores the keys' bias
        query = linear(hidden[:, 0], to_query.flatten(0, 1)).unflatten(-1, (self.heads, -1)) + query_bias
        probe = torch.einsum("chd,hdw->chw", query, to_key) * query.shape[-1] ** -0.5
        attended = (probe @ hidden.mT + bias[:, 0]).softmax(-1) @ hidden
        return self._finish(hidden[:, 0], torch.einsum("chw,hdw->chd", attended, to_value) + value_bias)

    def _finish(self, hidden: Tensor, heads: Tensor) -> Tensor:
        hidden = self.norm1(hidden + self.self_attn["out_proj"](heads.flatten(-2)))
        return self.norm2(hidden + self.linear2(self.linear1(hidden).relu()))


def binned(counts: np.ndarray, draws: np.ndarray, n_bins: int) -> np.ndarray:
    """The quantile bins, from 1, of a cell's non-zero counts. Uniform `draws` spread ties over the bins they span."""
    if not len(counts):
        return counts
    edges = np.quantile(counts.astype(np.float64), np.linspace(0, 1, n_bins - 1))
    below, up_to = np.searchsorted(edges, counts, "left"), np.searchsorted(edges, counts, "right")
    return np.ceil(up_to - draws * (up_to - below))


def _check_settings(args: Mapping[str, Any], vocabulary: Mapping[str, int], source: object) -> None:
    faults = [f"args.json has no {key}" for key in _SIZES if not isinstance(args.get(key), int)]
    faults += [f"{key} is {args[key]!r}, not {to!r}" for key, to in _SUPPORTED.items() if args.get(key, to) != to]
    faults += [f"vocab.json has no {token}" for token in ("<cls>", "<pad>") if token not in vocabulary]
    if set(vocabulary.values()) != set(range(len(vocabulary))):
        faults.append("vocab.json does not number its tokens from 0 on")
    if args.get("nlayers") == 1:
        faults.append("it has one block, and an edit needs a block after it")
    if faults:
        raise ValueError(
            f"{source} is not an scGPT checkpoint that scsteer can run ({'; '.join(faults)}). "
            "Pass a pretrained one in the published layout, such as whole-human."
        )
