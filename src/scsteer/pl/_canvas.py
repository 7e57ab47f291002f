"""What all figures share: their panels, heading and note, colours, and labels that stay text."""

import textwrap
from collections.abc import Callable, Sequence
from inspect import cleandoc
from typing import Any, TypeVar

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from scsteer._docs import shared_parameters

F = TypeVar("F", bound=Callable)
Panels = Axes | Sequence[Axes] | np.ndarray | None

# Okabe and Ito's colours, which stay apart in every common kind of colour blindness.
UP, DOWN, PALE_UP, PALE_DOWN = "#D55E00", "#0072B2", "#F0C4A0", "#A6D2EC"
USABLE, GREY, INK = "#DFF2EB", "#C8CCD1", "#444A52"
ACTIVATION = LinearSegmentedColormap.from_list("activation", [GREY, "#56B4E9", DOWN, "#00264D"])
TEXT, SMALL = 9, 8
PAGE = 7.2
"""The inches across a journal's two columns."""

_TEXTS = {
    "alpha": "Which of a sweep's alphas. By default the nearest to one step above neutral.",
    "group": "Which group of a grouped result. By default the one in which the edit reached the most cells.",
    "ax": "Where to draw. A figure of several panels takes axes for each, or one to divide.",
    "show": "Show the figure and return None, or with False return the axes. By default `scanpy.settings.autoshow`.",
}


def plot_parameters(function: F) -> F:
    """As `shared_parameters`, and with a line such as `[ax]` for those that only figures have."""
    function.__doc__ = cleandoc(function.__doc__ or "")
    for name, text in _TEXTS.items():
        function.__doc__ = function.__doc__.replace(f"\n[{name}]", f"\n{name}\n    {text}")
    return shared_parameters(function)


def plain(text: object, width: int | None = None, lines: int | None = 2) -> str:
    """Text that matplotlib does not take for a formula, wrapped to `width` letters."""
    text = str(text)
    if width is not None:
        # textwrap's max_lines drops a long word whole, which would leave nothing of a name like HALLMARK_E2F_TARGETS.
        wrapped = textwrap.wrap(text, width)
        text = "\n".join(wrapped[:lines]) + ("…" if lines is not None and len(wrapped) > lines else "")
    return text.replace("$", r"\$")


class Canvas:
    """The panels of one figure: new ones of `size` inches in all, or the caller's."""

    def __init__(
        self, ax: Panels, size: tuple[float, float], n: int = 1, *, columns: int | None = None, **grid: Any
    ) -> None:
        self.is_ours, columns = ax is None, min(columns or n, n)
        shape = (-(-n // columns), columns)
        if ax is None:
            self.figure: Any = plt.figure(figsize=size, layout=ConstrainedLayoutEngine(w_pad=0.07, h_pad=0.06))
            self.axes = self._panels(self.figure.add_gridspec(*shape, **grid), n)
        elif isinstance(ax, Axes) and n > 1 and (place := ax.get_subplotspec()) is not None:
            self.figure = ax.figure
            ax.remove()
            self.axes = self._panels(place.subgridspec(*shape, **grid), n)
        else:
            self.axes = list(np.ravel(np.array(ax, object)))
            if len(self.axes) != n:
                raise ValueError(f"This figure has {n} panels, but ax has {len(self.axes)}: pass {n} axes, or none.")
            self.figure = self.axes[0].figure

    def _panels(self, grid: Any, n: int) -> list[Axes]:
        return [self.figure.add_subplot(grid[panel]) for panel in range(n)]

    def finish(self, heading: str, model: str, note: str = "", *, show: bool | None) -> Any:
        """Style the panels, name the figure and its model, and show it or return its axes."""
        for ax in self.axes:
            ax.grid(visible=False)
            ax.spines[["top", "right"]].set_visible(False)
            ax.tick_params(labelsize=SMALL)
            for label in (ax.title, ax.xaxis.label, ax.yaxis.label):
                label.set_fontsize(TEXT)
        first, title = self.axes[0], f"{heading} ({model})"
        if self.is_ours:
            # Small text is up to a tenth wider at some resolutions than at others.
            room = 0.85 * self.figure.bbox.width
            _fill(self.figure.suptitle("", fontsize=TEXT + 1), title, room)
            if note:
                _fill(self.figure.supxlabel("", fontsize=SMALL - 0.5, color=INK), note, room)
        else:
            # The figure's own title belongs to the caller.
            under, over = first.get_title(), first.get_xlabel()
            first.title.set_text(f"{_fill(first.title, title, first.bbox.width)}\n{under}".strip("\n"))
            first.xaxis.label.set_fontsize(SMALL)
            first.xaxis.label.set_text(f"{over}\n{_fill(first.xaxis.label, note, first.bbox.width)}".strip())
        if _shows(show=show):
            plt.show()
            return None
        return first if len(self.axes) == 1 else self.axes


def _fill(label: Text, text: str, room: float) -> str:
    """Put `text` in `label`, wrapped until it is no wider than `room` pixels."""
    width = max(len(text), 1)
    while True:
        label.set_text(plain(text, width, None))
        if (taken := label.get_window_extent().width) <= room or width <= 24:
            return label.get_text()
        width = max(24, int(0.98 * width * room / taken))


def _shows(*, show: bool | None) -> bool:
    if show is None:
        import scanpy as sc

        return sc.settings.autoshow
    return show


def say(ax: Axes, message: str) -> None:
    """Fill a panel that has nothing to draw."""
    ax.text(0.5, 0.5, message, transform=ax.transAxes, ha="center", va="center", fontsize=TEXT, color=INK)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)


def bars(
    ax: Axes, names: Sequence[Any], lengths: Any, colours: Any, *, width: int = 34, lines: int = 2, rows: int = 0
) -> Any:
    """Named bars from the top down, in room for at least `rows`."""
    drawn = ax.barh(np.arange(len(names)), lengths, height=0.7, color=colours)
    ax.set_yticks(np.arange(len(names)), [plain(name, width, lines) for name in names])
    ax.set_ylim(max(rows, len(names)) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    return drawn


def name_points(
    ax: Axes, x: Any, y: Any, names: Sequence[Any], colours: Sequence[str], *, width: int = 18, left: bool = False
) -> None:
    """Name points in the right margin or inside the left edge, each as near to its height as the others allow."""
    if not len(names):
        return
    (low, high), x, y = ax.get_ylim(), np.asarray(x), np.asarray(y)
    order, labels = np.argsort(y, kind="stable"), [plain(name, width) for name in names]
    lines = np.array([labels[i].count("\n") + 1.25 for i in order])
    room = lines * min(SMALL * ax.figure.dpi / 72 / (0.85 * ax.bbox.height), 1 / lines.sum())
    # Less the room of the labels below it, each label only has to be no lower than the one before.
    below = np.cumsum(room) - room / 2
    wanted = (y[order] - low) / (high - low) - below
    spread = (np.maximum.accumulate(wanted) + np.minimum.accumulate(wanted[::-1])[::-1]) / 2
    for i, height in zip(order, np.clip(spread, 0, max(0, 1 - room.sum())) + below, strict=True):
        line = {"arrowstyle": "-", "color": GREY, "lw": 0.5, "relpos": (int(left), 0.5), "shrinkA": 1, "patchA": None}
        style = {"fontsize": SMALL, "color": colours[i], "va": "center", "arrowprops": line}
        ax.annotate(labels[i], (x[i], y[i]), (0.02 if left else 1.03, height), textcoords="axes fraction", **style)


def minus_log10(pvals: Any) -> np.ndarray:
    return -np.log10(np.clip(np.asarray(pvals, float), 1e-300, 1))
