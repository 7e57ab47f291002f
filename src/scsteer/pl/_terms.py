import pandas as pd
from matplotlib.axes import Axes

from scsteer import get
from scsteer._arguments import Data, whole_number
from scsteer._constants import SIGNIFICANCE
from scsteer.pl._canvas import DOWN, INK, SMALL, UP, Canvas, Panels, bars, minus_log10, plot_parameters, say
from scsteer.pl._view import View, rows_of

_LONG = 20


@plot_parameters
def terms(
    adata: Data,
    key: str = "steered",
    *,
    alpha: float | None = None,
    group: str | None = None,
    n_terms: int = 8,
    distinct: bool = True,
    mod: str = "rna",
    ax: Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """The terms enriched among the genes that went up, above those among the genes that went down.

    A sweep is shown as in the study: up at an alpha above neutral, against down at its negative, if it has that too.

    Parameters
    ----------
    {adata, key}
    alpha
        Which of a sweep's alphas. By default the smallest that has its negative, or else one step above neutral.
    [group]
    n_terms
        How many terms on each side.
    distinct
        Leave out a term that rests on mostly the same genes as a better one.
    {mod}
    [ax]
    [show]
    """
    whole_number("n_terms", n_terms)
    view = View.of(adata, key, mod)
    group, alphas = view.group(group), _alphas(view, alpha)
    enriched = rows_of(get.terms(adata, key, mod=mod), group=group).query(f"pval_adj < {SIGNIFICANCE}")
    sides = [rows_of(enriched, alpha=at, direction=side) for at, side in zip(alphas, ("up", "down"), strict=True)]
    shown = [(side[side["term"] == side["theme"]] if distinct else side).head(n_terms) for side in sides]
    rows = max(3, *map(len, shown))
    canvas = Canvas(ax, (5.4, 2.2 + 0.6 * rows), 2, columns=1)
    longest = minus_log10(pd.concat(shown)["pval_adj"]).max(initial=1)
    for panel, table, other, at, (name, colour) in zip(
        canvas.axes, shown, sides[::-1], alphas, (("up", UP), ("down", DOWN)), strict=True
    ):
        panel.set_title(f"Genes {name}" + ("" if at is None else f" at α = {at:g}"), color=colour)
        if table.empty:
            say(panel, "No term is enriched.")
            continue
        drawn = bars(panel, table["term"].tolist(), minus_log10(table["pval_adj"]), colour, width=34, rows=rows)
        marks = table["pval_control"] <= SIGNIFICANCE if "pval_control" in table else [False] * len(table)
        counts = zip(table["overlap"], table["size"], marks, strict=True)
        panel.bar_label(drawn, [f"{k}/{n}{' *' * mark}" for k, n, mark in counts], padding=2, size=SMALL, color=INK)
        panel.set_xlabel("−log10 adjusted p")
        if longest > _LONG:
            # One ribosomal term at 1e-89 would flatten all the others.
            panel.set_xscale("log")
            panel.set_xlim(1, longest**1.5)
            panel.set_xticks(
                ticks := [tick for tick in (1, 3, 10, 30, 100, 300) if tick <= 2 * longest], map(str, ticks)
            )
            panel.minorticks_off()
        else:
            panel.set_xlim(0, 1.5 * longest)
        if alphas[0] != alphas[1]:
            for label, shared in zip(panel.get_yticklabels(), table["term_id"].isin(other["term_id"]), strict=True):
                label.set_fontweight("bold" if shared else "normal")
    note = "Numbers are the top genes in the term, of its tested genes." + " The axis is logarithmic." * bool(
        longest > _LONG
    )
    note += " Bold terms are enriched on both sides." * (alphas[0] != alphas[1])
    controlled = {at for at, side in zip(alphas, sides, strict=True) if side.count().get("pval_control", 0)}
    if controlled:
        where = (
            ""
            if controlled == set(alphas) or min(map(len, sides)) == 0
            else f", which ran at α = {controlled.pop():g} only"
        )
        note += f" * Control p ≤ {SIGNIFICANCE} against random directions{where}."
    return canvas.finish(view.title(group=group), view.model, note, show=show)


def _alphas(view: View, chosen: float | None) -> tuple[float | None, float | None]:
    """The alphas of the up side and of the down side."""
    swept = view.summary["alphas"] if view.is_sweep else []
    mirrored = [alpha for alpha in swept if alpha > view.neutral and -alpha in swept]
    alpha = mirrored[0] if chosen is None and mirrored else view.alpha(chosen)
    return alpha, -alpha if alpha is not None and alpha in mirrored else alpha
