"""Antibody counts measured beside the RNA, in a MuData's modality or among a 10x matrix's rows."""

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer.data.genes.columns import ANTIBODY, kinds_of
from scsteer.data.target import Target, in_memory

_MODALITIES = ("prot", "protein", "proteins", "adt", "antibody capture", "cite")


def protein_levels(target: Target, rows: np.ndarray) -> pd.DataFrame | None:
    """The proteins of those sorted `rows` that have any, indexed by row. Counts become centred log ratios."""
    modalities = {name.casefold(): name for name in target.data.mod} if target.mod else {}
    if name := next((modalities[name] for name in _MODALITIES if name in modalities), None):
        source, columns = target.data.mod[name], slice(None)
        same_cells = source.obs_names.equals(target.adata.obs_names)
        cells = rows if same_cells else source.obs_names.get_indexer(target.adata.obs_names[rows])
    else:
        source, cells, columns = target.adata, rows, kinds_of(in_memory(target.adata.var)) == ANTIBODY
    order = np.argsort(cells)[(cells < 0).sum() :]
    if not len(order) or not len(source.var_names[columns]) or source.X is None:
        return None
    values = source.X[cells[order]][:, columns]
    values = values.compute() if hasattr(values, "compute") else values
    values = np.nan_to_num(values.toarray() if sparse.issparse(values) else np.asarray(values)).astype(np.float64)
    if (values >= 0).all() and (values == values.round()).all():
        values = np.log1p(values) - np.log1p(values).mean(1, keepdims=True)
    return pd.DataFrame(values, index=rows[order], columns=source.var_names[columns])
