"""The local model: a small denoising network for one data set. It is not a foundation model."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, gelu, layer_norm, linear

from scsteer.models.backbone import Backbone, Batch, Decoder, State
from scsteer.sae.products import product


class LocalModel(Backbone):
    """Variable genes → residual MLP blocks → each gene's share of the cell's counts.

    Its weights, all made by `fit_local`:

    - `inputs`, the variable genes, with their `gain` and `centre` (batches, inputs), their mean in each batch;
    - `embedding` (width, inputs) and `entry` (batches, width);
    - `up` (blocks, 2·width, width), `down` (blocks, width, 2·width), and their biases;
    - `exit` (batches, width), `head` (genes, width), `head_bias` (genes) and `offset` (batches, genes).
    """

    name = "local"
    batch_size = 256

    def __init__(
        self, genes: Sequence[str], weights: Mapping[str, Tensor], covariates: Mapping[str, Sequence[str] | None]
    ) -> None:
        super().__init__()
        self.genes, self.covariates = genes, covariates
        self.weights = nn.ParameterDict({k: nn.Parameter(v, requires_grad=False) for k, v in weights.items()})
        self.n_blocks, self.width = weights["down"].shape[:2]
        self.block = self.n_blocks // 2 - 1

    def encode(self, batch: Batch) -> State:
        batches = next(iter(batch.covariates.values()), torch.zeros_like(batch.seeds))
        embedded = self.embed(batch.counts.index_select(1, self.weights["inputs"]), batch.counts.sum(1), batches)
        return State.of_cells(self.run(embedded, range(self.block + 1)), batches=batches)

    def decode(self, state: State) -> Tensor:
        hidden = self.run(state.hidden[:, 0], range(self.block + 1, self.n_blocks))
        batches = state.context["batches"]
        # No norm comes before the head: it would cancel an edit along the direction that a cell already has.
        logits = self.logits(hidden + embedding(batches, self.weights["exit"]), batches)
        if logits.requires_grad:
            return (logits.softmax(1) * 1e4).log1p()
        return torch.softmax(logits, 1, out=logits).mul_(1e4).log1p_()

    def decoder(self, state: State, genes: Tensor | None = None, touched: Tensor | None = None) -> Decoder:
        is_every_gene = genes is not None and torch.equal(genes, torch.arange(len(self.genes), device=genes.device))
        return super().decoder(state, None if is_every_gene else genes)

    def embed(self, inputs: Tensor, totals: Tensor, batches: Tensor) -> Tensor:
        w = self.weights
        own = batches if len(w["gain"]) > 1 else slice(None)
        centred = normalised(inputs, totals, w["gain"][own]).sub_(w["centre"][own])
        return product(centred, w["embedding"]) + embedding(batches, w["entry"])

    def run(self, hidden: Tensor, blocks: range) -> Tensor:
        w = self.weights
        for block in blocks:
            inner = gelu(linear(layer_norm(hidden, (self.width,)), w["up"][block], w["up_bias"][block]))
            hidden = hidden + linear(inner, w["down"][block], w["down_bias"][block])
        return hidden

    def logits(self, hidden: Tensor, batches: Tensor) -> Tensor:
        w = self.weights
        logits = product(hidden, w["head"], w["head_bias"])
        return logits.add_(embedding(batches, w["offset"])) if len(w["offset"]) > 1 else logits


def normalised(counts: Tensor, totals: Tensor, gain: Tensor) -> Tensor:
    """The model's input: log1p of each gene's share of the cell's counts, times that gene's gain."""
    return (counts * gain).div_(totals.clamp_min(1e-6)[:, None]).log1p_()
