"""Reading the input with the ecosystem's own readers, and finding the model that `--model` names."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anndata as ad

from scsteer._arguments import Data
from scsteer._messages import require
from scsteer.cli._cell_ranger import MATRIX, read_h5, read_matrix

_KINDS = "an .h5ad, .h5mu or .zarr, or Cell Ranger's .h5 or matrix folder"
_TABLES = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")


def is_mudata(path: Path) -> bool:
    return path.suffix.lower() == ".h5mu" or (path / "mod").is_dir()


def read(path: Path, *, backed: bool, to_write: bool = True) -> Data:
    reader = _reader(path)
    if backed and reader not in (ad.read_h5ad, ad.read_zarr):
        raise ValueError(f"--backed reads an AnnData's .h5ad or .zarr, and {path} is neither. Leave it out.")
    try:
        return _read_backed(path, to_write=to_write) if backed else reader(path)
    except (ImportError, MemoryError):
        raise
    except Exception as error:  # each reader has its own ways of failing on a damaged file
        raise ValueError(f"Could not read {path}: {str(error).rstrip('.')}. It has to be {_KINDS}.") from error


def _reader(path: Path) -> Callable[[Path], Data]:
    suffix = path.suffix.lower()
    if not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    if is_mudata(path):
        mudata = require("mudata", f"Reading {path.name}", "scsteer[muon]")
        return mudata.read_zarr if path.is_dir() else mudata.read_h5mu
    if suffix in (".h5ad", ".zarr"):
        return ad.read_h5ad if suffix == ".h5ad" else ad.read_zarr
    if suffix == ".h5":
        return read_h5
    if MATRIX in path.name or any(path.glob(f"*{MATRIX}*")):
        return read_matrix
    raise ValueError(f"{path} is not {_KINDS}.")


def _read_backed(path: Path, *, to_write: bool) -> ad.AnnData:
    """Unlike `backed="r"`, it also leaves the layers on disk."""
    require("dask.array", "--backed", "scsteer[dask]")
    import h5py
    import zarr

    def matrix(stored: Any) -> Any:
        # Dask arrays are written in chunks, but load a whole chunk for any one row.
        if to_write:
            return ad.experimental.read_elem_lazy(stored)
        return stored if hasattr(stored, "shape") else ad.io.sparse_dataset(stored)

    def parts(group: Any) -> dict[str, Any]:
        found = {name: ad.io.read_elem(group[name]) for name in _TABLES if name in group}
        return found | ({"X": matrix(group["X"])} if "X" in group else {})

    root: Any = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path)
    layers = {name: matrix(root["layers"][name]) for name in root.get("layers", ())}
    has_raw = "raw" in root and root["raw"].attrs.get("encoding-type") != "null"
    return ad.AnnData(**parts(root), layers=layers, raw=parts(root["raw"]) if has_raw else None)


def load_model(name: str | None, genes: Path | None) -> Any:
    """The pretrained model of this name or in this folder. None and "local" stay as they are."""
    from scsteer.models.registry import PRETRAINED, as_backbone, from_source

    if name is None or (name == "local" and genes is None):
        return name
    if name == "local" or name.lower() in PRETRAINED:
        source = PRETRAINED.get(name.lower(), {})
    elif (folder := Path(name).expanduser()).is_dir():
        source = {"family": _family(folder), "source": str(folder)}
    elif folder.name != name or folder.exists():
        raise FileNotFoundError(f"There is no folder {name}. --model takes a model's name or a checkpoint's folder.")
    else:
        return as_backbone(name)
    if genes is not None and source.get("family") != "AidoCell":
        raise ValueError(f"--genes is the gene list of an AIDO.Cell checkpoint, which {name} is not. Leave it out.")
    return from_source(source if genes is None else source | {"genes": str(genes)})


def _family(folder: Path) -> str:
    if (folder / "args.json").is_file():
        return "ScGPT"
    if not (folder / "config.json").is_file():
        raise FileNotFoundError(f"{folder} has neither AIDO.Cell's or Geneformer's config.json nor scGPT's args.json.")
    return "Geneformer" if json.loads((folder / "config.json").read_bytes()).get("model_type") == "bert" else "AidoCell"
