"""All that scsteer takes from anndata's private attributes. A test fails if one of them moves."""

from typing import Any

import numpy as np
from anndata import AnnData


def unview(adata: AnnData) -> tuple[AnnData, np.ndarray | None, np.ndarray]:
    """The object that holds the data, and a view's rows and columns in it. Asking a view for `X` would load it all."""
    if not adata.is_view:
        return adata, None, np.arange(adata.n_vars)
    parent = adata._adata_ref
    rows, columns = np.arange(parent.n_obs)[adata._oidx], np.arange(parent.n_vars)[adata._vidx]
    return parent, np.ravel(rows), np.ravel(columns)


def make_actual(view: AnnData) -> None:
    """Give a view its own data in place, as scanpy's tools do."""
    view._init_as_actual(view.copy())


def drop_lazy_column(table: Any, name: str) -> None:
    """A lazily read table has no way to delete a column but through the dataset behind it."""
    del table.ds[name]
