import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scsteer import get
from scsteer._arguments import Data, Features, as_list, whole_number
from scsteer.pl._canvas import DOWN, INK, UP, Canvas, Panels, bars, plain, plot_parameters, say
from scsteer.pl._view import feature_name, feature_numbers, model_name

_COLUMNS = 3


@plot_parameters
def loadings(
    adata: Data,
    features: Features,
    *,
    tf: bool = False,
    n_genes: int = 10,
    mod: str = "rna",
    ax: Panels = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """The genes that each of some features raises and lowers most.

    Parameters
    ----------
    {adata}
    features
        By number, label or term. Each has a panel.
    tf
        Show only transcription factors.
    n_genes
        How many raised genes. Half as many lowered ones follow.
    {mod}
    [ax]
    [show]
    """
    whole_number("n_genes", n_genes)
    shown, table = feature_numbers(adata, as_list(features), mod), get.loadings(adata, tf=tf, mod=mod)
    labels, columns = get.features(adata, mod=mod)["label"], min(len(shown), _COLUMNS)
    size = (max(3.5, 2.4 * columns), 0.8 + (0.9 + 0.24 * n_genes) * -(-len(shown) // columns))
    canvas = Canvas(ax, size, len(shown), columns=columns)
    for panel, feature in zip(canvas.axes, shown, strict=True):
        own = table[feature]
        ends = pd.concat([own[own > 0].nlargest(n_genes), own[own < 0].nsmallest(n_genes // 2)[::-1]])
        panel.set_title(plain(feature_name(feature, labels[feature]), 19))
        if ends.empty:
            say(panel, "It moves no such gene.")
            continue
        bars(panel, ends.index.tolist(), ends, np.where(ends > 0, UP, DOWN), width=14, lines=1)
        panel.axvline(0, color=INK, linewidth=0.5)
        panel.set_xlabel("Loading")
    fit = get.parameters(adata, mod=mod)
    note = f"A loading is what one typical activation does to a gene's output ({fit['output']})."
    return canvas.finish("Transcription factors" if tf else "Loadings", model_name(fit), note, show=show)
