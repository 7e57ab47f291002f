"""What `uns[key]` holds after steering, and the checks that it still belongs to its object."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from scsteer.data.fit import FIT_KEY, FORMAT, Fit, check_format
from scsteer.data.target import Changes, Target, stored
from scsteer.data.terms import unpack
from scsteer.stats.enrichment import Terms

UNGROUPED = "steered"
# scanpy's dotplot and its like would draw X or .raw if this named a column. Their error then shows this text.
NO_COLUMN = "steering (plot ss.get.stacked(adata) instead)"
_MADE_BY = {"sweep": "sweep", "screen": "screen_features"}


def digest(*parts: Any) -> str:
    """A short hash of numeric arrays and of other values' text."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
    return hashed.hexdigest()[:32]


def layer_keys(key: str) -> tuple[str, str]:
    return key, f"{key}_baseline"


def obs_keys(key: str) -> tuple[str, str]:
    return f"{key}_edit", f"{key}_mask"


def is_result(entry: Any) -> bool:
    return isinstance(entry, Mapping) and "made_from" in entry and "format" in entry


def claim(target: Target, key: str) -> Changes:
    """Check that a result may be stored under `key`. Returns the changes that clear an earlier one."""
    if not isinstance(key, str) or key.strip(". ") in ("", FIT_KEY) or set(key) & set("/\\\0"):
        raise ValueError(f"key_added={key!r} cannot be stored. Use a plain name without a slash, such as 'cd4_to_cd8'.")
    adata, sizes = target.adata, obs_keys(key)[0]
    taken = {
        "uns": [key] if key in adata.uns else [],
        "layers": [name for name in layer_keys(key) if name in adata.layers],
        "obs": [name for name in obs_keys(key) if name in adata.obs.columns],
    }
    if is_result(entry := stored(adata, key)):
        ours = {"uns": [key]} | {slot: list(names) for slot, names in entry.get("wrote", {}).items()}
    elif len(taken["layers"]) != 1 and sizes in taken["obs"] and target.column(sizes).dtype == np.float32:
        # anndata.concat keeps a result's layers and columns, but not its uns.
        ours = {"layers": taken["layers"], "obs": taken["obs"]}
    else:
        ours = {}
    for slot, names in taken.items():
        for name in set(names) - set(ours.get(slot, [])):
            raise ValueError(
                f"key_added={key!r} would overwrite {slot}[{name!r}], which is not its own. Choose another."
            )
    return {slot: dict.fromkeys(names) for slot, names in taken.items()}


@dataclass(frozen=True)
class Result:
    """A result's entry. One that is read is a shallow copy, so its parts can be replaced but never changed in place."""

    key: str
    entry: dict[str, Any]

    @classmethod
    def new(cls, key: str, fit: Fit, params: dict[str, Any]) -> Self:
        model = {"model": fit["model"]["name"], "block": fit["model"]["block"], "output": fit["model"]["output"]}
        return cls(key, {"format": FORMAT, "made_from": {"fit": fit["id"]}, "wrote": {}, "params": params | model})

    @classmethod
    def read(cls, target: Target, key: str, *, any_cells: bool = False, screen: bool = False) -> Self:
        """The stored result, if it was made with this object's features and, unless `any_cells`, on its cells."""
        uns = target.adata.uns
        if not is_result(uns.get(key)):
            others = [name for name, entry in uns.items() if is_result(entry)]
            verb = "screen_features" if screen else _MADE_BY.get(key, "steer_feature")
            hint = f", or pass key= one of {others}" if others else ""
            raise ValueError(f"There is no result {key!r}: run ss.tl.{verb} first{hint}.")
        result = cls(key, dict(stored(target.adata, key)))
        check_format(result.entry, f"uns[{key!r}]")
        if not {"fit", "cells"} <= set(result["made_from"]) or "verb" not in result.params:
            raise ValueError(f"Only a part of the result {key!r} is left, as after anndata.concat: make it again.")
        verb = result.params["verb"]
        if screen != (verb == "screen_features"):
            reader = "ss.get.genes or ss.get.terms" if screen else f"ss.get.features(adata, key={key!r})"
            raise ValueError(f"{key!r} is a result of ss.tl.{verb}: read it with {reader}.")
        if result["made_from"]["fit"] != Fit.of(target.adata)["id"]:
            raise ValueError(
                f"The result {key!r} was made with other features than the present ones: run ss.tl.{verb} again."
            )
        if not any_cells and not result.has_same_cells(target):
            raise ValueError(
                f"The result {key!r} was made on other cells than this object has now: run ss.tl.{verb} again"
                + ("." if screen else f", or ss.tl.rank_genes(adata, {key!r}) to redo its tables on these cells.")
            )
        return result

    def __getitem__(self, part: str) -> Any:
        return self.entry[part]

    def __setitem__(self, part: str, value: Any) -> None:
        self.entry[part] = value

    @property
    def params(self) -> Mapping[str, Any]:
        return self["params"]

    def set_params(self, **params: Any) -> None:
        self["params"] = {**self.params, **params}

    @property
    def is_sweep(self) -> bool:
        return self.params["verb"] == "sweep"

    @property
    def genes(self) -> pd.DataFrame:
        """The gene table: for each of `conditions` in turn, a row for each background gene, in that order."""
        self.check_gene_table()
        return self["genes"]

    def check_gene_table(self) -> None:
        if self.entry.get("genes") is None:
            raise ValueError(f"The result {self.key!r} has no gene table: run ss.tl.rank_genes(adata, {self.key!r}).")

    @property
    def conditions(self) -> pd.DataFrame:
        """The tested pairs of `edit` (a row of the alphas) and `group`."""
        return self["reach"][self["reach"]["tested"]].reset_index(drop=True)

    def by_condition(self, column: str) -> np.ndarray:
        """A column of the gene table as (conditions, genes)."""
        return self.genes[column].to_numpy().reshape(-1, len(self["background"]))

    @property
    def gene_sets(self) -> Terms | None:
        return unpack(self.entry.get("gene_sets"))

    @property
    def programme(self) -> Terms:
        """The one term that a sweep's verdict is about."""
        programme = unpack(self["programme"])
        assert programme is not None
        return programme

    def labelled(self, table: pd.DataFrame, conditions: np.ndarray) -> pd.DataFrame:
        """`table` led by `alpha` and `group`, where the result has several, given each row's condition."""
        labels = {}
        if self.is_sweep:
            labels["alpha"] = self.params["alphas"][self.conditions["edit"].to_numpy()[conditions], 0]
        if self.params["group_key"] is not None:
            labels["group"] = self.conditions["group"].to_numpy(object)[conditions]
        return pd.concat([pd.DataFrame(labels, index=table.index), table], axis=1)

    def has_same_cells(self, target: Target) -> bool:
        return self["made_from"]["cells"] == self._cells(target, self.edit_sizes(target))

    def remember_groups(self, target: Target, sizes: np.ndarray) -> None:
        self["made_from"] = {**self["made_from"], "groups": self._groups(target, sizes)}

    def has_same_groups(self, target: Target) -> bool:
        return self["made_from"]["groups"] == self._groups(target, self.edit_sizes(target))

    def check_groups(self, target: Target) -> None:
        """Refuse to pair the tables of some groups with cells that are labelled otherwise now."""
        if not self.has_same_groups(target):
            raise ValueError(
                f"obs[{self.params['group_key']!r}] has changed since the result {self.key!r} was made: "
                "redo its tables "
                f"with ss.tl.rank_genes(adata, {self.key!r})."
            )

    def edit_sizes(self, target: Target) -> np.ndarray:
        name = obs_keys(self.key)[0]
        return (
            target.column(name).to_numpy(np.float32, copy=True) if target.has_column(name) else np.zeros(0, np.float32)
        )

    def chosen(self, target: Target) -> np.ndarray:
        """The cells that were chosen for the edit."""
        name = obs_keys(self.key)[1]
        return target.mask(name if name in list(self["wrote"].get("obs", [])) else None)

    def changes(
        self, target: Target, sizes: np.ndarray | None, chosen: np.ndarray, layers: Mapping[str, np.ndarray]
    ) -> Changes:
        """All that stores a new result: this entry, each cell's edit size, the mask if there is one, and any layers."""
        size_key, mask_key = obs_keys(self.key)
        obs = ({} if sizes is None else {size_key: sizes}) | ({} if chosen.all() else {mask_key: chosen})
        sizes = obs.get(size_key, np.zeros(0))
        self["made_from"] = {**self["made_from"], "cells": self._cells(target, sizes)}
        self.remember_groups(target, sizes)
        self["wrote"] = {slot: list(names) for slot, names in (("obs", obs), ("layers", layers)) if names}
        return {"obs": dict(obs), "layers": dict(layers), "uns": {self.key: self.entry}}

    @staticmethod
    def _cells(target: Target, sizes: np.ndarray) -> str:
        # Edit sizes follow their cells through renaming and reordering, and any subset changes them as a whole.
        names = np.zeros(0) if sizes.any() else pd.util.hash_array(target.adata.obs_names.to_numpy(object))
        return digest(np.sort(sizes), np.sort(names))

    def _groups(self, target: Target, sizes: np.ndarray) -> str:
        name = self.params.get("group_key")
        if name is None or not target.has_column(name):
            return digest(name)
        labels = target.labels(name)
        hashes = np.append(pd.util.hash_array(labels.categories.to_numpy(object)), np.uint64(0))[labels.codes]
        return digest(np.sort((hashes + sizes.view(np.uint32))[sizes > 0]))


def merged(*all_changes: Changes) -> Changes:
    """Several sets of changes as one, in which the later wins."""
    together: Changes = {}
    for changes in all_changes:
        for slot, entries in changes.items():
            together[slot] = together.get(slot, {}) | entries
    return together


def scanpy_layout(tables: Mapping[str, pd.DataFrame]) -> dict[str, np.ndarray]:
    """The five record arrays of `rank_genes_groups`, from a sorted table with their names as columns for each group."""
    dtypes = {"names": "O", "scores": "f4", "logfoldchanges": "f4", "pvals": "f8", "pvals_adj": "f8"}
    return {
        name: np.rec.fromarrays(
            [table[name].to_numpy(dtype) for table in tables.values()], dtype=[(group, dtype) for group in tables]
        )
        for name, dtype in dtypes.items()
    }


def ranked(genes: pd.DataFrame, names: np.ndarray, method: str) -> pd.DataFrame:
    """One condition's genes under scanpy's column names, by falling score."""
    # The paired t is highest for tiny, even shifts, so scanpy's plots are given the effect to rank by.
    score = "effect" if method == "paired" else "score"
    columns = {score: "scores", "logfoldchange": "logfoldchanges", "pval": "pvals", "pval_adj": "pvals_adj"}
    table = genes.reindex(columns=list(columns)).rename(columns=columns).assign(names=names)
    return table.iloc[np.lexsort((-genes["effect"], -table["scores"]))]
