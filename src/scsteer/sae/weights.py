"""Reading weights from a file without running its code, and checking them against what is expected."""

import pickle
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

# Training records often hold NumPy numbers, under the module name of NumPy 1 or 2. Building one runs no code.
_SCALAR = np.float64().__reduce__()[0]
_NUMPY_NUMBERS: list[Any] = [
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")),
    np.dtype,
]


def read_saved(path: str | PathLike[str]) -> dict[str, Any]:
    """The dictionary in a safetensors or torch file: tensors, numbers, text and containers of those."""
    from safetensors.torch import load_file

    path = Path(path)
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        with torch.serialization.safe_globals(_NUMPY_NUMBERS):
            saved = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # a damaged file can fail in almost any way
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            # torch's own message advises turning the check off, so it is not passed on.
            raise ValueError(
                f"{path} holds Python objects, and loading them could run code, so it is refused. "
                "Ask its author for a file of tensors alone, such as safetensors."
            ) from None
        # In the Hub's cache the name is a link, which would be made again to the same damaged file.
        damaged = path.resolve() if path.is_symlink() else "it"
        raise ValueError(f"{path} is truncated or is not a weights file. Delete {damaged} and get it again.") from error
    if not isinstance(saved, dict):
        raise ValueError(f"{path} holds a {type(saved).__name__}, not a dictionary of weights.")
    return dict(saved)


def read_weights(path: str | PathLike[str]) -> dict[str, Tensor]:
    """The named tensors in a safetensors or torch file, on the CPU."""
    saved = read_saved(path)
    if others := [name for name, value in saved.items() if not isinstance(value, Tensor)]:
        raise ValueError(f"{path} is not a plain set of weights: it has no tensor under {_some(others)}.")
    return saved


def check_weights(weights: Mapping[str, Tensor], shapes: Mapping[str, Sequence[int]], origin: object) -> None:
    """Refuse, by name, weights that are missing, unknown, of another shape or not finite."""
    both = [name for name in shapes if name in weights]
    faults = {
        "missing": [name for name in shapes if name not in weights],
        "unknown": [name for name in weights if name not in shapes],
        "misshapen": [
            f"{name} is {tuple(weights[name].shape)}, not {tuple(shapes[name])}"
            for name in both
            if tuple(weights[name].shape) != tuple(shapes[name])
        ],
        "not finite": [name for name in both if not weights[name].isfinite().all()],
    }
    if found := "; ".join(f"{fault}: {_some(names)}" for fault, names in faults.items() if names):
        raise ValueError(
            f"The weights in {origin} do not fit their configuration ({found}). Check that both come from one model."
        )


def _some(names: Sequence[object], limit: int = 4) -> str:
    return ", ".join(map(str, names[:limit])) + (f" and {len(names) - limit} more" if len(names) > limit else "")
