"""One of an AnnData's matrices, with its genes: `X`, a layer or `.raw`."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy import sparse

from scsteer.data.anndata_internals import unview
from scsteer.data.counts.rows import RowReader, row_reader
from scsteer.data.genes.columns import GENE, kinds_of


@dataclass(frozen=True)
class Source:
    """A matrix, cut to the cells of the object and to its RNA columns."""

    label: str
    matrix: Any
    var: pd.DataFrame
    in_var: np.ndarray
    rows: np.ndarray | None  # a view's cells among the matrix's rows
    columns: np.ndarray
    others: "Source | None" = None
    """The columns that are no genes."""

    @cached_property
    def _reader(self) -> RowReader:
        return row_reader(self.matrix)

    def read(self, cells: np.ndarray) -> sparse.csr_array:
        """A copy of these cells' values, with sorted indices and without duplicates or zeros."""
        if self.rows is None:
            block = self._reader(cells)
        else:
            rows, order = np.unique(self.rows[cells], return_inverse=True)
            block = self._reader(rows)
            block = block if np.array_equal(rows, self.rows[cells]) else block[order]
        if not np.array_equal(self.columns, np.arange(block.shape[1])):
            block = block[:, self.columns]
        block.data = block.data.astype(np.result_type(block.dtype, np.float32), copy=False)
        block.sum_duplicates()
        block.eliminate_zeros()
        return block


def layer_source(adata: AnnData, layer: str | None) -> Source | None:
    """A layer, or `X` for None, if there is one."""
    parent, rows, columns = unview(adata)
    matrix = _x_of(parent) if layer is None else parent.layers[layer]
    if matrix is None:
        return None
    label = "X" if layer is None else f'layers["{layer}"]'
    return _rna_only(label, matrix, _in_memory(adata.var), np.arange(adata.n_vars), rows, columns)


def raw_source(adata: AnnData) -> Source | None:
    """`.raw`, if there is one."""
    parent, rows, _ = unview(adata)
    if parent.raw is None or parent.raw.X is None:
        return None
    var, raw_var = _in_memory(adata.var), _in_memory(parent.raw.var)
    in_var = _positions(raw_var, var)
    # Symbols and feature types are often added after .raw was set.
    later = [name for name in var.columns.unique() if name not in raw_var.columns]
    added = var[later].reset_index(drop=True).reindex(in_var).set_axis(raw_var.index)
    raw_var = pd.concat([raw_var, added], axis=1) if later else raw_var
    return _rna_only(".raw", parent.raw.X, raw_var, in_var, rows, np.arange(len(raw_var)))


def _x_of(adata: AnnData) -> Any:
    return None if adata.isbacked and "X" not in adata.file else adata.X


def _in_memory(var: Any) -> pd.DataFrame:
    return pd.DataFrame(var if isinstance(var, pd.DataFrame) else var.to_memory(), copy=True)


def _rna_only(
    label: str, matrix: Any, var: pd.DataFrame, in_var: np.ndarray, rows: np.ndarray | None, columns: np.ndarray
) -> Source:
    keep = kinds_of(var) == GENE
    if len(keep) and not keep.any():
        first = ", ".join(value for value in (var.index[0], *var.iloc[0]) if isinstance(value, str))
        raise ValueError(
            f"There is no RNA here: by var, every column is an antibody, a peak or a control, as is the first "
            f"({first}). Pass the gene expression."
        )
    if keep.all():
        return Source(label, matrix, var, in_var, rows, columns)
    others = Source(label, matrix, var[~keep], in_var[~keep], rows, columns[~keep])
    return Source(label, matrix, var[keep], in_var[keep], rows, columns[keep], others)


def _positions(raw_var: pd.DataFrame, var: pd.DataFrame) -> np.ndarray:
    """Where each gene of `.raw` is in `var`, or -1. Either index may have been renamed since, so columns count too."""
    if raw_var.index.equals(var.index):
        return np.arange(len(var))
    best = np.full(len(raw_var), -1)
    raw_names = _name_lists(raw_var)
    pairs = [(theirs, ours) for ours in _name_lists(var) for theirs in raw_names]
    # Names that repeat cannot say which of their columns was kept, so they come last.
    for theirs, ours in sorted(pairs, key=lambda pair: not pair[0].is_unique):
        positions = _numbered(ours).get_indexer(_numbered(theirs))
        if (positions >= 0).sum() > (best >= 0).sum():
            best = positions
        if (best >= 0).sum() == len(var):
            break
    return best


def _name_lists(var: pd.DataFrame) -> list[pd.Index]:
    """The index and the columns that could name the genes. Row numbers do not: they start again after a cut."""
    columns = [column for _, column in var.items() if not pd.api.types.is_numeric_dtype(column)]
    lists = [pd.Index(names.to_numpy(object), dtype=object) for names in (var.index, *columns)]
    lists = [lists[0], *(names for names in lists[1:] if names.nunique() > len(var) / 2)]
    return sorted(lists, key=lambda names: all(str(name).isdigit() for name in names[:20]))


def _numbered(names: pd.Index) -> pd.Index:
    """Repeated names as `var_names_make_unique` leaves them."""
    return names if names.is_unique else make_index_unique(names.astype(str))
