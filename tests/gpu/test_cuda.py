"""Needs a CUDA GPU, and only torch, numpy and pytest: PYTHONPATH=src pytest tests/gpu"""

from dataclasses import replace

import pytest
import torch
from tiny_aido import random_checkpoint
from torch.backends import cuda

from scsteer.models.aido import AidoCell
from scsteer.models.aido_network import Config
from scsteer.models.backbone import Batch
from scsteer.models.devices import Batcher, best_device
from scsteer.sae.train import Tokens, train_sae
from scsteer.steering.edits import Edit
from scsteer.steering.engine import Steering
from scsteer.steering.screen import screen

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def build(n_genes=1000, *, precision="auto", mlp_gain=1, **sizes):
    config, weights = random_checkpoint(n_genes, **{"width": 64, "blocks": 4} | sizes)
    for name in ("gate_proj", "up_proj"):
        weights[f"bert.encoder.layer.2.mlp.{name}.weight"] *= mlp_gain
    model = AidoCell(Config.of(config), weights, [f"G{gene}" for gene in range(n_genes)])
    model.precision = precision
    return model.cuda()


def encode(model, rows=slice(3), device="cuda"):
    counts = torch.poisson(torch.full((64, len(model.genes)), 0.5), torch.Generator().manual_seed(0))[rows]
    return model.encode(Batch(counts.to(device), torch.arange(len(counts))))


def learn(state, n_features=256, k=8, steps=50):
    tokens = state.hidden.flatten(0, 1)
    stream = [Tokens(tokens, torch.arange(len(tokens), device=tokens.device) % 2 == 0, 0.0)]
    return train_sae(stream, n_features, k, steps=steps, batch=4096, capacity=len(tokens), seed=0).sae


def outcome(model, sae, state, feature):
    edit = Edit(feature[None], torch.tensor([2.0])).to(state.hidden.device)
    return next(Steering(model, sae, state, [edit]).outcomes())


def common_feature(sae, state):
    return sae.encode(state.hidden).features.flatten().bincount().argsort()[-sae.n_features // 4]


def correlation(first, second):
    return torch.corrcoef(torch.stack([first.flatten(), second.flatten()]).double())[0, 1]


def test_the_gpu_is_chosen_and_agrees_with_the_cpu():
    assert best_device(None).type == "cuda"
    model = build(precision="float32")
    output, fingerprint = model.decode(encode(model)).cpu(), model.fingerprint()
    torch.testing.assert_close(output, model.cpu().decode(encode(model, device="cpu")), atol=1e-4, rtol=0)
    assert model.fingerprint() == fingerprint


@pytest.mark.parametrize(("width", "heads"), [(64, 2), (16, 2), (24, 2)])
@pytest.mark.parametrize(("precision", "flash"), [("float32", True), ("float16", True), ("float16", False)])
def test_shortcuts_match_the_plain_path(width, heads, precision, flash, monkeypatch):
    if not flash:  # as on a GPU older than Ampere
        monkeypatch.setattr(cuda, "can_use_flash_attention", lambda _: False)
    model = build(precision=precision, width=width, heads=heads).cut(0)
    state = encode(model, slice(4))
    touched = (torch.arange(1002) % 1000 < torch.tensor([-1, 0, 77, 990])[:, None]).cuda()
    touched[1, 500] = True
    edited = state.hidden + touched[..., None] * torch.linspace(-3, 3, width, device="cuda")
    genes, rows = torch.arange(999, 0, -7, device="cuda"), torch.tensor([3, 0, 2, 1], device="cuda")
    plain = model.decode(replace(state, hidden=edited))[rows][:, genes]
    shortcut = model.decoder(state, genes, touched)(rows, edited[rows])
    torch.testing.assert_close(shortcut, plain, atol=1e-4 if precision == "float32" else 1e-2, rtol=0)


def test_a_cell_is_the_same_in_any_batch():
    model = build()
    together, alone = encode(model), encode(model, slice(2, 3))
    assert torch.equal(together.hidden[2:], alone.hidden)
    sae = learn(together)
    feature = common_feature(sae, alone)
    for ours, theirs in zip(*(outcome(model, sae, state, feature)[1:3] for state in (together, alone)), strict=True):
        torch.testing.assert_close(ours[-1:], theirs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("mlp_gain", [100, 1e4])
def test_half_precision_does_not_overflow(mlp_gain):
    half, full = (build(precision=precision, mlp_gain=mlp_gain) for precision in ("float16", "float32"))
    torch.testing.assert_close(half.decode(encode(half)), full.decode(encode(full)), atol=2e-2, rtol=0)


def test_half_precision_keeps_effects_and_slopes_at_full_size():
    model = build(19_264, width=640, blocks=18, heads=20, mlp=1664)
    half = encode(model, slice(1))
    sae = learn(half, 5120, 32)
    feature, effects, slopes = common_feature(sae, half), [], []
    for model.precision in ("auto", "float32"):
        state = encode(model, slice(1))
        result = outcome(model, sae, state, feature)
        effects.append(result.steered - result.baseline)
        slopes.append(screen(model, sae, state, torch.arange(50, device="cuda")))
    assert not torch.equal(half.hidden, state.hidden)
    assert correlation(*effects) >= 0.99
    assert correlation(*slopes) >= 0.99


def test_training_learns_as_much_as_on_the_cpu():
    state, errors = encode(build()), []
    for there in (state, state.to("cpu")):
        sae = learn(there)
        errors.append(float((sae.reconstruct(there.hidden, sae.encode(there.hidden)) - there.hidden).var()))
    assert errors[0] == pytest.approx(errors[1], rel=0.05)
    assert errors[0] < 0.6 * state.hidden.var((0, 1)).mean()


def test_batches_shrink_when_memory_runs_out():
    model = build(19_264, blocks=3)
    expected = model.decode(encode(model, slice(64)))
    torch.cuda.empty_cache()
    batcher = Batcher(model, torch.device("cuda"), 64)
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 3e8) / torch.cuda.mem_get_info()[1])
    try:
        output = torch.cat(list(batcher.map(lambda rows: model.decode(encode(model, rows)), 64)))
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert batcher.size < 64
    assert torch.equal(output, expected)
