import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from scsteer.sae.formats import read_sae

# Written by the libraries themselves: see scripts/write_sae_fixtures.py.
FIXTURES = Path(__file__).parent / "fixtures"
FOLDED = ["plain", "no-input-bias", "training", "exported", "scaled", "whitened"]
close = partial(torch.testing.assert_close, atol=2e-5, rtol=2e-5)


def applied(sae, hidden):
    code = sae.encode(hidden)
    dense = torch.zeros(len(hidden), sae.n_features).scatter(1, code.features, code.values)
    return dense, sae.reconstruct(hidden, code)


def assert_matches_its_library(path, folder):
    expected = load_file(folder / "output.safetensors")
    close(applied(read_sae(path), expected["hidden"]), (expected["code"], expected["reconstruction"]))


def changed(tmp_path, name, drop=(), **settings):
    folder = Path(shutil.copytree(FIXTURES / name, tmp_path / name))
    config = json.loads((folder / "cfg.json").read_text()) | settings
    (folder / "cfg.json").write_text(json.dumps({key: value for key, value in config.items() if key not in drop}))
    return folder


def random_weights(**shapes):
    generator = torch.Generator().manual_seed(0)
    shapes = {"encoder.weight": (12, 6), "encoder.bias": (12,), "decoder.weight": (6, 12), "x": (20, 6)} | shapes
    weights = {name: torch.randn(shape, generator=generator) for name, shape in shapes.items()}
    return weights, weights.pop("x")


def top(scores, k):
    return scores * (scores >= scores.sort(1).values[:, -k, None])


@pytest.mark.parametrize("name", [*(f"saelens-{name}" for name in FOLDED), "sparsify-plain"])
def test_codes_and_reconstructions_match_the_library(name):
    assert_matches_its_library(FIXTURES / name, FIXTURES / name)


def test_the_weights_file_does_as_well_as_its_folder():
    for folder, name in [("saelens-scaled", "sae_weights.safetensors"), ("sparsify-plain", "sae.safetensors")]:
        assert_matches_its_library(str(FIXTURES / folder / name), FIXTURES / folder)


@pytest.mark.parametrize(
    ("name", "scale"), [("layer-norm", lambda x: x.std(1)), ("constant-norm", lambda x: x.norm(dim=1) / 6**0.5)]
)
def test_row_normalisations_give_activations_in_the_models_units(name, scale):
    expected = load_file(FIXTURES / f"saelens-{name}" / "output.safetensors")
    result = applied(read_sae(FIXTURES / f"saelens-{name}"), expected["hidden"])
    close(result, (expected["code"] * scale(expected["hidden"])[:, None], expected["reconstruction"]), atol=2e-4)


@pytest.mark.parametrize("key", ["activation_fn_str", "activation_fn"])
def test_an_old_config_marks_topk_by_its_activation(tmp_path, key):
    old = {key: "topk", "activation_fn_kwargs": {"k": 5}, "architecture": "standard", "normalize_activations": True}
    folder = changed(tmp_path, "saelens-scaled", drop=["k", "metadata", "apply_b_dec_to_input"], **old)
    weights = load_file(FIXTURES / "saelens-scaled" / "sae_weights.safetensors")
    save_file(weights | {"scaling_factor": torch.ones(12)}, folder / "sae_weights.safetensors")
    assert_matches_its_library(folder, folder)


@pytest.mark.parametrize("b_pre", ["used", "unused", "absent"])
def test_the_studys_file_keeps_negative_activations(tmp_path, b_pre):
    w, x = random_weights(**{"decoder.bias": (6,)}, **({} if b_pre == "absent" else {"b_pre": (6,)}))
    record = {"use_b_pre": False} if b_pre == "unused" else {"losses": [0.5, np.float64(0.2), np.float32(0.1)]}
    torch.save({"model_state_dict": w, "input_dim": 6, "expansion": 2, "k": 8, **record}, tmp_path / "topk_sae.pt")
    before = w["b_pre"] if b_pre == "used" else 0
    z = top((x - before) @ w["encoder.weight"].T + w["encoder.bias"], 8)
    assert (z < 0).any()
    close(applied(read_sae(tmp_path), x), (z, z @ w["decoder.weight"].T + w["decoder.bias"] + before))


@pytest.mark.parametrize(("name", "factor"), [("ae.pt", None), ("checkpoints/ae_100.pt", None), ("ae.pt", 3.0)])
def test_dictionary_learning_saves_and_backups(tmp_path, name, factor):
    w, x = random_weights(b_dec=(6,))
    state = w | {"k": torch.tensor(8, dtype=torch.int32), "threshold": torch.tensor(2.0)}
    (tmp_path / "checkpoints").mkdir()
    torch.save({"ae": state, "step": 7, "optimizer": {}, "norm_factor": factor} if factor else state, tmp_path / name)
    (tmp_path / "config.json").write_text(json.dumps({"trainer": {"dict_class": "AutoEncoderTopK", "k": 8}}))
    factor = factor or 1
    z = top(((x / factor - w["b_dec"]) @ w["encoder.weight"].T + w["encoder.bias"]).relu(), 8)
    close(applied(read_sae(tmp_path / name), x), (z * factor, (z @ w["decoder.weight"].T + w["b_dec"]) * factor))

    (tmp_path / "config.json").write_text(json.dumps({"trainer": {"dict_class": "BatchTopKSAE", "k": 8}}))
    with pytest.raises(ValueError, match="dict_class is 'BatchTopKSAE'"):
        read_sae(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("saelens-jumprelu", {}, "architecture is 'jumprelu'"),
        ("saelens-plain", {"architecture": "novel"}, "architecture is 'novel'"),
        ("saelens-plain", {"activation_fn": "topk", "activation_fn_kwargs": {"k": 5, "signed": True}}, "abstopk"),
        ("saelens-plain", {"normalize_activations": "expected_average_only_in"}, "input scale.*activation_scaler"),
        ("saelens-plain", {"normalize_activations": "covariance_whitening"}, "activation_whitening"),
        ("saelens-whitened", {"normalize_activations": "expected_average_only_in"}, "input scale"),
        ("saelens-plain", {"normalize_activations": "novel"}, "normalize_activations = 'novel'"),
        ("saelens-plain", {"k": 13}, "k = 13.*1 to 12"),
        ("saelens-plain", {"k": None}, "k = None"),
        ("sparsify-skip", {}, "skip_connection is on"),
        ("sparsify-plain", {"transcode": True}, "transcode is on"),
        ("sparsify-plain", {"signed": True}, "signed is on"),
        ("sparsify-plain", {"activation": "groupmax"}, "activation is 'groupmax'"),
    ],
)
def test_other_kinds_are_refused_with_the_cause(tmp_path, name, settings, message):
    with pytest.raises(ValueError, match=message):
        read_sae(changed(tmp_path, name, **settings))


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"b_dec": torch.zeros(7)}, r"b_dec is \(7,\), not \(6,\)"),
        ({"b_enc": torch.full((12,), torch.nan)}, "not finite: b_enc"),
        ({"finetuning_scaling_factor": torch.rand(12)}, "unknown: finetuning_scaling_factor"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, weights, message):
    folder = changed(tmp_path, "saelens-plain")
    original = load_file(FIXTURES / "saelens-plain" / "sae_weights.safetensors")
    save_file(original | weights, folder / "sae_weights.safetensors")
    with pytest.raises(ValueError, match=message):
        read_sae(folder)


def test_the_wrong_path_says_what_to_pass(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no autoencoder.*SAELens"):
        read_sae(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"There is no file .*nowhere"):
        read_sae(tmp_path / "nowhere")
    folder = changed(tmp_path, "sparsify-plain")
    with pytest.raises(FileNotFoundError, match=r"folders in it: .*sparsify-plain"):
        read_sae(tmp_path)
    with pytest.raises(ValueError, match="not an autoencoder of a known kind"):
        read_sae(folder / "output.safetensors")
    (folder / "cfg.json").write_text("{")
    with pytest.raises(ValueError, match=r"cfg\.json is not a JSON"):
        read_sae(folder)
    (folder / "cfg.json").unlink()
    with pytest.raises(FileNotFoundError, match=r"cfg\.json"):
        read_sae(folder)
