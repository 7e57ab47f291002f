"""Features in a folder: numbers as safetensors, and the rest as JSON."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import cast

import numpy as np

from scsteer import _format1
from scsteer._constants import DESCRIPTION_FILE, FORMAT, WEIGHTS_FILE
from scsteer._files import replacing
from scsteer.data.target import format_of
from scsteer.features.fit import Portable
from scsteer.sae.weights import read_weights


def write_folder(features: Portable, folder: Path) -> None:
    from safetensors.numpy import save

    leaves = dict(_leaves({"format": FORMAT, **features}))
    arrays = {
        k: np.ascontiguousarray(v) for k, v in leaves.items() if isinstance(v, np.ndarray) and v.dtype.kind in "fi"
    }
    rest = {path: np.asarray(value).tolist() for path, value in leaves.items() if path not in arrays}
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / DESCRIPTION_FILE) as description, replacing(folder / WEIGHTS_FILE) as weights:
        description.write_text(json.dumps(rest, indent=1))
        weights.write_bytes(save(arrays))


def read_folder(folder: Path) -> Portable:
    arrays = {path: tensor.numpy() for path, tensor in read_weights(folder / WEIGHTS_FILE).items()}
    entry: dict = {}
    for path, value in (json.loads((folder / DESCRIPTION_FILE).read_bytes()) | arrays).items():
        *parents, name = path.split("/")
        branch = entry
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[name] = np.array(value, object) if isinstance(value, list) else value
    return cast(Portable, _format1.portable(entry) if format_of(entry, str(folder / DESCRIPTION_FILE)) == 1 else entry)


def _leaves(tree: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{name}/")
        else:
            yield prefix + name, value
