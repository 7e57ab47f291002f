import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from scsteer import get
from scsteer._arguments import Data, whole_number
from scsteer._messages import unknown
from scsteer.pl._canvas import DOWN, GREY, PALE_DOWN, SMALL, UP, Canvas, Panels, plain, plot_parameters, say
from scsteer.pl._view import feature_name, model_name

# networkx's layout is quick below 500 nodes, and more than that could not be told apart anyway.
_MAX_NODES, _NUMBERED = 400, 40


@plot_parameters
def feature_graph(
    adata: Data,
    *,
    component: int | None = None,
    n_components: int = 12,
    mod: str = "rna",
    ax: Panels = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """The features, joined where they have like genes: a panel for each component, with its representative marked.

    Parameters
    ----------
    {adata}
    component
        Draw only this component, larger and with its features' numbers and labels.
    n_components
        Otherwise, how many of the largest to draw.
    {mod}
    [ax]
    [show]
    """
    whole_number("n_components", n_components)
    features, edges = get.features(adata, mod=mod), get.feature_graph(adata, mod=mod)
    components = sorted(set(features["component"].tolist()) - {-1})
    if component is not None and component not in components:
        raise unknown("component", component, components)
    shown = components[:n_components] if component is None else [component]
    n = max(len(shown), 1)
    columns = min(3, n if n < 4 else int(np.ceil(np.sqrt(n))))
    size = (6.5, 6.5) if n == 1 else (2.4 * columns, 0.7 + 2.5 * -(-n // columns))
    canvas = Canvas(ax, size if shown else (5, 2), n, columns=columns)
    if not shown:
        say(canvas.axes[0], "No three features have like genes.")
    for panel, number in zip(canvas.axes, shown, strict=False):
        _component(panel, features[features["component"] == number], edges, alone=n == 1)
    note = (
        f"{len(shown)} of {len(components)} components; {(features['component'] < 0).sum():,} features are in none. An "
        "edge joins like gene lists, the diamond is the representative, and the title counts the commonest best term."
    )
    return canvas.finish("Feature graph", model_name(get.parameters(adata, mod=mod)), note, show=show)


def _component(ax: Axes, features: pd.DataFrame, edges: pd.DataFrame, *, alone: bool) -> None:
    import networkx as nx

    lead = features["representative"].idxmax()
    graph = nx.from_pandas_edgelist(edges[edges["source"].isin(features.index)])
    nearest = list(nx.single_source_shortest_path_length(graph, lead))[:_MAX_NODES]
    graph = nx.Graph(graph.subgraph(nearest))
    layout = nx.spring_layout(graph, seed=0, k=2 / np.sqrt(len(graph)), iterations=100 if len(graph) < 200 else 40)
    places = pd.DataFrame(layout, index=["x", "y"]).T
    lines = [(layout[source], layout[target]) for source, target in graph.edges]
    ax.add_collection(LineCollection(lines, colors=GREY, linewidths=0.5, zorder=1, rasterized=len(lines) > 2000))
    numbered = len(graph) <= (_NUMBERED if alone else 5)
    size = 70 * len(str(max(graph))) + 40 if numbered else max(6, 40 - len(graph) // 4)
    ax.scatter(places["x"], places["y"], size, PALE_DOWN if numbered else DOWN, linewidths=0, zorder=2)
    for number, (x, y) in layout.items() if numbered else ():
        ax.text(x, y, str(number), ha="center", va="center", fontsize=SMALL - 1.5, zorder=4)
        label = plain(features.loc[number, "label"], 30, 1)
        ax.annotate(label, (x, y), (0, -13), textcoords="offset points", ha="center", fontsize=SMALL - 2, zorder=4)
    title = f"Component {features['component'].iloc[0]}: {len(features):,} features"
    title += f" ({len(graph)} drawn)" * (len(graph) < len(features))
    if features.loc[lead, "representative"]:
        (x, y), face = layout[lead], "none" if numbered else UP
        ax.scatter(x, y, 1.1 * max(size, 30), marker="D", facecolors=face, edgecolors=UP, zorder=3)
        if not numbered:
            name = plain(feature_name(lead, features.loc[lead, "label"]), 36, 1)
            ax.annotate(name, layout[lead], (0, 6), ha="center", textcoords="offset points", fontsize=SMALL, color=UP)
    if len(terms := features.loc[features["term"] != "", "term"].value_counts()):
        title += "\n" + plain(f"{terms.index[0]} ({terms.iloc[0]})", 70 if alone else 26)
    ax.set_title(title)
    ax.margins(0.3, 0.16)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
