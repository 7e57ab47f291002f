import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from scsteer import get
from scsteer._arguments import Data
from scsteer.pl._canvas import GREY, SMALL, UP, Canvas, plain, plot_parameters
from scsteer.pl._view import View, rows_of


@plot_parameters
def controls(
    adata: Data,
    key: str = "steered",
    *,
    gene: str | None = None,
    term: str | None = None,
    alpha: float | None = None,
    group: str | None = None,
    mod: str = "rna",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """What random directions of the same size do to a gene or a term, with the real edit's effect on top.

    Parameters
    ----------
    {adata, key}
    gene
        The gene to show.
    term
        Or the term, as the mean effect on its genes. With neither: a sweep's own term or the feature's best one, else
        the result's best term, else the gene that moved most.
    [alpha]
    [group]
    {mod}
    [ax]
    [show]
    """
    view = View.of(adata, key, mod)
    alpha, group, picked = view.alpha(alpha), view.group(group), False
    if gene is None and term is None and (term := view.summary.get("term")) is None:
        picked = True
        if view.terms is not None and len(enriched := rows_of(view.terms, alpha=alpha, group=group)):
            term = enriched.sort_values("pval_adj", kind="stable")["term"].iloc[0]
        else:
            genes = rows_of(view.genes, alpha=alpha, group=group)
            gene = genes.loc[genes["effect"].abs().idxmax(), "gene"]
    effects = rows_of(get.controls(adata, key, gene=gene, term=term, mod=mod), alpha=alpha, group=group)
    if effects.empty:
        raise ValueError(
            f"The result {key!r} has no controls at alpha {alpha}: run ss.tl.test_specificity(adata, {key!r}), which "
            "runs them at every alpha that changes a cell."
        )
    values = effects["effect"].to_numpy()
    real, random = values[0], values[1:]

    canvas = Canvas(ax, (4.8, 3.5))
    (ax,) = canvas.axes
    counts, *_ = ax.hist(random, bins=21, color=GREY, label="Random directions")
    ax.axvline(real, ymax=0.85, color=UP, linewidth=2, label="This edit")
    ax.axvline(-real, ymax=0.85, color=UP, linewidth=0.8, linestyle=":")
    ax.set_ylim(0, 1.25 * np.max(counts))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(loc="upper center", ncols=2, frameon=False, fontsize=SMALL, borderaxespad=0)
    ax.set_title(plain(f"{gene or term}: control p = {effects['pval_control'].iloc[0]:.2g}", 46, None))
    ax.set(xlabel="Effect" if term is None else "Mean effect on the term's genes", ylabel="Directions")
    note = f"{view.summary['controls']}. The p-value counts those beyond either line."
    note += " It flatters this edit, since what is shown was picked for leading the result." * picked
    return canvas.finish(view.title(alpha, group), view.model, note, show=show)
