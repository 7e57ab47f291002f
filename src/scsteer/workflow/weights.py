"""The model and the autoencoder as stored entries, in `uns` or in a folder."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from scsteer._files import replacing
from scsteer.data.fit import FORMAT, check_format, current
from scsteer.models.backbone import Backbone
from scsteer.models.local import LocalModel
from scsteer.models.registry import as_backbone, from_source
from scsteer.sae.autoencoder import SAE
from scsteer.sae.weights import read_weights

DESCRIPTION_FILE, WEIGHTS_FILE = "scsteer.json", "scsteer.safetensors"


def describe_model(model: Backbone) -> dict[str, Any]:
    entry = {
        "name": model.name,
        "block": model.block,
        "output": model.output,
        "gene_tokens": model.gene_tokens,
        "fingerprint": model.fingerprint(),
        "source": dict(model.source) if model.source else None,
    }
    if isinstance(model, LocalModel):
        entry["genes"] = np.array(model.genes, dtype=object)
        entry["weights"] = {name: weight.detach().cpu().numpy() for name, weight in model.weights.items()}
        for column, batches in model.covariates.items():
            entry |= {"batch_key": column, "batches": np.array(batches, dtype=object)}
    return entry


def restore_model(entry: Mapping[str, Any], given: object = None) -> Backbone:
    """The model that `entry` describes. One that the user has `given` is used if it is that very model."""
    if "weights" in entry and (given is None or given == "local"):
        weights = {name: torch.tensor(weight) for name, weight in entry["weights"].items()}
        covariates = {entry["batch_key"]: list(entry["batches"])} if "batch_key" in entry else {}
        return LocalModel(list(entry["genes"]), weights, covariates).cut(entry["block"])
    if given is None and entry["source"] is None:
        raise ValueError(
            f"These features belong to your own model ({entry['name']}), which is not stored: pass it as model=."
        )
    model = from_source(entry["source"]) if given is None else as_backbone(given)
    if model.fingerprint() != entry["fingerprint"]:
        raise ValueError(
            f"These features were learned on other weights or genes than this {model.name} has. Pass the original "
            f"{entry['name']} as model=, or run ss.tl.learn_features again."
        )
    return model.cut(entry["block"])


def describe_sae(sae: SAE) -> dict[str, Any]:
    tensors = {name: tensor.cpu().numpy() for name, tensor in sae.tensors().items()}
    return tensors | {"k": sae.k, "relu": sae.relu, "row_norm": sae.row_norm}


def restore_sae(entry: Mapping[str, Any]) -> SAE:
    names = ("encoder", "encoder_bias", "decoder", "decoder_bias", "threshold")
    tensors = {name: torch.tensor(entry[name]) for name in names if name in entry}
    return SAE(**tensors, k=int(entry["k"]), relu=bool(entry["relu"]), row_norm=entry["row_norm"])


def write_folder(entry: Mapping[str, Any], folder: Path) -> None:
    """Save a fit's model, autoencoder and labels: numbers as safetensors, and the rest as JSON."""
    from safetensors.numpy import save

    leaves = dict(_leaves({"format": FORMAT} | {part: entry[part] for part in ("model", "sae", "identity")}))
    arrays = {
        k: np.ascontiguousarray(v) for k, v in leaves.items() if isinstance(v, np.ndarray) and v.dtype.kind in "fi"
    }
    rest = {path: np.asarray(value).tolist() for path, value in leaves.items() if path not in arrays}
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / DESCRIPTION_FILE) as description, replacing(folder / WEIGHTS_FILE) as weights:
        description.write_text(json.dumps(rest, indent=1))
        weights.write_bytes(save(arrays))


def read_folder(folder: Path) -> Mapping[str, Any]:
    arrays = {path: tensor.numpy() for path, tensor in read_weights(folder / WEIGHTS_FILE).items()}
    entry: dict[str, Any] = {}
    for path, value in (json.loads((folder / DESCRIPTION_FILE).read_bytes()) | arrays).items():
        *parents, name = path.split("/")
        branch = entry
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = value
    check_format(entry, str(folder / DESCRIPTION_FILE))
    return current(entry)


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value
