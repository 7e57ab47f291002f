from typing import Any

import numpy as np
from matplotlib.axes import Axes

from scsteer import get
from scsteer._arguments import Data
from scsteer.pl._canvas import ACTIVATION, INK, SMALL, Canvas, Panels, plain, plot_parameters
from scsteer.pl._view import View, rows_of

_LEAST_SHOWN = 0.05


@plot_parameters
def transitions(
    adata: Data,
    groupby: str,
    key: str = "steered",
    *,
    alpha: float | None = None,
    n_neighbors: int = 15,
    mod: str = "rna",
    model: Any = None,
    ax: Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """The labels that the edited cells of each group would get, before and after: :func:`scsteer.get.transitions`.

    Parameters
    ----------
    {adata}
    groupby
        The `obs` column of labels, such as the cell type.
    {key}
    [alpha]
    n_neighbors
        How many nearest real cells vote.
    {mod, model}
    [ax]
    [show]
    """
    view = View.of(adata, key, mod)
    alpha = view.alpha(alpha)
    table = rows_of(get.transitions(adata, groupby, key, n_neighbors=n_neighbors, mod=mod, model=model), alpha=alpha)
    sources, labels = table.drop_duplicates("source"), table["label"].unique()
    canvas = Canvas(ax, (max(5.5, 2 + 0.52 * len(labels)), 2.5 + 0.26 * len(sources)), 2)
    for panel, when in zip(canvas.axes, ("before", "after"), strict=True):
        shares = table[when].to_numpy().reshape(len(sources), -1)
        panel.imshow(np.ma.masked_equal(shares, 0), cmap=ACTIVATION, vmin=0, vmax=1, aspect="auto")
        for row, column in np.argwhere(shares >= _LEAST_SHOWN):
            style: dict[str, Any] = {
                "ha": "center",
                "va": "center",
                "color": "white" if shares[row, column] > 0.45 else INK,
            }
            panel.text(column, row, f"{100 * shares[row, column]:.0f}", fontsize=SMALL - 1, **style)
        panel.set_xticks(range(len(labels)), [plain(label, 18, 1) for label in labels], rotation=90)
        panel.set(title=f"{when.capitalize()} the edit", yticks=[])
    names = [f"{plain(name, 18, 1)} ({n:,})" for name, n in zip(sources["source"], sources["n_cells"], strict=True)]
    canvas.axes[0].set_yticks(range(len(names)), names)
    note = f"Per cent of each row's edited cells whose {n_neighbors} nearest real cells mostly have the column's label."
    return canvas.finish(view.title(alpha), view.model, note, show=show)
