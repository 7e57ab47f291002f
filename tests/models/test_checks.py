from dataclasses import replace
from pathlib import Path

import anndata as ad
import pandas as pd
import pytest
import torch
from tiny_aido import write_checkpoint
from tiny_models import as_batch, random_counts, tiny_cells

import scsteer as ss
from scsteer.models import AidoCell, Backbone, State
from scsteer.models.checks import broken_promises, undeclared

COUNTS = torch.from_numpy(random_counts(64, 200))
GENES = [f"GENE{i}" for i in range(200)]


def expression(counts):
    return (1e4 * counts / counts.sum(1, keepdim=True).clamp_min(1)).log1p()


class Cells(Backbone):
    """A sound cell-level model: the first principal components, around the mean profile."""

    name, genes, width = "cells", GENES, 4

    def __init__(self):
        super().__init__()
        values = expression(COUNTS)
        self.centre, self.profile = values.mean(0), values.expm1().mean(0).log1p()
        self.axes = torch.linalg.svd(values - self.centre).Vh[:4]

    def encode(self, batch):
        return State.of_cells((expression(batch.counts) - self.centre) @ self.axes.T)

    def decode(self, state):
        return self.profile + 0.1 * state.hidden[:, 0] @ self.axes


class Tokens(Backbone):
    """A sound model with a token for each detected gene."""

    name, genes, width, gene_tokens, output = "tokens", GENES, 8, True, "a score"
    table = torch.randn(200, 8, generator=torch.Generator().manual_seed(0))

    def encode(self, batch):
        counts, genes = batch.counts.sort(dim=1, descending=True, stable=True)
        length = max(1, int((counts > 0).sum(1).max()))
        counts, genes = counts[:, :length], genes[:, :length]
        return State(self.table[genes] * counts[..., None], genes.where(counts > 0, -1), counts == 0)

    def decode(self, state):
        real = ~state.padding[..., None]
        return (state.hidden.tanh() * real).sum(1) / real.sum(1).clamp_min(1) @ self.table.T


class AllGenes(Tokens):
    """A sound model with a token for every gene."""

    def encode(self, batch):
        genes = torch.arange(200).expand(len(batch.counts), -1)
        return State(self.table * expression(batch.counts)[..., None], genes, genes < 0)


def changed(base, **overrides):
    """`base` with attributes replaced. A function is given the sound method, then the method's own arguments."""

    def method(name, fault):
        return lambda self, *args: fault(getattr(base, name).__get__(self), *args)

    members = {name: method(name, value) if callable(value) else value for name, value in overrides.items()}
    return type("Changed", (base,), members)()


def with_state(base, **fields):
    """`base` with fields of its state replaced, each by a function of the sound state."""

    def encode(sound, batch):
        state = sound(batch)
        return replace(state, **{name: field(state) for name, field in fields.items()})

    return changed(base, encode=encode)


def with_output(base, fault):
    return changed(base, decode=lambda sound, state: fault(sound(state)))


SHUFFLE = torch.randperm(200, generator=torch.Generator().manual_seed(0))
BROKEN = {
    "wrong width": ("shapes", changed(Cells, width=5)),
    "no token axis": ("shapes", with_state(Cells, hidden=lambda s: s.hidden[:, 0])),
    "float64": ("shapes", with_output(Cells, torch.Tensor.double)),
    "a column for a special token": ("shapes", with_output(Cells, lambda out: torch.cat([out, out[:, :1]], 1))),
    "shared context": ("shapes", with_state(Cells, context=lambda _: {"table": torch.ones(3)})),
    "samples its latent": ("determinism", with_state(Cells, hidden=lambda s: s.hidden + torch.randn_like(s.hidden))),
    "dropout left on": ("determinism", with_output(Cells, lambda out: torch.dropout(out, 0.01, True))),
    "works in place": ("inputs unchanged", changed(Cells, encode=lambda sound, b: (sound(b), b.counts.log1p_())[0])),
    "batch norm": ("batching", with_state(Cells, hidden=lambda s: s.hidden - s.hidden.mean(0))),
    "scales by the batch": ("batching", with_output(Cells, lambda out: out / out.max() * 6)),
    "divides by the padded length": ("batching", changed(Tokens, decode=lambda sound, s: sound(s) / s.genes.shape[1])),
    "padding has genes": ("padding", with_state(Tokens, genes=lambda s: s.genes.clamp_min(0))),
    "pools padding": ("padding", changed(Tokens, decode=lambda sound, s: sound(s) + s.hidden.sum((1, 2))[:, None])),
    "divides by zero": (
        "empty cells",
        changed(Tokens, decode=lambda sound, s: sound(s) / (~s.padding).sum(1, keepdim=True)),
    ),
    "detached": ("gradients", with_output(Cells, torch.Tensor.detach)),
    "half detached": ("gradients", with_output(Cells, lambda out: (out + out.detach()) / 2)),
    "goes through NumPy": ("gradients", with_output(Cells, lambda out: torch.from_numpy(out.numpy()))),
    "shuffled output": ("gene alignment", with_output(Cells, lambda out: out[:, SHUFFLE])),
    "output off by one": ("gene alignment", with_output(Cells, lambda out: out.roll(1, 1))),
    "token ids": ("gene alignment", with_state(Tokens, genes=lambda s: s.genes.where(s.padding, s.genes + 200))),
    "tokens off by one": (
        "gene alignment",
        with_state(Tokens, genes=lambda s: s.genes.where(s.padding, (s.genes + 1) % 200)),
    ),
    "fixed tokens off by one": ("gene alignment", with_state(AllGenes, genes=lambda s: s.genes.roll(1, 1))),
    "decoder ignores genes": ("decoder", changed(Cells, decoder=lambda sound, state, *_: sound(state))),
    "decoder ignores rows": (
        "decoder",
        changed(Tokens, decoder=lambda sound, *args: lambda rows, h: sound(*args)(torch.arange(len(rows)), h)),
    ),
}


@pytest.mark.parametrize("model", [Cells(), Tokens(), AllGenes()], ids=lambda model: type(model).__name__)
def test_sound_models_pass(model):
    assert undeclared(model) is None
    assert broken_promises(model, as_batch(COUNTS[:8])) == {}


@pytest.mark.parametrize("fault", BROKEN)
def test_each_fault_is_named_and_no_other(fault):
    promise, model = BROKEN[fault]
    counts, random_state = COUNTS[:8].clone(), torch.get_rng_state()
    assert list(broken_promises(model, as_batch(counts))) == [promise]
    assert torch.equal(counts, COUNTS[:8])
    assert torch.equal(torch.get_rng_state(), random_state)


def test_what_a_model_must_declare():
    assert "repeats 'A'" in undeclared(changed(Cells, genes=["A", "B", "A"]))
    assert "name or genes or width" in undeclared(type("Bare", (Backbone,), {"encode": None, "decode": None})())


@pytest.mark.parametrize("block", [0, 1, 2])
def test_aido_cell_passes(tmp_path, block):
    model = AidoCell.from_pretrained(write_checkpoint(tmp_path, GENES)).cut(block)
    assert broken_promises(model, as_batch(COUNTS[:8])) == {}


def test_the_verb_names_every_broken_promise_and_writes_nothing():
    adata = ad.AnnData(COUNTS.numpy()[:, ::-1], var=pd.DataFrame(index=GENES[::-1]))
    view = adata[:40]
    ss.tl.check_model(view, Cells())
    ss.tl.check_model(view, Tokens())
    with pytest.raises(ValueError, match=r"cells breaks 2 .*\n- gradients: .*\n- gene alignment: "):
        ss.tl.check_model(view, with_output(Cells, lambda out: out.detach()[:, SHUFFLE]))
    with pytest.raises(ValueError, match="repeats 'GENE0'"):
        ss.tl.check_model(view, changed(Cells, genes=["GENE0", *GENES]))
    with pytest.raises(ValueError, match="such as 'OTHER0'"):
        ss.tl.check_model(view, changed(Cells, genes=[f"OTHER{i}" for i in range(200)]))
    assert view.is_view


def test_the_local_model_passes():
    adata = tiny_cells(GENES)
    with pytest.raises((KeyError, ValueError), match="learn_features"):
        ss.tl.check_model(adata, "local")
    ss.tl.learn_features(adata, batch_key="donor", gene_sets=None)
    for block in range(4):
        ss.tl.check_model(adata, block=block)


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs/own-model.md").read_text(encoding="utf-8")
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    genes = ss.get.genes(names["adata"]).set_index("gene")
    assert (genes.loc[["ISG15", "IFIT1", "MX1"], "effect"] > 0).all()
