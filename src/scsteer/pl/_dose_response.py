from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from scsteer import get
from scsteer._arguments import Data
from scsteer.pl._canvas import DOWN, INK, PAGE, UP, USABLE, Canvas, Panels, name_points, plot_parameters, say
from scsteer.pl._view import View, rows_of, strongest, verdict_text


@plot_parameters
def dose_response(
    adata: Data,
    key: str = "sweep",
    *,
    genes: str | Sequence[str] | None = None,
    terms: str | Sequence[str] | None = None,
    group: str | None = None,
    mod: str = "rna",
    ax: Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """The effect on genes and on terms against a sweep's alpha, with the usable range shaded.

    Parameters
    ----------
    {adata, key}
    genes
        The genes to draw, by symbol. By default the five that rise most and the five that fall most above neutral.
    terms
        The terms to draw, each as the mean effect on its genes. By default the sweep's own, and the best three distinct
        terms of each direction.
    [group]
    {mod}
    [ax]
    [show]
    """
    view = View.of(adata, key, mod)
    if not view.is_sweep:
        raise ValueError(f"{key!r} has one alpha, and a dose-response needs many: run ss.tl.sweep first.")
    probe, group = view.alpha(), view.group(group)
    if genes is None:
        genes = pd.concat(strongest(rows_of(view.genes, group=group, alpha=probe), 5))["gene"].tolist()
    of_genes = rows_of(get.genes(adata, key, genes=genes, mod=mod), group=group)
    if terms is None:
        terms = [view.summary["term"]]
        if view.terms is not None:
            best = rows_of(view.terms, alpha=probe, group=group).groupby("direction").head(3)
            terms += best.loc[best["term"] != terms[0], "term_id"].tolist()
    of_terms = rows_of(get.term_effects(adata, terms, key, mod=mod), group=group)

    canvas = Canvas(ax, (PAGE, 4.4), 2)
    left, right = canvas.axes
    left.set(title="Genes", ylabel="Effect (steered − unsteered)")
    right.set(title="Terms", ylabel="Mean effect on the term's genes")
    _curves(left, of_genes, "gene", view)
    _curves(right, of_terms, "term", view)
    facts = view.summary if group is None else view.summary["groups"].loc[group]
    verdict = verdict_text(facts["behaviour"], facts["pval_control"])
    usable = (
        "Shaded: where the steered cells stay near real ones." if view.summary["usable_alphas"] else "No α is usable."
    )
    note = f"Verdict on “{view.summary['term']}”: {verdict}. {usable} Output: {view.summary['output']}."
    return canvas.finish(view.title(group=group), view.model, note, show=show)


def _curves(ax: Axes, table: pd.DataFrame, name: str, view: View) -> None:
    if table.empty:
        say(ax, f"No {name} is significant.")
        return
    curves = table.drop_duplicates(["alpha", name]).pivot(index="alpha", columns=name, values="effect")
    if usable := view.summary["usable_alphas"]:
        ax.axvspan(usable[0], usable[-1], color=USABLE, zorder=0)
    ax.axhline(0, color=INK, linewidth=0.5)
    colours = [UP if effect > 0 else DOWN for effect in curves.loc[view.alpha()]]
    for label, colour in zip(curves, colours, strict=True):
        ax.plot(curves.index, curves[label], color=colour, marker="o", markersize=2.5, linewidth=1, gid=label)
    ax.set_xlabel("α")
    ends = [curves.index[-1]] * len(colours), curves.iloc[-1]
    name_points(ax, *ends, curves.columns.tolist(), colours, width=24)
