"""The one engine: encode a batch once, then decode the same rows once unedited and once for each edit."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from scsteer.models.backbone import Backbone, State
from scsteer.sae.autoencoder import SAE
from scsteer.steering.edits import Edit


class Outcome(NamedTuple):
    """What one edit did to the cells that it reached."""

    rows: Tensor
    baseline: Tensor
    steered: Tensor
    size: Tensor
    """The length of each cell's edit, relative to its hidden state's."""


class Steering:
    """Edits of the same features, ready to decode for one batch's `state`.

    Only `chosen` cells are edited: (cells) or (edits, cells). With `everyone`, `baseline` has a row for every cell.
    """

    def __init__(
        self,
        model: Backbone,
        sae: SAE,
        state: State,
        edits: Sequence[Edit],
        *,
        chosen: Tensor | None = None,
        genes: Tensor | None = None,
        everyone: bool = False,
    ) -> None:
        self.sae, self.state, self.edits = sae, state, edits
        activations = sae.encode(state.hidden).of(edits[0].features, sae.n_features)
        self.amounts = [edit.amounts(state, activations) for edit in edits]
        if chosen is not None:
            by_edit = chosen.expand(len(edits), -1)
            self.amounts = [
                amounts * cells[:, None, None] for amounts, cells in zip(self.amounts, by_edit, strict=True)
            ]
        self.active = (activations != 0).logical_and(~state.padding[..., None]).any(1)
        """Whether each feature fires in each cell."""

        touched = torch.stack([amounts.ne(0).any(-1) for amounts in self.amounts])
        self.reached = touched.any(-1)
        self.rows = (self.reached.any(0) | everyone).nonzero()[:, 0]
        self.decoded = state.take(self.rows) if len(self.rows) < len(state.hidden) else state
        self.baseline = state.hidden.new_zeros(0, len(model.genes if genes is None else genes))
        if len(self.rows):
            self.decode = model.decoder(self.decoded, genes, touched.any(0)[self.rows])
            self.baseline = self.decode(torch.arange(len(self.rows), device=self.rows.device), self.decoded.hidden)

    def outcomes(self) -> Iterator[Outcome]:
        """Decode each edit in turn, skipping the cells that it leaves as they are."""
        lengths = (self.decoded.hidden.norm(dim=-1) * ~self.decoded.padding).norm(dim=-1).clamp_min(1e-30)
        for edit, amounts, reached in zip(self.edits, self.amounts, self.reached, strict=True):
            among = reached[self.rows].nonzero()[:, 0]
            rows = self.rows[among]
            baseline = self.baseline if len(among) == len(self.rows) else self.baseline.index_select(0, among)
            shift = edit.shift(amounts[rows], self.sae.decoder)
            steered = self.decode(among, self.decoded.hidden[among] + shift) if len(rows) else baseline
            yield Outcome(rows, baseline, steered, shift.flatten(1).norm(dim=1) / lengths[among])
            del steered
