import pandas as pd
from matplotlib.axes import Axes

from scsteer import get
from scsteer._arguments import Data, whole_number
from scsteer.pl._canvas import (
    ACTIVATION,
    DOWN,
    INK,
    PAGE,
    SMALL,
    TEXT,
    Canvas,
    Panels,
    bars,
    minus_log10,
    plain,
    plot_parameters,
    say,
)
from scsteer.pl._scatter import scatter_cells
from scsteer.pl._view import feature_name, feature_numbers, model_name, rows_of

_GROUPS = 12


@plot_parameters
def feature(
    adata: Data,
    feature: int | str,
    *,
    groupby: str | None = None,
    basis: str | None = None,
    n_genes: int = 15,
    n_terms: int = 6,
    mod: str = "rna",
    ax: Panels = None,
    show: bool | None = None,
) -> list[Axes] | None:
    """A feature's card: its genes, its terms, and its activation by group and on the embedding.

    Parameters
    ----------
    {adata}
    feature
        Its number or label, or a term.
    groupby
        An `obs` column, such as the cell type. Adds a panel of the 12 most active groups.
    basis
        The embedding's `obsm` key, with or without `X_`. By default UMAP, else t-SNE, a graph layout or PCA.
        With none of them the panel is left out.
    n_genes
        How many of its genes to list.
    n_terms
        How many of its distinct terms to draw.
    {mod}
    [ax]
    [show]
    """
    whole_number("n_genes", n_genes)
    whole_number("n_terms", n_terms)
    (feature,) = feature_numbers(adata, [feature], mod)
    terms = get.feature_terms(adata, feature, distinct=True, mod=mod).head(n_terms)
    row, places = get.features(adata, mod=mod).loc[feature], get.embedding(adata, basis, mod=mod)
    groups = None if groupby is None else rows_of(get.activity(adata, groupby, mod=mod), feature=feature)
    genes, n_panels = row["genes"].split(",")[:n_genes], 2 + (groups is not None) + (not places.empty)
    height = max(2.6, 0.17 * len(genes), 0.33 * len(terms))
    canvas = Canvas(ax, (PAGE if n_panels > 2 else 5.3, 1.1 + height * -(-n_panels // 2)), n_panels, columns=2)
    panels = iter(canvas.axes)

    _genes(next(panels), genes)
    _terms(next(panels), terms)
    if groups is not None:
        _groups(next(panels), groups, str(groupby))
    if not places.empty:
        panel, values = next(panels), get.activations(adata, [feature], mod=mod)[feature].to_numpy()
        scatter_cells(panel, places, values, cmap=ACTIVATION, colorbar_loc=None)
        scale = panel.figure.colorbar(panel.collections[-1], cax=panel.inset_axes((1.02, 0.1, 0.035, 0.8)))
        scale.ax.tick_params(labelsize=SMALL)
        panel.set_title("Activation")
    note = f"Fires in {row['n_cells']:,} cells."
    if pd.notna(row["stable"]):
        note += f" {'Stable' if row['stable'] else 'Not stable'} ({row['stability']:.2f})."
    note += f" Polysemantic: {row['programmes']}." if row["polysemantic"] else ""
    note += f" Technical: it follows {row['follows'].replace(',', ', ')}." if row["technical"] else ""
    title = f"Feature {feature_name(feature, row['label'])}"
    return canvas.finish(title, model_name(get.parameters(adata, mod=mod)), note, show=show)


def _genes(ax: Axes, genes: list[str]) -> None:
    for rank, gene in enumerate(genes):
        ax.text(0.5, rank, plain(gene, 20, 1), ha="center", va="center", fontsize=TEXT - 0.5, style="italic")
    ax.set(title="Top genes", ylim=(max(len(genes), 15) - 0.5, -0.7))
    ax.set_axis_off()


def _terms(ax: Axes, terms: pd.DataFrame) -> None:
    ax.set_title("Distinct terms")
    if terms.empty:
        say(ax, "No term is enriched.")
    else:
        bars(ax, terms["term"].tolist(), minus_log10(terms["pval_adj"]), INK, width=28, rows=6)
        ax.set_xlabel("−log10 adjusted p")


def _groups(ax: Axes, groups: pd.DataFrame, groupby: str) -> None:
    shown = groups.nlargest(_GROUPS, "activation")
    drawn = bars(ax, shown["group"].tolist(), shown["activation"], DOWN, width=22, lines=1, rows=6)
    ax.bar_label(drawn, [f"{share:.0%}" for share in shown["share"]], padding=2, size=SMALL, color=INK)
    ax.margins(x=0.3)
    some = f" ({len(shown)} of {len(groups)})" if len(shown) < len(groups) else ""
    ax.set(title=plain(groupby, 24) + some, xlabel="Mean activation\n(and cells where it fires)")
