from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scsteer._arguments import Data, whole_number
from scsteer._constants import SIGNIFICANCE
from scsteer._messages import unknown
from scsteer.pl._canvas import DOWN, GREY, INK, PALE_DOWN, PALE_UP, UP, Canvas, name_points, plot_parameters
from scsteer.pl._view import View, rows_of, strongest


@plot_parameters
def volcano(
    adata: Data,
    key: str = "steered",
    *,
    kind: Literal["volcano", "effect"] = "volcano",
    alpha: float | None = None,
    group: str | None = None,
    n_genes: int = 6,
    mod: str = "rna",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Every gene's effect, against its p-value or its expression.

    Parameters
    ----------
    {adata, key}
    kind
        `"volcano"` is decoupler's plot. `"effect"` puts the effect against the unsteered output and marks the genes
        that beat the controls. It says more, since a steer's p-values mostly count cells and often underflow.
    [alpha]
    [group]
    n_genes
        How many significant genes to name in each direction, those with the largest effect first.
    {mod}
    [ax]
    [show]
    """
    if kind not in ("volcano", "effect"):
        raise unknown("kind", kind, ("volcano", "effect"))
    whole_number("n_genes", n_genes, least=0)
    view = View.of(adata, key, mod)
    alpha, group = view.alpha(alpha), view.group(group)
    genes = rows_of(view.genes, alpha=alpha, group=group)
    up, down = strongest(genes, n_genes)
    canvas = Canvas(ax, (5.4, 4.2))
    (ax,) = canvas.axes
    named, colours = pd.concat([up, down]), [UP] * len(up) + [DOWN] * len(down)
    if kind == "volcano":
        note = _volcano(ax, genes, view.params["min_effect"])
        low, high = ax.get_xlim()
        ax.set_xlim(low - 0.25 * (high - low) * bool(len(down)), high)
        for side, colour in ((up, UP), (down, DOWN)):
            heights = -np.log10(_drawable(genes)[side.index])
            name_points(ax, side["effect"], heights, side["gene"].tolist(), [colour] * len(side), left=side is down)
    else:
        note = _effects(ax, genes)
        name_points(ax, named["baseline"], named["effect"], named["gene"].tolist(), colours)
    counts = (np.sign(genes["effect"]) * genes["significant"]).value_counts()
    ax.set_title(f"{counts.get(1, 0):,} genes up, {counts.get(-1, 0):,} down")
    note = f"Output: {view.summary['output']}. Significant means consistent, not specific. {note}"
    return canvas.finish(view.title(alpha, group), view.model, note, show=show)


def _drawable(genes: pd.DataFrame) -> pd.Series:
    return genes["pval_adj"].fillna(1).clip(lower=1e-300)


def _volcano(ax: Axes, genes: pd.DataFrame, min_effect: float) -> str:
    import decoupler as dc

    # decoupler always names a gene, and picks it by p. It gets blank names, and we name the genes by effect.
    table = pd.DataFrame({"effect": genes["effect"], "pval_adj": _drawable(genes)}).set_axis([""] * len(genes))
    n_lines, n_patches = len(ax.lines), len(ax.patches)
    colours = {"color_pos": UP, "color_neg": DOWN, "color_null": GREY}
    dots = {"s": 7, "linewidths": 0, "rasterized": True}
    threshold = max(float(min_effect), 1e-300)
    dc.pl.volcano(table, "effect", "pval_adj", top=1, thr_stat=threshold, kw_scatter=dots, ax=ax, **colours)
    for arrow in ax.patches[n_patches:]:
        arrow.remove()
    for line in ax.lines[n_lines:]:
        line.set(color=INK, linewidth=0.5)
    ax.set(xlabel="Effect (steered − unsteered)", ylabel="−log10 adjusted p")
    return "The smallest p-values are drawn at 1e-300." if (genes["pval_adj"] < 1e-300).any() else ""


def _effects(ax: Axes, genes: pd.DataFrame) -> str:
    controlled = "pval_control" in genes and genes["pval_control"].notna().any()
    called, rises = genes["significant"].to_numpy(), genes["effect"].to_numpy() > 0
    specific = called & (genes["pval_control"].to_numpy() <= SIGNIFICANCE if controlled else True)
    for shown, up, down in ((~called, GREY, GREY), (called & ~specific, PALE_UP, PALE_DOWN), (specific, UP, DOWN)):
        colours = np.where(rises[shown], up, down).tolist() or GREY
        ax.scatter(genes["baseline"][shown], genes["effect"][shown], s=7, c=colours, linewidths=0, rasterized=True)
    ax.axhline(0, color=INK, linewidth=0.5)
    ax.set(xlabel="Mean unsteered output", ylabel="Effect (steered − unsteered)")
    if controlled:
        return f"Pale genes are significant; dark ones also beat the random directions (control p ≤ {SIGNIFICANCE})."
    return "Coloured genes are significant. There are no controls here."
