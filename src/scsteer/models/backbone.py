"""The Backbone protocol: a model cut in two at a block."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

LOG_EXPRESSION = "log1p of counts per 10,000"


@dataclass(frozen=True)
class Batch:
    """Some cells, ready for a model."""

    counts: Tensor
    """Raw counts (cells, genes), float32, in the order of the model's `genes`; 0 for a gene that the data lacks."""
    seeds: Tensor
    """A number for each cell that depends on that cell alone. Any randomness in `encode` must come from it."""
    covariates: Mapping[str, Tensor] = field(default_factory=dict)
    """Each of the model's `covariates` (cells,): int64 codes for categories, float32 for numbers."""


@dataclass(frozen=True)
class State:
    """Cells halfway through a model. A cell-level model has one token, with no gene."""

    hidden: Tensor
    """The hidden state (cells, tokens, width), float32."""
    genes: Tensor
    """The gene on each token (cells, tokens), as a position in the model's `genes`; -1 where there is none."""
    padding: Tensor
    """Which tokens are padding (cells, tokens). They are never edited or learned from."""
    context: Mapping[str, Tensor] = field(default_factory=dict)
    """Whatever else the decoder needs, each with cells as its first dimension."""

    @classmethod
    def of_cells(cls, hidden: Tensor, **context: Tensor) -> Self:
        """The state of a cell-level model, from one vector for each cell."""
        genes = torch.full((len(hidden), 1), -1, device=hidden.device)
        return cls(hidden[:, None], genes, torch.zeros_like(genes, dtype=torch.bool), context)

    @classmethod
    def joined(cls, states: Sequence["State"]) -> Self:
        """The cells of several states that have the same number of tokens."""
        hidden, genes, padding = (
            torch.cat([getattr(s, name) for s in states]) for name in ("hidden", "genes", "padding")
        )
        return cls(
            hidden, genes, padding, {name: torch.cat([s.context[name] for s in states]) for name in states[0].context}
        )

    def take(self, rows: Tensor | slice) -> Self:
        """The same for some of the cells."""
        context = {name: value[rows] for name, value in self.context.items()}
        return type(self)(self.hidden[rows], self.genes[rows], self.padding[rows], context)

    def to(self, device: torch.device | str) -> Self:
        """The same on another device."""
        context = {name: value.to(device) for name, value in self.context.items()}
        return type(self)(self.hidden.to(device), self.genes.to(device), self.padding.to(device), context)


Decoder = Callable[[Tensor, Tensor], Tensor]
"""From cell numbers within a state, and those cells' hidden states, to their output, as a new tensor."""


class Backbone(nn.Module, ABC):
    """A single-cell model, cut in two at `block`.

    To steer your own, subclass this, set `name`, `genes` and `width`, and write `encode` and `decode`.
    :func:`scsteer.tl.check_model` tests the result.
    """

    name: str
    """What summaries and figures call the model."""
    genes: Sequence[str]
    """Symbols or Ensembl ids: the columns of `Batch.counts` and of the output."""
    width: int
    """The length of a token's hidden state."""
    gene_tokens: bool = False
    """Whether a cell has a token for each of its genes, and not one in all."""
    n_tokens: int | None = None
    """Set if every cell has this many gene tokens, whatever it expresses."""
    n_blocks: int = 1
    block: int = 0
    """The block, counted from 0, whose output `encode` returns."""
    output: str = LOG_EXPRESSION
    """The output's scale, in words. Fold changes and DESeq2 need the default."""
    species: str | None = None
    """Set if the model knows one species only."""
    covariates: Mapping[str, Sequence[str] | None] = {}
    """The `obs` columns that the model reads, each with its categories in code order, or None for a number."""
    layer: str | None = None
    """The layer that the model was trained on, or `"X"`, if it knows."""
    source: Mapping[str, str] | None = None
    """What loads the model again: its `family`, and the arguments of that family's `from_pretrained`."""
    batch_size: int = 128
    """The most cells worth running together; fewer run where memory is short."""

    @abstractmethod
    def encode(self, batch: Batch) -> State:
        """Run cells to the output of `block`. A cell's state must not depend on the others in its batch."""

    @abstractmethod
    def decode(self, state: State) -> Tensor:
        """Run on to the output (cells, genes), differentiably in `state.hidden`."""

    def decoder(self, state: State, genes: Tensor | None = None, touched: Tensor | None = None) -> Decoder:
        """A function that decodes edited copies of `state`, for `genes` alone if they are given.

        A model overrides this to share work between edits: none changes a token outside `touched` (cells, tokens).
        `touched` is None where gradients are wanted or only one pass will be made.
        """

        def decode(rows: Tensor, hidden: Tensor) -> Tensor:
            output = self.decode(replace(state.take(rows), hidden=hidden))
            return output if genes is None else output.index_select(1, genes)

        return decode

    def locate(self, names: Sequence[str]) -> np.ndarray:
        """Each name's position in `genes` by the makers' own table, or -1 to leave it to scsteer's matching.

        Columns that this sends to one gene are summed.
        """
        return np.full(len(names), -1)

    def cell_bytes(self) -> int:
        """Roughly the working memory that one cell needs."""
        tokens = len(self.genes) if self.gene_tokens else 1
        return 64 * (tokens * self.width + len(self.genes))

    def cut(self, block: int | None) -> Self:
        """The same weights, cut at another block."""
        if block is None:
            return self
        check_block(block, self.n_blocks, self.name)
        other = copy.copy(self)
        other.block = int(block)
        return other

    def fingerprint(self) -> str:
        """A hash of the weights and genes, the same on every device."""
        digest = hashlib.sha256("\n".join(self.genes).encode())
        for _, tensor in sorted(self.state_dict().items()):
            digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()[:32]


def check_block(block: object, n_blocks: int, name: str) -> None:
    if block is not None and (
        isinstance(block, bool) or not isinstance(block, int | np.integer) or not 0 <= block < n_blocks
    ):
        raise ValueError(f"{name} has no block {block!r}: pass a block from 0 to {n_blocks - 1}.")


def through(blocks: Iterable[Callable[..., Tensor]], hidden: Tensor, *arguments: Any) -> Tensor:
    """Run blocks in turn. A backward pass recomputes each one, so it holds one block's activations at a time."""
    for block in blocks:
        if torch.is_grad_enabled() and hidden.requires_grad:
            hidden = checkpoint(block, hidden, *arguments, use_reentrant=False, preserve_rng_state=False)
        else:
            hidden = block(hidden, *arguments)
    return hidden
