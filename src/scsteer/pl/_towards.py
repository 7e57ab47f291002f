import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from scsteer import get
from scsteer._arguments import Data
from scsteer.pl._canvas import DOWN, GREY, INK, PAGE, SMALL, UP, Canvas, Panels, bars, plot_parameters, say
from scsteer.pl._view import View, feature_name

_SCORES = {
    "gap_closed": "Gap closed\nby these\nfeatures",
    "gap_closed_mean_difference": "Gap closed by\nthe plain mean\ndifference",
    "fraction_closer": "Cells that\nend nearer",
}


@plot_parameters
def towards(
    adata: Data, key: str = "steered", *, mod: str = "rna", ax: Panels = None, show: bool | None = None
) -> list[Axes] | None:
    """The features and alphas that :func:`~scsteer.tl.steer_towards` found, and their score on held-out cells.

    Parameters
    ----------
    {adata, key, mod}
    [ax]
    [show]
    """
    stored = get.results(adata, mod=mod)
    if key not in stored.index or "gap_closed" not in (view := View.of(adata, key, mod)).summary:
        others = stored.index[(stored["verb"] == "steer_towards") & (stored.index != key)].tolist()
        hint = f", or pass key= one of {others}" if others else ""
        raise ValueError(f"There is no combination {key!r}: run ss.tl.steer_towards first{hint}.")
    facts = view.summary
    if not facts["features"]:
        canvas = Canvas(ax, (PAGE, 1.6), 2)
        say(canvas.axes[0], "No feature was chosen.")
        say(canvas.axes[1], f"p = {facts['pval']:.2g}")
        return canvas.finish(view.edit, view.model, facts["note"], show=show)
    features = get.features(adata, mod=mod).loc[facts["features"]].assign(alpha=facts["alphas"])
    features = features.sort_values("alpha", ascending=False)
    names = [feature_name(number, label) for number, label in features["label"].items()]

    rows = max(len(names), 9)
    canvas = Canvas(ax, (PAGE, 1.6 + 0.2 * rows), 2, width_ratios=(1, 1.5))
    left, right = canvas.axes
    changes = features["alpha"].to_numpy() - view.neutral
    for bar in bars(left, names, changes, np.where(changes > 0, UP, DOWN), width=34, lines=1, rows=6):
        bar.set_x(view.neutral)
    left.axvline(view.neutral, color=INK, linewidth=0.5)
    left.relim()
    left.use_sticky_edges = False
    left.autoscale(axis="x")
    left.set(title="Features", xlabel=f"α ({facts['mode']})")

    scores = [facts[name] for name in _SCORES]
    drawn = right.bar(list(_SCORES.values()), scores, width=0.6, color=[INK, GREY, INK])
    right.bar_label(drawn, [f"{score:.0%}" for score in scores], padding=2, size=SMALL)
    lowest = min(scores)
    right.set(title=f"{facts['n_held_out']:,} held-out cells", ylim=(1.1 * lowest - 0.1 if lowest < 0 else 0, 1.1))
    right.yaxis.set_major_formatter(PercentFormatter(1))
    note = (
        "The gap is between the mean outputs of source and target. The plain difference shifts the whole hidden state."
    )
    if np.isfinite(interval := facts["gap_closed_interval"]).all():
        note += f" The gap closed is {interval[0]:.0%} to {interval[1]:.0%} (95%, over {facts['interval_over']})."
    note += f" {facts['note']}" if "note" in facts else ""
    if not facts["usable"]:
        note += (
            f" Outside the usable range: the steered cells are {facts['distance']:.1f} times as far from real cells."
        )
    return canvas.finish(view.edit, view.model, note, show=show)
