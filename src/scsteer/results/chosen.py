"""The cells that are chosen for an edit, and the words for that choice."""

import numpy as np

from scsteer._arguments import whole_number
from scsteer.data.target import Target
from scsteer.stats.sampling import at_most

_MOST_COLUMNS, _MOST_VALUES = 3, 8


def chosen_cells(target: Target, mask: object, max_cells: int | None, seed: int) -> tuple[np.ndarray, str | None]:
    """Whether each cell is chosen, and which those are in words; None for all."""
    chosen = target.mask(mask)
    words = None if chosen.all() else f"{mask} is true" if isinstance(mask, str) else _in_words(target, chosen)
    if max_cells is None or whole_number("max_cells", max_cells) >= chosen.sum():
        return chosen, words
    rows = at_most(np.flatnonzero(chosen), max_cells, np.random.default_rng(seed))
    sampled = f"a random {len(rows):,} of {chosen.sum():,}"
    return np.isin(np.arange(len(chosen)), rows), sampled if words is None else f"{words}; {sampled}"


def _in_words(target: Target, chosen: np.ndarray) -> str:
    """A mask has no name, but is nearly always a few values of a few columns."""
    options = {}
    for name, labels in target.label_columns().items():
        values = np.unique(labels.codes[chosen])
        if values[0] >= 0 and len(values) <= _MOST_VALUES:
            options[f"{name} is {' or '.join(labels.categories[values])}"] = np.isin(labels.codes, values)
    covered, parts = np.ones_like(chosen), list[str]()
    while options and len(parts) < _MOST_COLUMNS:
        best = min(options, key=lambda words: (covered & options[words]).sum())
        if (covered & options[best]).sum() == covered.sum():
            break
        covered &= options.pop(best)
        parts.append(best)
    if covered.sum() == chosen.sum():
        return " and ".join(parts)
    return "chosen by a mask" + (f", among those whose {' and '.join(parts)}" if parts else "")
