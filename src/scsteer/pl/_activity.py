import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable

from scsteer import get
from scsteer._arguments import Data, Features, as_list, whole_number
from scsteer.pl._canvas import ACTIVATION, SMALL, Canvas, plain, plot_parameters
from scsteer.pl._view import feature_name, feature_numbers, marking_features, model_name


@plot_parameters
def activity(
    adata: Data,
    groupby: str,
    features: Features | None = None,
    *,
    n_features: int = 2,
    mod: str = "rna",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Features by groups of cells, as scanpy's dot plot.

    Parameters
    ----------
    {adata}
    groupby
        An `obs` column, such as the cell type.
    features
        By number, label or term. By default the stable ones that best mark each group.
    n_features
        Otherwise, how many for each group.
    {mod}
    [ax]
    [show]
    """
    import scanpy as sc

    whole_number("n_features", n_features)
    table, described = get.activity(adata, groupby, mod=mod), get.features(adata, mod=mod)
    means, shares = (table.pivot(index="feature", columns="group", values=name) for name in ("activation", "share"))
    groups = table["group"].unique()
    if features is None:
        shown = marking_features(table, described, n_features)
    else:
        shown = feature_numbers(adata, as_list(features), mod)
    means, shares = means.loc[shown, groups].abs(), shares.loc[shown, groups]
    levels = means.div(means.max(axis=1).clip(lower=1e-30), axis=0)

    # scanpy is given numbers for names, which it can neither confuse nor take for formulas.
    rows, columns = (pd.RangeIndex(n).astype(str) for n in (len(groups), len(shown)))
    stand_in = AnnData(np.zeros((len(rows), len(columns))), pd.DataFrame({"group": pd.Categorical(rows, rows)}, rows))
    colours, sizes = (pd.DataFrame(values.to_numpy().T, rows, columns) for values in (levels, shares))
    canvas = Canvas(ax, (max(5.5, 3.8 + 0.26 * len(groups)), 2.4 + 0.21 * max(len(shown), 6)))
    (frame,) = canvas.axes
    dots = sc.pl.DotPlot(stand_in, columns, "group", dot_color_df=colours, dot_size_df=sizes, ax=frame, vmin=0, vmax=1)
    dots.swap_axes().style(cmap=ACTIVATION, dot_min=0, dot_max=1, largest_dot=130).legend(show=False).make_figure()
    canvas.axes = [panel := dots.get_axes()["mainplot_ax"]]
    panel.set_subplotspec(frame.get_subplotspec())
    for other in {frame, *dots.get_axes().values()} - {panel}:
        other.remove()
    names = [plain(feature_name(number, described.loc[number, "label"]), 30, 1) for number in shown]
    panel.set_yticks(panel.get_yticks(), names)
    panel.set_xticks(panel.get_xticks(), [plain(group, 18, 1) for group in groups])
    scale = panel.figure.colorbar(ScalarMappable(cmap=ACTIVATION), cax=panel.inset_axes((1.04, 0, 0.03, 0.35)))
    scale.ax.tick_params(labelsize=SMALL)
    note = "Colour: mean activation, as a share of the highest group's. Size: the share of cells where it fires."
    return canvas.finish(f"Features by {groupby}", model_name(get.parameters(adata, mod=mod)), note, show=show)
