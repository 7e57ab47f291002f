"""From whatever was passed as `gene_sets=` to gene sets."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from scsteer._messages import unknown
from scsteer.genesets.custom import from_file, from_mapping, from_table
from scsteer.genesets.go import ASPECTS, load_go
from scsteer.genesets.sets import GeneSets

GeneSetsSpec: TypeAlias = str | PathLike | Sequence[str] | Mapping[str, Iterable[str]] | pd.DataFrame | GeneSets
_BUNDLED = {"GO": ASPECTS} | {aspect: (aspect,) for aspect in ASPECTS}


def load_gene_sets(spec: GeneSetsSpec, species: str | None) -> GeneSets:
    """Load bundled GO terms or a user's gene sets.

    Parameters
    ----------
    spec
        ``"GO_BP"``, ``"GO_MF"``, ``"GO_CC"``, ``"GO"`` (all three) or a list of those; the path of a GMT, CSV or TSV
        file; a dict from a set's name to its genes; or a table with decoupler's `source` and `target` columns.
    species
        Whose symbols GO is given in: ``"human"`` or ``"mouse"``. For any other species GO has no terms.
        Users' sets keep their own gene names.
    """
    if isinstance(spec, GeneSets):
        return spec
    if isinstance(spec, pd.DataFrame):
        return from_table(spec)
    if isinstance(spec, Mapping):
        return from_mapping(spec)
    if isinstance(spec, PathLike) or (isinstance(spec, str) and spec not in _BUNDLED and _is_path(spec)):
        return from_file(Path(spec).expanduser())
    names = [spec] if isinstance(spec, str) else spec
    if not isinstance(names, list | tuple | np.ndarray) or len(names) == 0:
        raise TypeError(f"gene_sets must be a name such as 'GO_BP', a path, a dict or a DataFrame, not {spec!r}.")
    for name in names:
        if not isinstance(name, str) or name not in _BUNDLED:
            problem = unknown("gene sets", name, _BUNDLED)
            raise ValueError(f"{problem} For your own, pass a file's path or a dict such as {{'my set': genes}}.")
    return load_go(tuple(aspect for aspect in ASPECTS if any(aspect in _BUNDLED[name] for name in names)), species)


def _is_path(text: str) -> bool:
    return bool(Path(text).suffix) or Path(text).name != text or Path(text).is_file()
