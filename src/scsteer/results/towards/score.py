"""How well an edit does on the cells that the search never saw."""

import numpy as np
import torch
from scipy.special import stdtrit
from torch import Tensor

from scsteer.results.towards.groups import Sides
from scsteer.results.towards.search import Search
from scsteer.stats.features import group_sums
from scsteer.steering.edits import Edit
from scsteer.steering.optimiser import edited

_BLOCKS = 20


def unmoved_scores(cells: Sides) -> dict[str, object]:
    """Those of an edit with no features."""
    return {
        "fraction_closer": 0.0,
        "gap_closed": 0.0,
        "gap_closed_interval": np.zeros(2),
        "interval_over": "cells",
        "gap_closed_mean_difference": np.nan,
        "n_held_out": len(cells.source),
    }


@torch.no_grad()
def held_out_scores(
    search: Search, edit: Edit, plain: Tensor, cells: Sides, samples: np.ndarray | None
) -> dict[str, object]:
    """`plain` is the alternative: the groups' mean hidden difference, for each gene's token."""
    by_sample = samples is not None and all(len(np.unique(samples[rows])) > 1 for rows in cells)
    units = samples if samples is not None and by_sample else _blocks(cells, search.rng)
    n_units = units.max() + 1

    # For each unit, the target's outputs, and the source's: unedited, edited, and shifted plainly.
    sums, sizes = np.zeros((4, n_units, len(search.genes))), np.zeros((4, n_units))
    for state, rows in search.states(cells.target):
        sums[0] += group_sums(search.expression(state, state.hidden).cpu().numpy(), units[rows], n_units)
        sizes[0] += np.bincount(units[rows], minlength=n_units)
    goal, n_closer = (sums[0].sum(0) / max(sizes[0].sum(), 1)).astype(np.float32), 0
    for state, rows in search.states(cells.source):
        shifted = state.hidden + plain[state.genes % len(plain)] * ~state.padding[..., None]
        versions = (state.hidden, edited(search.sae, state, edit), shifted)
        outputs = [search.expression(state, hidden).cpu().numpy() for hidden in versions]
        sums[1:] += [group_sums(output, units[rows], n_units) for output in outputs]
        sizes[1:] += np.bincount(units[rows], minlength=n_units)
        before, after = (np.linalg.norm(output - goal, axis=1) for output in outputs[:2])
        n_closer += int((after < before).sum())
    if not sizes.sum(1).all():
        raise ValueError("The held-out cells of source or target have no counts.")

    closed, closed_plainly = _gap_closed(sums.sum(1), sizes.sum(1))
    return {
        "fraction_closer": n_closer / sizes[1].sum(),
        "gap_closed": closed,
        "gap_closed_interval": np.minimum(closed + np.array([-1, 1]) * _margin(sums, sizes), 1),
        "interval_over": "samples" if by_sample else "cells",
        "gap_closed_mean_difference": closed_plainly,
        "n_held_out": int(sizes[1].sum()),
    }


def _blocks(cells: Sides, rng: np.random.Generator) -> np.ndarray:
    """Each cell's random block. Leaving out a block tells as much as leaving out its cells one by one."""
    blocks = np.full(max(rows.max() for rows in cells) + 1, -1)
    for rows in cells:
        blocks[rng.permutation(rows)] = np.arange(len(rows)) % _BLOCKS
    return blocks


def _gap_closed(sums: np.ndarray, sizes: np.ndarray) -> tuple[float, float]:
    goal, *means = sums / np.maximum(sizes, 1)[:, None]
    gap, left, left_plainly = np.linalg.norm(np.array(means) - goal, axis=1).tolist()
    return 1 - left / max(gap, 1e-30), 1 - left_plainly / max(gap, 1e-30)


def _margin(sums: np.ndarray, sizes: np.ndarray) -> float:
    """Half of the jackknife's 95% interval."""
    all_sums, all_sizes, units = sums.sum(1), sizes.sum(1), np.flatnonzero(sizes.any(0))
    without = [_gap_closed(all_sums - sums[:, unit], all_sizes - sizes[:, unit])[0] for unit in units]
    return float(stdtrit(len(units) - 1, 0.975) * np.sqrt((len(units) - 1) * np.var(without)))
