"""Steered expression as two layers, which are read back only where their checksums hold."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer._constants import MODELLED_KEY
from scsteer.data.checksums import are_among, name_keys
from scsteer.data.genes import GeneIndex, read_genes
from scsteer.data.target import Target, in_memory
from scsteer.results.provenance import Provenance, layer_keys

Values = tuple[np.ndarray, np.ndarray]
"""Some cells' baseline and steered output."""

_READ_CELLS = 256


def column_keys(target: Target) -> np.ndarray:
    return name_keys(target.adata.var_names).astype(np.uint32)


def row_checksums(values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Of every bit of each float32 row, whatever the order of the columns that have these `keys`."""
    return np.einsum("ij,j->i", values.view(np.uint32), keys)


def cell_checksums(baseline: np.ndarray, steered: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return 3 * baseline + 5 * steered + sizes.view(np.uint32)


class Layout(NamedTuple):
    """How decoded genes become layers."""

    sources: np.ndarray
    """Each column's gene, or one past the last for none."""
    totals: np.ndarray | None
    """What each cell's baseline is to sum to before its logarithm, if not to what the model gives."""

    def fill(self, steered: np.ndarray, baseline: np.ndarray, outputs: list, first_row: int = 0) -> None:
        for decoded, before, reached, after in outputs:
            rows = decoded - first_row
            self._write(before, rows, [baseline, steered] if len(reached) < len(rows) else [baseline])
            self._write(after, reached - first_row, [steered])
            if self.totals is not None:
                sums = np.expm1(baseline[rows].clip(0)).sum(1).clip(1e-30)
                for layer in (steered, baseline):
                    layer[rows] = np.log1p(np.expm1(layer[rows].clip(0)) * (self.totals[decoded] / sums)[:, None])

    def _write(self, output: np.ndarray, rows: np.ndarray, layers: list[np.ndarray]) -> None:
        import torch

        sources = torch.from_numpy(self.sources % output.shape[1]).expand(len(rows), -1)
        spread = torch.from_numpy(output).gather(1, sources).numpy()
        spread[:, self.sources == output.shape[1]] = 0
        for layer in layers:
            torch.from_numpy(layer).index_copy_(0, torch.from_numpy(rows), torch.from_numpy(spread))


def layer_columns(target: Target, genes: GeneIndex) -> np.ndarray:
    """Each gene's column in `var`, or -1."""
    var = in_memory(target.adata.var)
    # An antibody's row may have a gene's name, but is never modelled.
    modelled = np.flatnonzero(var.get(MODELLED_KEY, np.ones(len(var))))
    names = pd.Index(var.index[modelled], dtype=object)
    found = names.get_indexer(genes.var_names) if names.is_unique else np.full(len(genes), -1)
    if (found < 0).any():
        found = read_genes(var.iloc[modelled]).find(genes.symbols)
    return np.append(modelled, -1)[found]


def layer_rows(target: Target, key: str, rows: np.ndarray) -> Values:
    steered, baseline = (target.adata.layers[name][rows] for name in layer_keys(key))
    before, after = (
        np.ascontiguousarray(part.toarray() if sparse.issparse(part) else part, np.float32)
        for part in (baseline, steered)
    )
    return before, after


def stored_values(target: Target, provenance: Provenance, genes: GeneIndex, rows: np.ndarray) -> Values | None:
    """None unless the layers are there, have all those genes, and hold for these cells what was written."""
    known = provenance.checksums
    if known is None or not all(name in target.adata.layers for name in layer_keys(provenance.key)):
        return None
    columns, keys, sizes = layer_columns(target, genes), column_keys(target), provenance.sizes(target)
    if (columns < 0).any():
        return None
    values = np.empty((2, len(rows), len(columns)), np.float32)
    for start in range(0, len(rows), _READ_CELLS):
        part = rows[start : start + _READ_CELLS]
        before, after = layer_rows(target, provenance.key, part)
        if not are_among(cell_checksums(row_checksums(before, keys), row_checksums(after, keys), sizes[part]), known):
            return None
        for side, layer in zip(values, (before, after), strict=True):
            np.take(layer, columns, axis=1, out=side[start : start + len(part)], mode="clip")
    return values[0], values[1]
