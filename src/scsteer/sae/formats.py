"""Other projects' TopK autoencoders: SAELens, sparsify, dictionary_learning, and the study's `topk_sae.pt`."""

import json
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from scsteer.sae.autoencoder import SAE
from scsteer.sae.weights import check_weights, read_saved, read_weights

_FILES = ("sae_weights.safetensors", "sae.safetensors", "ae.pt", "topk_sae.pt")
_KNOWN = (
    "scsteer reads SAELens (sae_weights.safetensors), sparsify (sae.safetensors), dictionary_learning (ae.pt) "
    "and the study's topk_sae.pt."
)
_ROW_NORMS: dict[str, Literal["layer_norm", "constant_norm"]] = {
    "layer_norm": "layer_norm",
    "constant_norm_rescale": "constant_norm",
}


def read_sae(path: str | PathLike[str]) -> SAE:
    """Read a TopK autoencoder from its folder or its weights file, ready for a model's raw hidden states."""
    path = _weights_file(Path(path).expanduser())
    saved = read_saved(path)
    if "model_state_dict" in saved:
        sae = _study(path, saved)
    elif "W_enc" in saved:
        sae = _saelens(path, saved)
    elif "encoder.weight" in saved and "W_dec" in saved:
        sae = _sparsify(path, saved)
    elif "encoder.weight" in saved or "ae" in saved:
        sae = _dictionary_learning(path, saved)
    else:
        raise ValueError(f"{path} is not an autoencoder of a known kind. {_KNOWN}")
    if type(sae.k) is not int or not 0 < sae.k <= sae.n_features:
        raise ValueError(f"{path} has k = {sae.k!r}, which must be a whole number from 1 to {sae.n_features}.")
    single: dict[str, Any] = {name: tensor.float().contiguous() for name, tensor in sae.tensors().items()}
    return replace(sae, **single)


def _saelens(path: Path, saved: dict[str, Any]) -> SAE:
    config = _settings(path.with_name("cfg.json"))
    kind, k = config.get("architecture", "standard"), config.get("k", 0)
    if "topk" in (config.get("activation_fn_str"), config.get("activation_fn")):  # how releases before 6.0 say it
        options = config.get("activation_fn_kwargs") or {}
        kind, k = "abstopk" if options.get("signed") else "topk", options.get("k", k)
    if kind != "topk":
        raise _not_topk(path, f"architecture is {kind!r}")
    if "scaling_factor" in saved and (saved["scaling_factor"] == 1).all():  # some old releases always wrote it
        del saved["scaling_factor"]
    encoder, bias, decoder, offset = _checked(path, saved, {"W_enc": "dm", "b_enc": "m", "W_dec": "md", "b_dec": "d"})
    encoder = encoder.T
    if config.get("apply_b_dec_to_input", True):
        bias = bias - encoder @ offset
    if config.get("rescale_acts_by_decoder_norm"):
        lengths = decoder.norm(dim=1, keepdim=True)
        encoder, bias, decoder = encoder * lengths, bias * lengths[:, 0], decoder / lengths.clamp_min(1e-30)
    return _for_raw_input(SAE(encoder, bias, decoder, offset, k), path, config.get("normalize_activations"))


def _for_raw_input(sae: SAE, path: Path, normalisation: Any) -> SAE:
    """Take in what SAELens did to its inputs during training."""
    if not normalisation or normalisation == "none":
        return sae
    if normalisation in _ROW_NORMS:
        return replace(sae, row_norm=_ROW_NORMS[normalisation])
    scaler, whitening = path.with_name("activation_scaler.json"), path.with_name("activation_whitening.safetensors")
    if normalisation in (True, "expected_average_only_in"):
        scale = _settings(scaler).get("scaling_factor") if scaler.is_file() else None
        if isinstance(scale, int | float) and 0 < scale < torch.inf:
            return replace(
                sae, encoder=sae.encoder * scale, decoder=sae.decoder / scale, decoder_bias=sae.decoder_bias / scale
            )
        lacking = f"its input scale, scaling_factor in {scaler.name},"
    elif normalisation == "covariance_whitening":
        if whitening.is_file():
            layout = {"mean": "d", "matrix": "dd", "inverse_matrix": "dd"}
            mean, matrix, inverse = _checked(whitening, read_weights(whitening), layout, d=sae.width)
            encoder, offset = sae.encoder @ matrix.T, sae.decoder_bias @ inverse + mean
            return SAE(encoder, sae.encoder_bias - encoder @ mean, sae.decoder @ inverse, offset, sae.k)
        lacking = whitening.name
    else:
        raise ValueError(f"{path} has normalize_activations = {normalisation!r}, which scsteer does not know.")
    raise ValueError(
        f"{path} was trained on rescaled inputs (normalize_activations = {normalisation!r}), and {lacking} is not "
        "beside it. Copy that from the training checkpoint, or use the run's final export, which has it folded in."
    )


def _sparsify(path: Path, saved: dict[str, Any]) -> SAE:
    config = _settings(path.with_name("cfg.json"))
    if config.get("activation", "topk") != "topk":
        raise _not_topk(path, f"activation is {config['activation']!r}")
    for switch in ("transcode", "skip_connection", "signed"):
        if config.get(switch):
            raise _not_topk(path, f"{switch} is on")
    layout = {"encoder.weight": "md", "encoder.bias": "m", "W_dec": "md", "b_dec": "d"}
    encoder, bias, decoder, offset = _checked(path, saved, layout)
    return SAE(encoder, bias - encoder @ offset, decoder, offset, config.get("k", 0))


def _dictionary_learning(path: Path, saved: dict[str, Any]) -> SAE:
    folder = path.parent.parent if path.parent.name == "checkpoints" else path.parent
    config = _settings(folder / "config.json").get("trainer", {})
    if config.get("dict_class") != "AutoEncoderTopK":
        raise _not_topk(path, f"dict_class is {config.get('dict_class')!r}")
    # A backup made during training nests the weights, and its biases are still in normalised units.
    weights, scale = (saved["ae"], saved.get("norm_factor") or 1) if "ae" in saved else (saved, 1)
    weights = {name: value for name, value in weights.items() if name not in ("k", "threshold")}
    layout = {"encoder.weight": "md", "encoder.bias": "m", "decoder.weight": "dm", "b_dec": "d"}
    encoder, bias, decoder, offset = _checked(path, weights, layout)
    return SAE(encoder, (bias - encoder @ offset) * scale, decoder.T, offset * scale, config.get("k", 0))


def _study(path: Path, saved: dict[str, Any]) -> SAE:
    weights = dict(saved["model_state_dict"])
    layout = {"encoder.weight": "md", "encoder.bias": "m", "decoder.weight": "dm", "decoder.bias": "d"}
    if saved.get("use_b_pre", "b_pre" in weights):
        layout["b_pre"] = "d"
    else:
        weights.pop("b_pre", None)
    encoder, bias, decoder, offset, *subtracted = _checked(path, weights, layout)
    if subtracted:
        bias, offset = bias - encoder @ subtracted[0], offset + subtracted[0]
    return SAE(encoder, bias, decoder.T, offset, saved.get("k", 0), relu=False)


def _checked(path: Path, weights: Mapping[str, Tensor], layout: Mapping[str, str], **sizes: int) -> list[Tensor]:
    """Exactly the weights in `layout`, in float64 for folding. Its shapes are spelt with d inputs and m features."""
    for name, axes in layout.items():
        if name in weights:
            sizes = dict(zip(axes, weights[name].shape, strict=False)) | sizes
    check_weights(weights, {name: [sizes.get(axis, 0) for axis in axes] for name, axes in layout.items()}, path)
    return [weights[name].detach().double() for name in layout]


def _weights_file(path: Path) -> Path:
    if not path.is_dir():
        return path
    if found := next((path / name for name in _FILES if (path / name).is_file()), None):
        return found
    inside = sorted(str(file.parent) for name in _FILES for file in path.glob(f"*/{name}"))
    advice = f"Pass one of the folders in it: {', '.join(inside[:5])}." if inside else _KNOWN
    raise FileNotFoundError(f"{path} holds no autoencoder. {advice}")


def _settings(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise FileNotFoundError(f"There is no {path}. It says what kind of autoencoder this is: keep the two together.")
    try:
        return dict(json.loads(path.read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a JSON object of settings: {error}") from error


def _not_topk(path: Path, cause: str) -> ValueError:
    return ValueError(
        f"{path} is not a plain TopK autoencoder: its {cause}. Use a TopK one, or train one with tl.learn_features."
    )
