from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scsteer import get
from scsteer._arguments import Data
from scsteer.pl._canvas import PALE_DOWN, SMALL, UP, Canvas, plain, plot_parameters
from scsteer.pl._scatter import dot_size, scatter_cells
from scsteer.pl._view import View

_SQUARES, _MIN_CELLS = 14, 3


@plot_parameters
def embedding(
    adata: Data,
    key: str = "steered",
    *,
    basis: str | None = None,
    color: str | None = None,
    n_neighbors: int = 15,
    mod: str = "rna",
    model: Any = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Roughly where the steered cells move on your own embedding. :func:`scsteer.get.projected` says how that is found.

    Parameters
    ----------
    {adata, key}
    basis
        The embedding's `obsm` key, with or without `X_`. By default UMAP, else t-SNE, a graph layout or PCA.
    color
        An `obs` column, such as the cell type, to colour the real cells by: it shows which cells the arrows reach.
    n_neighbors
        How many nearest real cells place a steered one.
    {mod, model}
    [ax]
    [show]
    """
    view = View.of(adata, key, mod)
    moves = get.projected(adata, key, basis=basis, n_neighbors=n_neighbors, mod=mod, model=model)
    places = get.embedding(adata, basis, color=color, mod=mod)
    places, colours = places.iloc[:, :2], None if color is None else places.iloc[:, 2]
    squares = [(moves[axis] // (np.ptp(places.iloc[:, i].dropna()) / _SQUARES)) for i, axis in enumerate("xy")]
    by_square = moves.groupby(squares)[["x", "y", "dx", "dy"]]
    arrows: pd.DataFrame = by_square.mean()[by_square.size() >= min(_MIN_CELLS, by_square.size().max())]

    canvas = Canvas(ax, (5.4 if color is None else 6.8, 5.4))
    (ax,) = canvas.axes
    size = dot_size(len(places)) / 2
    dots: dict[str, Any] = {"linewidths": 0, "rasterized": True}
    if colours is None:
        scatter_cells(ax, places)
        ax.scatter(moves["x"], moves["y"], size, PALE_DOWN, label="Edited cells", **dots)
        ax.scatter(
            moves["x"] + moves["dx"], moves["y"] + moves["dy"], size, UP, alpha=0.6, label="After the edit", **dots
        )
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize=SMALL, markerscale=2)
        ax.set_title(" ", pad=8)  # Keeps a line free for the legend.
    else:
        scatter_cells(ax, places, _drawable(colours), alpha=0.7, legend_fontsize=SMALL)
    ax.quiver(*arrows.to_numpy().T, angles="xy", scale_units="xy", scale=1, width=0.0035, headwidth=5, minlength=0)
    note = (
        f"A rough projection, not a new embedding: a cell moves as the mean place of its {n_neighbors} nearest real "
        "cells does, by the model's output. Arrows average nearby cells. A move to a state that no real cell has "
        "cannot show."
    )
    return canvas.finish(view.edit, view.model, note, show=show)


def _drawable(column: pd.Series) -> Any:
    """Numbers as they are, and labels as text that stays text."""
    if column.dtype.kind in "fiu":
        return column.to_numpy(float, na_value=np.nan)
    labels = pd.Categorical(column).remove_unused_categories()
    names = pd.Index([plain(name, 28, None) for name in labels.categories])
    return pd.Categorical.from_codes(np.append(names.unique().get_indexer(names), -1)[labels.codes], names.unique())
