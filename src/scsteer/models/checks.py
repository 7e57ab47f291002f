"""The Backbone protocol's promises, as tests that a model can be put through."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from scsteer.models.backbone import LOG_EXPRESSION, Backbone, Batch, State


class _Broken(Exception):
    """How a promise was broken, and what would mend it."""


def undeclared(model: Backbone) -> str | None:
    """What is wrong with what a model says about itself, if anything."""
    if missing := [name for name in ("name", "genes", "width") if not hasattr(model, name)]:
        return f"it does not set {' or '.join(missing)}"
    if not len(model.genes) or not all(isinstance(gene, str) for gene in model.genes):
        return "genes must be a list of symbols or Ensembl ids"
    if repeated := [gene for gene, count in Counter(model.genes).items() if count > 1]:
        return f"genes repeats {repeated[0]!r}, so its columns cannot be told apart"
    return None


def broken_promises(model: Backbone, batch: Batch) -> dict[str, str]:
    """Each promise that `model` breaks on `batch`, which should hold a few cells of different depths, and how."""
    broken = {}
    trial = _Trial(model, batch)
    device = batch.counts.device
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type), torch.no_grad():
        for promise, check in _CHECKS.items():
            try:
                check(trial)
            except _Broken as error:
                broken[promise] = str(error)
            except Exception as error:
                if promise == "shapes":  # the model cannot run at all, and its own traceback says most
                    raise
                broken[promise] = f"the model raised {type(error).__name__}: {error}"
            if broken.keys() & {"shapes", "determinism"}:  # the other checks compare runs, so they need these two
                break
    return broken


class _Trial:
    """A model and its result on some cells. It is handed copies, so one fault does not show up as another."""

    def __init__(self, model: Backbone, batch: Batch) -> None:
        self.model, self.batch = model, batch
        self.rows = torch.arange(len(batch.counts), device=batch.counts.device)
        self.generator = torch.Generator().manual_seed(0)
        # Off the CPU, models may run in half precision.
        self.tolerance = 1e-3 if self.rows.device.type == "cpu" else 5e-2

    @cached_property
    def state(self) -> State:
        return self.model.encode(self.cells(self.rows))

    @cached_property
    def output(self) -> Tensor:
        return self.decode(self.state.hidden)

    def cells(self, rows: Tensor) -> Batch:
        covariates = {name: values[rows] for name, values in self.batch.covariates.items()}
        return Batch(self.batch.counts[rows], self.batch.seeds[rows], covariates)

    def decode(self, hidden: Tensor) -> Tensor:
        return self.model.decode(replace(self.state.take(self.rows), hidden=hidden.clone()))

    def noise(self, tokens: Tensor) -> Tensor:
        """Random vectors as large as the hidden state's on `tokens`, and zero elsewhere."""
        hidden = self.state.hidden
        draws = torch.randn(hidden.shape, generator=self.generator).to(hidden)
        return draws * hidden[~self.state.padding].square().mean().sqrt() * tokens[..., None]

    def same(self, actual: Tensor, expected: Tensor) -> bool:
        if actual.shape != expected.shape or not expected.numel():
            return actual.shape == expected.shape
        slack = self.tolerance * expected.std(correction=0) + 1e-5 * expected.abs().max()
        return bool(((actual - expected).abs() <= slack).all())


def _require(condition: object, otherwise: str) -> None:
    if not condition:
        raise _Broken(otherwise)


def _require_tensor(name: str, value: object, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    found = f"{value.dtype} of shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
    _require(found == f"{dtype} of shape {shape}", f"{name} is {found}, not {dtype} of shape {shape}")


def _shapes(trial: _Trial) -> None:
    model, state, n_cells = trial.model, trial.state, len(trial.rows)
    _require(isinstance(state, State), f"encode returns {type(state).__name__}, not a State; see State.of_cells")
    n_tokens = state.hidden.shape[1] if state.hidden.ndim == 3 else 1
    _require(n_tokens == 1 or model.gene_tokens, "a cell has several tokens, so set gene_tokens = True")
    _require_tensor("State.hidden", state.hidden, (n_cells, n_tokens, model.width), torch.float32)
    _require_tensor("State.genes", state.genes, (n_cells, n_tokens), torch.int64)
    _require_tensor("State.padding", state.padding, (n_cells, n_tokens), torch.bool)
    for name, value in state.context.items():
        by_cell = isinstance(value, Tensor) and value.shape[:1] == (n_cells,)
        _require(by_cell, f"State.context[{name!r}] must be a tensor with a row for each cell")
    _require_tensor("decode's output", trial.output, (n_cells, len(model.genes)), torch.float32)
    _require(state.hidden.isfinite().all() and trial.output.isfinite().all(), "the state or output is not finite")


def _determinism(trial: _Trial) -> None:
    advice = "turn dropout off, use a distribution's mean, and draw any randomness from Batch.seeds"
    again = trial.model.encode(trial.cells(trial.rows))
    alike = torch.equal(again.genes, trial.state.genes) and trial.same(again.hidden, trial.state.hidden)
    _require(alike, f"encode gives two states for the same cells; {advice}")
    _require(
        trial.same(trial.decode(trial.state.hidden), trial.output), f"decode gives two outputs for one state; {advice}"
    )


def _inputs_unchanged(trial: _Trial) -> None:
    cells, state = trial.cells(trial.rows), trial.state.take(trial.rows)
    trial.model.encode(cells)
    _require(torch.equal(cells.counts, trial.batch.counts), "encode changes Batch.counts in place")
    trial.model.decode(state)
    _require(torch.equal(state.hidden, trial.state.hidden), "decode changes State.hidden in place")


def _batching(trial: _Trial) -> None:
    advice = "mask padding, and take no statistic or random draw over the whole batch"
    whole, detected = trial.state, (trial.batch.counts > 0).sum(1)
    for rows in (detected.argmin()[None], detected.argmax()[None], trial.rows.flip(0)[::2]):
        state, part = trial.model.encode(trial.cells(rows)), whole.take(rows)
        alike = torch.equal(state.genes[~state.padding], part.genes[~part.padding])
        alike = alike and trial.same(state.hidden[~state.padding], part.hidden[~part.padding])
        _require(alike, f"a cell's state depends on the other cells in its batch; {advice}")
        alike = all(trial.same(trial.model.decode(cells), trial.output[rows]) for cells in (state, part))
        _require(alike, f"a cell's output depends on the other cells in its batch; {advice}")


def _padding(trial: _Trial) -> None:
    state = trial.state
    _require(not state.padding.all(), "every token is marked as padding; State.padding is true where there is none")
    _require((state.genes[state.padding] == -1).all(), "a padding token has a gene; set State.genes to -1 there")
    if state.padding.any():
        output = trial.decode(state.hidden + 10 * trial.noise(state.padding))
        _require(trial.same(output, trial.output), "padding reaches the output; mask it in attention and in pooling")


def _empty_cells(trial: _Trial) -> None:
    cells = trial.cells(trial.rows[:1])
    state = trial.model.encode(replace(cells, counts=torch.zeros_like(cells.counts)))
    _require(len(state.hidden) == 1, "a cell with none of the model's genes loses its row")
    finite = state.hidden.isfinite().all() and trial.model.decode(state).isfinite().all()
    _require(finite, "a cell with none of the model's genes gives NaN or infinity; clamp what you divide by")


def _gradients(trial: _Trial) -> None:
    weights = torch.randn(trial.output.shape, generator=trial.generator).to(trial.output)
    with torch.enable_grad():
        hidden = trial.state.hidden.clone().requires_grad_()
        total = (trial.decode(hidden) * weights).sum()
        gradient = torch.autograd.grad(total, hidden, allow_unused=True)[0] if total.requires_grad else None
    if gradient is None or not gradient.any():
        raise _Broken("no gradient flows from the output to State.hidden; remove no_grad, detach and NumPy from decode")
    _require(gradient.isfinite().all(), "the gradient of the output is not finite")

    # Curvature spoils a long step and rounding a short one, so one good step is enough.
    length = trial.state.hidden[~trial.state.padding].norm()
    for share in (1e-3, 1e-2, 1e-4):
        step = gradient * (share * length / gradient.norm())
        change = trial.decode(trial.state.hidden + step) - trial.decode(trial.state.hidden - step)
        ratio = float((change * weights).sum() / (2 * (gradient * step).sum()))
        if abs(ratio - 1) < 0.1:
            return
    raise _Broken(f"the output changes {ratio:.2g} times as much as its gradient says; part of decode is detached")


def _gene_alignment(trial: _Trial) -> None:
    model, genes = trial.model, trial.state.genes
    advice = "State.genes holds positions in `genes`, not token ids"
    _require(((genes >= -1) & (genes < len(model.genes))).all(), f"a token's gene is out of range; {advice}")
    has_genes = bool((genes >= 0).any())
    _require(has_genes == model.gene_tokens, f"gene_tokens is {model.gene_tokens}, and State.genes says otherwise")
    located = np.asarray(model.locate(list(model.genes)))
    fits = located.shape == (len(model.genes),) and ((located >= -1) & (located < len(model.genes))).all()
    _require(fits, "locate must give each name a position in `genes`, or -1")
    if has_genes:
        _require(_tokens_follow_counts(trial), f"tokens do not carry the counts of the genes that they name; {advice}")
    if model.output == LOG_EXPRESSION:
        _require(
            not _is_shuffled(trial.output, trial.batch.counts),
            "the output has these cells' expression levels, but on other genes; its columns must follow `genes`",
        )


def _tokens_follow_counts(trial: _Trial) -> bool:
    """Where a cell's tokens stay the same, a gene's count should move its own token most.

    Where they change with the cell, they should name the detected genes.
    """
    state, cells = trial.state, trial.cells(trial.rows)
    if not (state.genes == state.genes[:1]).all():
        detected = cells.counts.gather(1, state.genes.clamp_min(0))[state.genes >= 0] > 0
        others = (cells.counts > 0).float().mean()
        return bool(detected.all() or detected.float().mean() > (1 + others) / 2)
    tokens = (state.genes[0] >= 0).nonzero()[:, 0]
    tokens = tokens[torch.randint(len(tokens), (len(trial.rows),), generator=trial.generator)]
    entries = (trial.rows, state.genes[0, tokens])
    cells.counts[entries] = torch.where(cells.counts[entries] > 0, 0, cells.counts.amax(1))
    changed = trial.model.encode(cells)
    if not torch.equal(changed.genes, state.genes):
        return True
    moved = (changed.hidden - state.hidden).norm(dim=-1)
    return bool((moved.argmax(1) == tokens).float().mean() >= 0.5)


def _is_shuffled(output: Tensor, counts: Tensor) -> bool:
    """Whether the mean profile fits the cells' once both are sorted, but not gene by gene.

    A poor fit alone proves nothing: the model may simply predict these cells badly.
    """
    predicted = output.clamp(0, 10).expm1().mean(0).log1p()
    observed = (1e4 * counts / counts.sum(1, keepdim=True).clamp_min(1)).mean(0).log1p()
    as_given, when_sorted = predicted - observed, predicted.sort().values - observed.sort().values
    return bool(as_given.square().mean() > observed.var() and when_sorted.square().mean() < 0.25 * observed.var())


def _decoder(trial: _Trial) -> None:
    state, n_genes = trial.state, len(trial.model.genes)
    some = torch.rand(state.padding.shape, generator=trial.generator).to(state.hidden) < 0.25
    some[:, 0] = True
    touched = some & ~state.padding
    rows = trial.rows.flip(0)[::2]
    chosen = torch.randperm(n_genes, generator=trial.generator)[: max(1, n_genes // 2)].to(rows.device)
    whole = trial.model.decoder(state.take(trial.rows))
    narrowed = trial.model.decoder(state.take(trial.rows), chosen, touched)
    for hidden in (state.hidden + trial.noise(touched), state.hidden):
        expected = trial.model.decode(replace(state.take(rows), hidden=hidden[rows]))
        _require(trial.same(whole(rows, hidden[rows]), expected), "decoder differs from decode")
        alike = trial.same(narrowed(rows, hidden[rows]), expected[:, chosen])
        _require(alike, "decoder differs from decode when it is given genes and touched")


_CHECKS: dict[str, Callable[[_Trial], None]] = {
    "shapes": _shapes,
    "determinism": _determinism,
    "inputs unchanged": _inputs_unchanged,
    "batching": _batching,
    "padding": _padding,
    "empty cells": _empty_cells,
    "gradients": _gradients,
    "gene alignment": _gene_alignment,
    "decoder": _decoder,
}
PROMISES = tuple(_CHECKS)
