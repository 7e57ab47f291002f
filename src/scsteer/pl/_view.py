"""What the figures and the report show of a result unless told otherwise, and the words that they name it by."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from scsteer import get
from scsteer._arguments import Data
from scsteer._constants import NEUTRAL
from scsteer._messages import unknown


def model_name(params: Mapping[str, Any]) -> str:
    name = "local model" if params["model"] == "local" else params["model"]
    return f"{name}, block {params['block']}"


def feature_name(number: int, label: str) -> str:
    return f"{number} ({label})"


def feature_names(summary: Mapping[str, Any]) -> list[str]:
    """A result's features."""
    return [feature_name(*pair) for pair in zip(summary["features"], summary["labels"], strict=True)]


def feature_numbers(adata: Data, names: list, mod: str) -> list[int]:
    """Of features that are named by number, label or term."""
    return get.activations(adata, names, rows=np.zeros(0, int), mod=mod).columns.tolist()


def marking_features(activity: pd.DataFrame, features: pd.DataFrame, n: int | None = None) -> list[int]:
    """For each group of `get.activity` in turn, the `n` stable features that stand out most in it."""
    trusted = features.index[features["stable"].fillna(value=True).astype(bool)]
    table = activity[activity["feature"].isin(trusted)] if len(trusted) else activity
    level = table["activation"].abs()
    table = table.assign(mark=table["share"] * (level / level.groupby(table["feature"]).transform("sum")) ** 2)
    best = table[table["mark"] > 0].sort_values("mark", ascending=False, kind="stable").drop_duplicates("feature")
    by_group = dict(list(best.groupby("group", sort=False)["feature"]))
    return [int(feature) for group in table["group"].unique() for feature in list(by_group.get(group, []))[:n]]


def verdict_text(behaviour: str, pval_control: float) -> str:
    """A sweep's verdict, never without its controls."""
    if behaviour == "untested":
        return "untested (too few cells or samples)"
    return f"{behaviour} ({'uncontrolled' if np.isnan(pval_control) else f'control p = {pval_control:.2g}'})"


def rows_of(table: pd.DataFrame, **labels: Any) -> pd.DataFrame:
    """The rows with these labels. A label that is None asks for nothing."""
    for column, value in labels.items():
        if value is not None:
            table = table[table[column] == value]
    return table


@dataclass(frozen=True)
class View:
    """A steering result, read through the public getters. An alpha or a group is None where the result has only one."""

    adata: Data
    key: str
    mod: str
    summary: dict[str, Any]
    params: dict[str, Any]

    @classmethod
    def of(cls, adata: Data, key: str, mod: str) -> Self:
        return cls(adata, key, mod, get.summary(adata, key, mod=mod), get.parameters(adata, key, mod=mod))

    @cached_property
    def genes(self) -> pd.DataFrame:
        return get.genes(self.adata, self.key, mod=self.mod)

    @cached_property
    def terms(self) -> pd.DataFrame | None:
        """The distinct enriched terms, or None for a result without gene sets."""
        has_terms = get.results(self.adata, mod=self.mod).loc[self.key, "terms"]
        return get.terms(self.adata, self.key, distinct=True, mod=self.mod) if has_terms else None

    @property
    def model(self) -> str:
        return model_name(self.params)

    @property
    def is_sweep(self) -> bool:
        return self.params["verb"] == "sweep"

    @property
    def neutral(self) -> float:
        return NEUTRAL[self.params["mode"]]

    def alpha(self, chosen: float | None = None) -> float | None:
        """The alpha to show: by default that of the controls, the nearest to one step above neutral."""
        if not self.is_sweep:
            if chosen is not None:
                raise ValueError(f"{self.key!r} is not a sweep, so it has no alpha to choose. Leave out alpha.")
            return None
        alphas = self.summary["alphas"]
        if chosen is None:
            return min(alphas, key=lambda alpha: (alpha == self.neutral, abs(alpha - self.neutral - 1)))
        if not (found := np.isclose(alphas, chosen)).any():
            raise ValueError(f"The sweep {self.key!r} has no alpha {chosen!r}. Choose from {alphas}.")
        return alphas[found.argmax()]

    def group(self, chosen: str | None = None) -> str | None:
        """The group to show: by default the one in which the edit reached the most cells."""
        if "groups" not in self.summary:
            if chosen is not None:
                raise ValueError(f"{self.key!r} has no groups: run ss.tl.{self.params['verb']} with groupby= first.")
            return None
        reached = self.summary["groups"]["n_reached"]
        if chosen is None:
            return str(reached.idxmax())
        if str(chosen) not in reached.index:
            raise unknown("group", chosen, reached.index)
        if reached.any() and not reached[str(chosen)]:
            raise ValueError(f'The edit reached no cell of {chosen!r}, so it was not tested there. Try mode="add".')
        return str(chosen)

    @property
    def edit(self) -> str:
        """The edit in a few words."""
        features, mode = feature_names(self.summary), self.params["mode"]
        named = f"Feature {features[0]}" if len(features) == 1 else f"{len(features)} features"
        if "source" in self.summary:
            source, target = (", ".join(self.summary[side]) for side in ("source", "target"))
            named = named if features else "no feature"
            return f"{source} → {target} with {named[0].lower()}{named[1:]}"
        done = {"scale": "scaled", "add": "added", "set": "set"}[mode]
        alphas = set(self.summary["alphas"])
        return f"{named} {done}" + (f", α = {alphas.pop():g}" if len(alphas) == 1 and not self.is_sweep else "")

    def title(self, alpha: float | None = None, group: str | None = None) -> str:
        return self.edit + ("" if alpha is None else f", α = {alpha:g}") + ("" if group is None else f", in {group}")


def strongest(genes: pd.DataFrame, n: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Of one alpha and group's genes, the `n` significant ones that rise most and the `n` that fall most."""
    called = genes[genes["significant"]]
    return called[called["effect"] > 0].head(n), called[called["effect"] < 0][::-1].head(n)
