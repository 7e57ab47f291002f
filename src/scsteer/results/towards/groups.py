"""Source and target, and which of their cells are held out of the search."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from scsteer._arguments import as_list
from scsteer._messages import unknown
from scsteer.data.target import Target

MIN_CELLS = 10
_HELD_OUT = 0.3


class Sides(NamedTuple):
    """Sorted rows."""

    source: np.ndarray
    target: np.ndarray


@dataclass(frozen=True)
class Groups:
    groupby: str
    names: tuple[list[str], list[str]]
    source: np.ndarray
    """Whether each cell is the source's."""
    samples: pd.Categorical | None
    searched: Sides
    held_out: Sides
    held_out_samples: list[str]
    """Empty where cells were held out."""

    @classmethod
    def of(
        cls, target: Target, groupby: str, groups: tuple[Any, Any], sample_key: str | None, rng: np.random.Generator
    ) -> Self:
        labels = target.labels(groupby)
        of_source, of_target = ([str(name) for name in as_list(group)] for group in groups)
        for name in of_source + of_target:
            if name not in labels.categories:
                raise unknown(f"group in obs[{groupby!r}]", name, labels.categories)
        if both := set(of_source) & set(of_target):
            raise ValueError(f"source and target must differ, but both have {sorted(both)}.")
        samples = None if sample_key is None else target.labels(sample_key)
        usable = np.ones(len(labels), bool) if samples is None else samples.codes >= 0
        members = Sides(*(np.flatnonzero(labels.isin(group) & usable) for group in (of_source, of_target)))
        for group, rows in zip((of_source, of_target), members, strict=True):
            if len(rows) < MIN_CELLS:
                which = "" if samples is None else f" with a value in obs[{sample_key!r}]"
                raise ValueError(
                    f"{group} has {len(rows)} cells{which}, too few to hold some out: each side needs {MIN_CELLS}."
                )
        names, held = [], None if samples is None else _held_out(members, samples.codes, rng)
        if samples is not None and held is not None:
            names = samples.categories[np.unique(samples.codes[np.concatenate(held)])].tolist()
        held = held or _held_out(members, np.arange(len(labels)), rng)
        assert held is not None
        searched = Sides(*map(np.setdiff1d, members, held))
        return cls(groupby, (of_source, of_target), labels.isin(of_source), samples, searched, held, names)

    @property
    def has_replicates(self) -> bool:
        """Whether the source's genes can be tested by sample."""
        return self.samples is not None and len(self.samples[self.source].remove_unused_categories().categories) > 1


def _held_out(members: Sides, units: np.ndarray, rng: np.random.Generator) -> Sides | None:
    """A share of the units that both sides have, and of those that only one has; None if too few cells would result."""
    source, target = (np.unique(units[rows]) for rows in members)
    shared, held = np.intersect1d(source, target), []
    n_shared = int(np.ceil(_HELD_OUT * len(shared))) if len(shared) > 1 else 0
    for side in (source, target):
        own = np.setdiff1d(side, shared)
        held.append(rng.permutation(own)[: max(round(_HELD_OUT * len(own)), 0 if n_shared else 1)])
    held.append(rng.permutation(shared)[:n_shared])
    found = Sides(*(rows[np.isin(units[rows], np.concatenate(held))] for rows in members))
    enough = all(2 <= len(part) <= len(whole) - 2 for part, whole in zip(found, members, strict=True))
    return found if enough else None
