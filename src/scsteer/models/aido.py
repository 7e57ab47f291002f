"""AIDO.Cell: a transformer with one token for each of 19,264 human genes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Literal, Self, cast

import torch
from torch import Tensor, nn

from scsteer._messages import logger, unknown
from scsteer.models.aido_genes import N_GENES, check_genes, default_genes, read_genes
from scsteer.models.aido_network import Block, Config, Embedding, Head, ScaledGradient
from scsteer.models.attention import can_split
from scsteer.models.backbone import Backbone, Batch, Decoder, State, through
from scsteer.models.checkpoints import fetch, load_strictly, pinned, read_weights, recorded

Precision = Literal["auto", "float32", "float16"]

# Blocks, width, heads, MLP width and genes.
_PUBLISHED_SIZES = {
    (6, 128, 4, 320, N_GENES): "aido-cell-3m",
    (8, 256, 8, 640, N_GENES): "aido-cell-10m",
    (18, 640, 20, 1664, N_GENES): "aido-cell-100m",
}
# From our names for the weights to the checkpoint's, applied in turn.
_PUBLISHED_NAMES = {
    "embedding.linear": "bert.gene_embedding.linear",
    "embedding.bins": "bert.gene_embedding.lookup_table.weight",
    "embedding.mask": "bert.gene_embedding.mask_embedding.weight",
    "embedding.pad": "bert.gene_embedding.pad_embedding.weight",
    "embedding.positions": "bert.position_embedding.weight",
    "blocks.": "bert.encoder.layer.",
    ".attention_norm.": ".attention.ln.",
    ".mix.": ".attention.output.dense.",
    ".mlp_norm.": ".ln.",
    **{f".{name}.": f".attention.self.{name}." for name in ("query", "key", "value")},
    **{f".{name}.": f".mlp.{name}_proj." for name in ("gate", "up", "down")},
    "head.final_norm": "bert.encoder.ln",
    "head.dense": "cls.predictions.transform.dense",
    "head.norm": "cls.predictions.transform.LayerNorm",
    "head.out.weight": "cls.predictions.decoder.weight",
    "head.out.bias": "cls.predictions.bias",
}
# With more of a cell's tokens touched, sharing the first block's attention saves less than it costs.
_MOST_TOUCHED = 0.5


class AidoCell(Backbone):
    """AIDO.Cell, also published as GB.Cell. Load it with :meth:`from_pretrained`.

    Cells run one at a time. One cell's tokens fill a GPU, and its result is then the same in any batch, to the bit.
    """

    gene_tokens = True
    species = "human"
    precision: Precision = "auto"
    """The precision of the blocks' products. `"auto"` is float16 on CUDA and float32 elsewhere."""

    def __init__(
        self, config: Config, weights: Mapping[str, Tensor], genes: Sequence[str], origin: object = "the checkpoint"
    ) -> None:
        super().__init__()
        self.config, self.genes = config, list(genes)
        self.width, self.n_blocks = config.hidden_size, config.num_hidden_layers
        self.name = _PUBLISHED_SIZES.get(astuple(config)[:5], f"aido-cell-{self.n_blocks}x{self.width}")
        self.block = max(0, min(round(self.n_blocks * 13 / 18), self.n_blocks - 1) - 1)
        self.n_tokens = len(self.genes) + 2
        self.batch_size = min(128, 1 + 2**16 // self.n_tokens)
        with torch.device("meta"):
            blocks = [Block(config) for _ in range(self.n_blocks)]
            self.embedding, self.blocks, self.head = Embedding(config), nn.ModuleList(blocks), Head(config)
        load_strictly(self, _without_alias(weights), origin, rename=_published_name)
        for block in blocks:
            block.guard_against_overflow()

    @classmethod
    def from_pretrained(
        cls,
        source: str | PathLike[str],
        genes: str | PathLike[str] | Sequence[str] | None = None,
        *,
        precision: Precision = "auto",
        revision: str | None = None,
    ) -> Self:
        """Load a checkpoint, without running any code from it.

        Parameters
        ----------
        source
            A Hugging Face Hub id, or a folder with `config.json` and `model.safetensors` or `pytorch_model.bin`.
        genes
            The genes that the checkpoint was trained on, in its order: a file with a name at the start of each line,
            such as the published table, or the names themselves. By default the folder's `genes.tsv` if it has one,
            and otherwise the published list, which is downloaded. A model that was given names, not a file, cannot
            be loaded again from a saved result: hand it back through `model=`.
        precision
            The precision of the blocks' products. `"auto"` is float16 on CUDA and float32 elsewhere.
        revision
            The Hub revision of `source`. By default a pinned commit of the 100M model, and the newest of the others.
            The commit is recorded.

        Returns
        -------
        The model, cut at block 12 of 18, or at about the same depth in another size.
        """
        _dtype(precision, torch.device("cpu"))  # refuses a bad value before any download
        revision = pinned(source, revision, "config.json")
        config = Config.read(fetch(source, "config.json", revision=revision))
        record = {"family": "AidoCell", "source": recorded(source), **({"revision": revision} if revision else {})}
        if isinstance(genes, str | PathLike):
            record["genes"] = str(Path(genes).expanduser().resolve())
            names = read_genes(Path(record["genes"]))
        elif genes is None:
            names = read_genes(default_genes(Path(record["source"]), config))
        else:
            names = [str(gene) for gene in genes]
        check_genes(names, config)
        path = fetch(source, "model.safetensors", "pytorch_model.bin", revision=revision)
        model = cls(config, read_weights(path), names, path)
        model.precision = precision
        if genes is None or "genes" in record:
            model.source = record if precision == "auto" else record | {"precision": precision}
        _mention_licence()
        return model

    def encode(self, batch: Batch) -> State:
        dtype, blocks = _dtype(self.precision, batch.counts.device), self.blocks[: self.block + 1]
        hidden = torch.stack([through(blocks, self.embedding(token_values(cell)), dtype) for cell in batch.counts])
        genes = torch.arange(hidden.shape[1], device=hidden.device)
        genes = genes.where(genes < len(self.genes), -1).expand(len(hidden), -1)
        return State(hidden, genes, torch.zeros_like(genes, dtype=torch.bool))

    def decode(self, state: State) -> Tensor:
        return torch.stack([self._decode_cell(cell) for cell in state.hidden])

    def decoder(self, state: State, genes: Tensor | None = None, touched: Tensor | None = None) -> Decoder:
        prepared: dict[int, Callable[[Tensor], Tensor]] = {}
        device, later = state.hidden.device, self._later_blocks()
        if touched is not None and later and can_split(device, self.width // self.config.num_attention_heads):
            for row, share in enumerate(touched.float().mean(1).tolist()):
                if 0 < share <= _MOST_TOUCHED:
                    prepared[row] = later[0].prepared(state.hidden[row], touched[row], _dtype(self.precision, device))

        def decode(rows: Tensor, hidden: Tensor) -> Tensor:
            firsts = map(prepared.get, rows.tolist()) if prepared else [None] * len(hidden)
            cells = zip(hidden, firsts, strict=True)
            return torch.stack([self._decode_cell(cell, genes, first) for cell, first in cells])

        return decode

    def cell_bytes(self) -> int:
        return 4 * (len(self.genes) + 2) * (12 * self.width + 3 * self.config.intermediate_size + self.config.bin_num)

    def _later_blocks(self) -> list[Block]:
        return cast(list[Block], list(self.blocks)[self.block + 1 :])

    def _decode_cell(
        self, hidden: Tensor, genes: Tensor | None = None, first: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """One cell's output for `genes`, with `first` standing in for the first block after the cut."""
        dtype, blocks = _dtype(self.precision, hidden.device), self._later_blocks()
        if first is not None:
            hidden, blocks = first(hidden), blocks[1:]
        if blocks:
            steps = [partial(block, dtype=dtype, wanted=genes if block is blocks[-1] else None) for block in blocks]
            if dtype == torch.float16 and torch.is_grad_enabled() and hidden.requires_grad:
                hidden = ScaledGradient.apply(partial(through, steps), hidden)
            else:
                hidden = through(steps, hidden)
        elif genes is not None:
            hidden = hidden[genes]
        output = through([self.head], hidden)
        return output[: len(self.genes)] if genes is None else output


def token_values(counts: Tensor) -> Tensor:
    """The model's input (..., genes + 2) from counts: log expression, then the cell's depth twice."""
    total = counts.sum(-1, keepdim=True)
    depth = total.log10().clamp(5, 20)
    return torch.cat([torch.log1p(counts / total.where(total > 0, 1) * 1e4), depth, depth], -1)


def _dtype(precision: str, device: torch.device) -> torch.dtype:
    auto = torch.float16 if device.type == "cuda" else torch.float32
    dtypes = {"auto": auto, "float32": torch.float32, "float16": torch.float16}
    if precision not in dtypes:
        raise unknown("precision", precision, dtypes)
    return dtypes[precision]


def _published_name(name: str) -> str:
    for ours, theirs in _PUBLISHED_NAMES.items():
        name = name.replace(ours, theirs)
    return name


def _without_alias(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The head's last bias is one parameter, which a file holds under either of two names, or both."""
    weights = dict(weights)
    alias = weights.pop("cls.predictions.decoder.bias", None)
    if alias is not None and not torch.equal(weights.setdefault("cls.predictions.bias", alias), alias):
        raise ValueError("cls.predictions.bias and cls.predictions.decoder.bias differ, but are one parameter.")
    return weights


@cache
def _mention_licence() -> None:
    logger.warning(
        "AIDO.Cell's published weights are under the GenBio AI Community License, which allows non-commercial use "
        "only. That extends to the model's outputs, and so may cover features learned from them."
    )
