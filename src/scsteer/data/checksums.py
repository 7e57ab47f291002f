"""Hashes by which a stored entry knows its cells, their counts and their labels, in whatever order they come."""

import hashlib
from functools import lru_cache
from typing import TypedDict

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scsteer.data.counts import Counts, find_counts


class CountsRecord(TypedDict):
    """The counts of some cells."""

    genes: str
    marks: np.ndarray
    """Each cell's mark, sorted."""


def digest(*parts: object) -> str:
    """A short hash of numeric arrays and of other values' text."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
    return hashed.hexdigest()[:32]


def name_keys(names: pd.Index | np.ndarray) -> np.ndarray:
    """An odd number for each name, read-only."""
    return _keys_of(tuple(names.tolist()))


# Every table that is read asks for the keys of all the genes.
@lru_cache(maxsize=4)
def _keys_of(names: tuple) -> np.ndarray:
    keys = pd.util.hash_array(np.array(names, object), categorize=False) | np.uint64(1)
    keys.flags.writeable = False
    return keys


def row_hashes(matrix: sparse.csr_array, keys: np.ndarray) -> np.ndarray:
    """A hash of each float32 row's values and of the `keys` of the columns that hold them."""
    bits = matrix.data.view(np.uint32).astype(np.uint64)
    return pd.util.hash_array(sparse.csr_array((bits, matrix.indices, matrix.indptr), matrix.shape) @ keys)


def label_hashes(labels: pd.Categorical) -> np.ndarray:
    return np.append(name_keys(labels.categories), np.uint64(0))[labels.codes]


def counts_record(keys: np.ndarray, marks: np.ndarray) -> CountsRecord:
    """From the `name_keys` of the counts' genes, and the `row_hashes` of the cells."""
    return {"genes": digest(np.sort(keys)), "marks": np.sort(marks)}


def are_among(values: np.ndarray, known: np.ndarray) -> bool:
    """`known` is sorted."""
    return bool(len(known)) and np.array_equal(known[np.searchsorted(known, values) % len(known)], values)


def recorded_counts(
    adata: AnnData, layer: str | None, record: CountsRecord | None, rows: np.ndarray, salts: np.ndarray | None = None
) -> tuple[Counts, bool | None]:
    """The counts that `record` describes, and whether these `rows` have them; None where other genes hide that.

    They are looked for in `layer` and then in the usual places, since users copy them aside before they normalise.
    `salts` were added to the rows' marks.
    """
    found: list[tuple[Counts, bool | None]] = []
    refusals = []
    for place in dict.fromkeys([layer, None]):
        try:
            counts = find_counts(adata, place)
        except ValueError as refusal:
            refusals.append(refusal)
            continue
        same = None if record is None else _has_marks(counts, record, rows, salts)
        if same:
            return counts, same
        if not refusals and (same is None or not counts.doubtful):
            found.append((counts, same))
    if found:
        return min(found, key=lambda pair: pair[0].doubtful and record is not None)
    if refusals and layer is None:
        raise refusals[0]
    raise ValueError(
        f"The counts that were in {layer!r} have been changed or removed. Put them in layers['counts'], or name the "
        "matrix to use with layer=."
    )


def _has_marks(counts: Counts, record: CountsRecord, rows: np.ndarray, salts: np.ndarray | None) -> bool | None:
    keys = name_keys(counts.var.index)
    if digest(np.sort(keys)) != record["genes"]:
        return None
    marks = np.concatenate([row_hashes(part, keys) for _, part in counts.blocks(rows)])
    return are_among(marks if salts is None else marks + salts, record["marks"])
