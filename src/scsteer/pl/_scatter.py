"""Cells on an embedding, drawn by scanpy."""

from typing import Any

import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from scsteer.pl._canvas import GREY, plain


def dot_size(n_cells: int) -> float:
    return min(30, max(1, 25_000 / n_cells))


def scatter_cells(ax: Axes, places: pd.DataFrame, values: Any = None, **style: Any) -> None:
    """Give scanpy an object of its own, since it stores colours and converts columns in the one that it draws."""
    import scanpy as sc

    obs = pd.DataFrame({} if values is None else {"value": values}, index=pd.RangeIndex(len(places)).astype(str))
    cells = AnnData(obs=obs, obsm={"X_places": places.to_numpy(copy=True)})
    colour = None if values is None else "value"
    sc.pl.embedding(
        cells, "places", color=colour, size=dot_size(len(places)), na_color=GREY, ax=ax, show=False, **style
    )
    ax.set(title="", xlabel=plain(places.columns[0]), ylabel=plain(places.columns[1]))
