import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scsteer import get
from scsteer._arguments import Data, whole_number
from scsteer._constants import SIGNIFICANCE
from scsteer._messages import unknown
from scsteer.pl._canvas import DOWN, GREY, INK, SMALL, UP, Canvas, Panels, bars, plain, plot_parameters
from scsteer.pl._view import feature_name, model_name, rows_of

_MOST_PANELS = 8


@plot_parameters
def ranked_features(
    adata: Data,
    key: str = "ranked_features",
    *,
    condition: str | None = None,
    group: str | None = None,
    n_features: int = 6,
    mod: str = "rna",
    ax: Panels = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """The features that differ most in each contrast of :func:`~scsteer.tl.rank_features`, and what they explain.

    Of more than eight contrasts it draws those with the most significant features.

    Parameters
    ----------
    {adata, key}
    condition
        Draw only this condition.
    group
        Draw only this group.
    n_features
        How many features in a panel.
    {mod}
    [ax]
    [show]
    """
    whole_number("n_features", n_features)
    table, params = get.ranked_features(adata, key, mod=mod), get.parameters(adata, key, mod=mod)
    for column, value in (("condition", condition), ("group", group)):
        if value is not None and str(value) not in set(table[column]):
            raise unknown(f"{column} (among those that were compared)", value, table[column].unique())
        table = rows_of(table, **{column: None if value is None else str(value)})
    table = table.assign(significant=table["pval_adj"] < SIGNIFICANCE)
    contrasts = table.groupby(["condition", "group"], sort=False)
    shown = contrasts["significant"].sum().nlargest(_MOST_PANELS).index

    columns = min(len(shown), 2)
    size = (max(4.6, 3.6 * columns), 1 + (0.75 + 0.19 * n_features) * -(-len(shown) // columns))
    canvas = Canvas(ax, size, len(shown), columns=columns)
    for number, (panel, (name, within)) in enumerate(zip(canvas.axes, shown, strict=True)):
        _contrast(panel, contrasts.get_group((name, within)).head(n_features))
        panel.set_title(plain(name if params["groupby"] is None else f"{name} in {within}", 24))
        panel.set_xlabel("AUROC" if number >= len(shown) - columns else "")
    units = "cells" if params["sample_key"] is None else f"samples ({params['sample_key']})"
    note = f"Grey: not significant over {units}. " + params["explain"] * (
        "A percentage is the share of the difference that goes when the feature is steered back. "
    )
    note += f"{len(shown)} of {contrasts.ngroups} contrasts." * (len(shown) < contrasts.ngroups)
    return canvas.finish(f"Features against {params['reference']}", model_name(params), note, show=show)


def _contrast(ax: Axes, table: pd.DataFrame) -> None:
    names = list(map(feature_name, table["feature"], table["label"]))
    colours = np.where(table["significant"], np.where(table["auroc"] > 0.5, UP, DOWN), GREY)
    for bar in bars(ax, names, table["auroc"] - 0.5, colours, width=28, lines=1):
        bar.set_x(0.5)
    for row, (auroc, share) in enumerate(table.loc[:, ["auroc", "explained"]].where(table["significant"]).to_numpy()):
        if not np.isnan(share):
            place, side = (0.47, "right") if auroc > 0.5 else (0.53, "left")
            ax.text(place, row, f"{share:z.0%}", ha=side, va="center", fontsize=SMALL, color=INK)
    ax.axvline(0.5, color=INK, linewidth=0.5)
    ax.set(xlim=(0, 1), xticks=[0, 0.5, 1])
