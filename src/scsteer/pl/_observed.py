from matplotlib.axes import Axes

from scsteer import get
from scsteer._arguments import Data, whole_number
from scsteer._constants import UNGROUPED
from scsteer._messages import unknown
from scsteer.pl._canvas import DOWN, INK, PAGE, Canvas, Panels, name_points, plain, plot_parameters
from scsteer.pl._view import View, rows_of

_COLUMNS = 3


@plot_parameters
def observed(
    adata: Data,
    key: str = "steered",
    *,
    group: str | None = None,
    n_genes: int = 4,
    mod: str = "rna",
    ax: Panels = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Each gene's predicted effect against the change that was measured, from :func:`~scsteer.tl.compare_observed`.

    Parameters
    ----------
    {adata, key}
    group
        One of the groups that were compared. By default each has a panel.
    n_genes
        How many genes to name in a panel, those with the largest measured change first.
    {mod}
    [ax]
    [show]
    """
    whole_number("n_genes", n_genes, least=0)
    view = View.of(adata, key, mod)
    genes, groups = (get.observed(adata, key, table=table, mod=mod) for table in ("genes", "groups"))
    if group is not None and str(group) not in set(groups["group"]):
        raise unknown("group (among those that were compared)", group, groups["group"])
    groups = rows_of(groups, group=None if group is None else str(group))
    columns = 2 if len(groups) == 4 else min(len(groups), _COLUMNS)
    size = (min(PAGE, max(5, 2.9 * columns)), max(4, 0.8 + 2.2 * -(-len(groups) // columns)))
    canvas = Canvas(ax, size, len(groups), columns=columns)
    compared = view.params["observed"]
    for number, (panel, (name, correlation)) in enumerate(
        zip(canvas.axes, groups[["group", "correlation"]].to_numpy(), strict=True)
    ):
        table = rows_of(genes, group=name)
        panel.scatter(table["observed"], table["predicted"], s=5, color=DOWN, alpha=0.5, linewidths=0, rasterized=True)
        for line in (panel.axhline, panel.axvline):
            line(0, color=INK, linewidth=0.5, zorder=0)
        lead = "" if name == UNGROUPED and compared["groupby"] is None else f"{plain(name, 24)}: "
        panel.set_title(f"{lead}r = {correlation:.2f}")
        panel.set_xlabel("Measured change" if number >= len(groups) - columns else "")
        panel.set_ylabel("Predicted effect" if number % columns == 0 else "")
        named = table.loc[table["observed"].abs().nlargest(n_genes).index]
        name_points(panel, named["observed"], named["predicted"], named["gene"].tolist(), [INK] * len(named))
    note = (
        f"Measured: mean log1p of counts per 10,000, against {compared['reference']} ({compared['condition_key']}). A "
        "model that was fitted to both conditions has seen the answer."
    )
    return canvas.finish(view.edit, view.model, note, show=show)
