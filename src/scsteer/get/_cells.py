import numpy as np
import pandas as pd

from scsteer._arguments import Data, Features, as_list
from scsteer._docs import shared_parameters
from scsteer._messages import unknown
from scsteer.data.target import Target
from scsteer.features.activity import activity_by_group, is_known
from scsteer.features.fit import Fit
from scsteer.features.lookup import find_features

_BASES = ("umap", "tsne", "draw_graph_fa", "pca")


@shared_parameters
def activations(
    adata: Data, features: Features | None = None, *, rows: np.ndarray | None = None, mod: str = "rna"
) -> pd.DataFrame:
    """Activations as a table of cells and features. For a gene-token model, those beyond a cell's 64 largest are 0.

    Parameters
    ----------
    {adata}
    features
        By number, label or term. By default all.
    rows
        The positions of the cells. By default all.
    {mod}
    """
    target = Target.of(adata, mod)
    cells = target.adata
    fit, kept = Fit.of(cells), slice(None) if rows is None else rows
    columns = np.arange(fit.n_features) if features is None else find_features(target, fit, as_list(features))[0]
    values = fit.scores(cells)[kept][:, columns].toarray()
    return pd.DataFrame(values, index=cells.obs_names[kept], columns=pd.Index(columns, name="feature"))


@shared_parameters
def activity(adata: Data, groupby: str, *, mod: str = "rna") -> pd.DataFrame:
    """How active each feature is in each group of cells.

    For a gene-token model, groups that are new since the cells were scored take a pass through the model.

    Parameters
    ----------
    {adata}
    groupby
        An `obs` column, such as the cell type.
    {mod}

    Returns
    -------
    For each `feature` and `group`, the group's `n_cells`, its mean `activation`, and the `share` of it where it fires.
    """
    target = Target.of(adata, mod)
    fit, labels = Fit.of(target.adata), target.labels(groupby)
    names, n_features = labels.categories.to_numpy(object), fit.n_features
    sums, sizes = activity_by_group(target, fit, labels.codes, {}), labels.value_counts().to_numpy()
    means, shares = sums["sums"] / sizes[:, None], sums["firing"] / sizes[:, None]
    table = {"feature": np.repeat(np.arange(n_features), len(names)), "group": np.tile(names, n_features)}
    return pd.DataFrame(
        table | {"n_cells": np.tile(sizes, n_features), "activation": means.T.ravel(), "share": shares.T.ravel()}
    )


@shared_parameters
def groups(adata: Data, *, mod: str = "rna") -> pd.DataFrame:
    """The `obs` columns that group the cells, those of fewest groups first.

    Parameters
    ----------
    {adata, mod}

    Returns
    -------
    For each `column` of at most 200 values and each `group`: its `n_cells`, whether its names are `numeric`, and
    whether it was `scored`, so that :func:`activity` needs no model.
    """
    target = Target.of(adata, mod)
    fit, rows = Fit.of(target.adata), []
    for name, labels in target.label_columns().items():
        facts = target.column(name).dtype.kind in "iu", is_known(target, fit, labels.codes)
        rows += [(name, group, n_cells, *facts) for group, n_cells in labels.value_counts().items()]
    return pd.DataFrame(rows, columns=["column", "group", "n_cells", "numeric", "scored"]).astype(
        {"n_cells": int, "numeric": bool, "scored": bool}
    )


@shared_parameters
def embedding(adata: Data, basis: str | None = None, *, color: str | None = None, mod: str = "rna") -> pd.DataFrame:
    """The RNA cells' places on an embedding that the object already has.

    Parameters
    ----------
    {adata}
    basis
        Its `obsm` key, with or without `X_`: of the RNA, or else of the MuData around it. By default the first
        there is of UMAP, t-SNE, the force-directed graph and PCA.
    color
        An `obs` column to add as a third.
    {mod}

    Returns
    -------
    Its first two dimensions, named as in `UMAP1`. With no `basis` given and none found, the table has no columns.
    """
    target = Target.of(adata, mod)
    cells = target.adata
    for name in _BASES if basis is None else [basis]:
        for holder, key in ((holder, key) for holder in (cells, target.data) for key in (f"X_{name}", name)):
            if key in holder.obsm:
                values = np.asarray(holder.obsm[key])
                if values.ndim != 2 or values.shape[1] < 2:
                    raise ValueError(f"obsm[{key!r}] is no embedding: it needs to be dense, with two columns or more.")
                label = key.removeprefix("X_").upper()
                table = pd.DataFrame(values[:, :2].astype(float), holder.obs_names, [f"{label}1", f"{label}2"])
                table = table if table.index.equals(cells.obs_names) else table.reindex(cells.obs_names)
                if color is not None:
                    table.insert(2, color, target.column(color).array, allow_duplicates=True)
                return table
    if basis is not None:
        raise unknown("embedding (basis=)", basis, dict.fromkeys([*cells.obsm, *target.data.obsm]))
    return pd.DataFrame(index=cells.obs_names)
