"""The user's object: reading its labels, and changing it all at once or not at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scsteer._arguments import Data
from scsteer._constants import FORMAT
from scsteer._messages import unknown
from scsteer.data.anndata_internals import drop_lazy_column, make_actual

_MOST_GROUPS = 200
Changes = dict[str, dict[str, object]]
"""For each slot ("obs", "layers", …), the entries to set. None removes an entry."""


@dataclass(frozen=True)
class Target:
    """What a verb was given (`data`), and the RNA AnnData in it."""

    data: Data
    adata: AnnData
    mod: str | None = None
    is_copy: bool = False

    @classmethod
    def of(cls, data: Data, mod: str = "rna", *, copy: bool = False) -> Self:
        if not isinstance(data, AnnData) and not hasattr(data, "mod"):
            raise TypeError(f"Pass an AnnData or a MuData, not {type(data).__name__}.")
        if isinstance(data, AnnData):
            data = (data.to_memory(copy=True) if data.isbacked else data.copy()) if copy else data
            return cls(data, data, None, copy)
        if mod not in data.mod:
            raise unknown("modality (mod=)", mod, data.mod)
        data = data.copy() if copy else data
        return cls(data, data.mod[mod], mod, copy)

    def check_writable(self) -> None:
        if self.adata.n_obs == 0:
            raise ValueError("The object has no cells.")
        if self.adata.is_view and self.adata.isbacked:
            raise ValueError(
                "A view of a backed file cannot hold results. Pass the whole object with mask=, or call .to_memory()."
            )

    def has_column(self, name: str) -> bool:
        return name in self.adata.obs.columns or (self.mod is not None and name in self.data.obs.columns)

    def column(self, name: str) -> pd.Series:
        """An `obs` column, of the RNA or else of the MuData around it."""
        if not isinstance(name, str) or not self.has_column(name):
            raise unknown("obs column", name, dict.fromkeys([*self.adata.obs.columns, *self.data.obs.columns]))
        if name in self.adata.obs.columns:
            return in_memory(self.adata.obs[[name]])[name].reset_index(drop=True)
        return self._of_rna_cells(self.data.obs[name])

    def labels(self, name: str) -> pd.Categorical:
        """A column as categories of text, all of which occur. A missing value has code -1."""
        labels = pd.Categorical(self.column(name)).remove_unused_categories()
        names = pd.Index([str(category) for category in labels.categories], dtype=object)
        distinct = names.unique()
        return pd.Categorical.from_codes(np.append(distinct.get_indexer(names), -1)[labels.codes], distinct)

    def label_columns(self) -> dict[str, pd.Categorical]:
        """The user's `obs` columns that could be groups of cells, those of fewest values first."""
        records = (entry.get("wrote") for entry in self.adata.uns.values() if isinstance(entry, Mapping))
        ours = [name for wrote in records if isinstance(wrote, Mapping) for name in _loaded(wrote).get("obs", [])]
        # A MuData often holds copies of its modalities' columns.
        left_out = {*ours, *(f"{self.mod}:{name}" for name in self.adata.obs.columns)}
        found = {}
        for name in dict.fromkeys([*self.adata.obs.columns, *self.data.obs.columns]):
            if isinstance(name, str) and name not in left_out and _has_few_values(self.column(name)):
                found[name] = self.labels(name)
        return dict(sorted(found.items(), key=lambda item: len(item[1].categories)))

    def covariates(self, wanted: Mapping[str, Sequence[str] | None]) -> dict[str, np.ndarray]:
        """The columns that a model reads: codes in its own order of categories, or numbers."""
        values = {}
        for name, categories in wanted.items():
            if not self.has_column(name):
                raise ValueError(f"The model reads obs[{name!r}], which this object lacks.")
            if categories is None:
                values[name] = self.column(name).to_numpy(np.float32, na_value=np.nan)
                bad = ~np.isfinite(values[name])
            else:
                labels = self.labels(name)
                codes = pd.Index(categories, dtype=object).get_indexer(labels.categories)
                values[name] = np.append(codes, -1)[labels.codes].astype(np.int64)
                bad = values[name] < 0
            if bad.any():
                cell = int(bad.argmax())
                raise ValueError(
                    f"obs[{name!r}] is {self.column(name).iloc[cell]!r} in cell {self.adata.obs_names[cell]!r}, a "
                    "value that the model was not fitted with. Relabel or drop such cells, or fit the model again."
                )
        return values

    def mask(self, mask: Any) -> np.ndarray:
        """Which cells `mask` chooses: all for None, or by an `obs` column or an array of booleans."""
        if mask is None:
            return np.ones(self.adata.n_obs, bool)
        values = self.column(mask) if isinstance(mask, str) else self._aligned(mask)
        if pd.api.types.infer_dtype(values.dropna().astype(object)) != "boolean":
            raise ValueError(
                f"mask must be True or False for each cell, but it holds values such as {values.iloc[0]!r}. "
                'Compare first, as in mask=adata.obs["cell_type"] == "B".'
            )
        chosen = values.astype(object).eq(other=True).to_numpy(bool)
        if not chosen.any():
            raise ValueError("mask chooses no cell.")
        return chosen

    def _aligned(self, mask: Any) -> pd.Series:
        names = self.adata.obs_names
        if isinstance(mask, pd.Series) and not isinstance(mask.index, pd.RangeIndex) and not mask.index.equals(names):
            if not mask.index.is_unique or not names.isin(mask.index).all():
                raise ValueError("The index of mask must name every cell once. Pass mask.to_numpy() to go by position.")
            return mask.reindex(names)
        if np.ndim(mask) != 1 or len(mask) not in (self.adata.n_obs, self.data.n_obs):
            raise ValueError(f"mask has shape {np.shape(mask)}, but there are {self.adata.n_obs} cells.")
        by_name = isinstance(mask, pd.Series) and mask.index.equals(names)
        if self.data.n_obs == self.adata.n_obs and not by_name and not self.data.obs_names.equals(names):
            raise ValueError(
                f"The MuData and its {self.mod!r} have their cells in different orders, so mask could follow either. "
                "Pass a Series indexed by cell, or an obs column's name."
            )
        return pd.Series(mask) if len(mask) == self.adata.n_obs else self._of_rna_cells(pd.Series(mask))

    def _of_rna_cells(self, values: pd.Series) -> pd.Series:
        if self.data.obs_names.equals(self.adata.obs_names):
            return values.reset_index(drop=True)
        return pd.Series(values.array, index=self.data.obs_names).reindex(self.adata.obs_names).reset_index(drop=True)

    def commit(self, *all_changes: Changes) -> Data | None:
        """Make every change, or none if one fails or is interrupted. The later wins. Returns what the verb returns."""
        adata = self.adata
        changes: Changes = {}
        for more in all_changes:
            changes |= {slot: changes.get(slot, {}) | entries for slot, entries in more.items()}
        if adata.is_view:
            make_actual(adata)
        columns = list(adata.obs.columns)
        before = {
            slot: {key: getattr(adata, slot)[key] if key in _keys(adata, slot) else None for key in entries}
            for slot, entries in changes.items()
        }
        try:
            _apply(adata, changes)
        except BaseException:
            _apply(adata, before)
            if isinstance(adata.obs, pd.DataFrame):
                adata.obs = adata.obs[columns]
            raise
        return self.data if self.is_copy else None


def _has_few_values(column: pd.Series) -> bool:
    if column.dtype == object:
        column = column.dropna().astype(str)
    return column.dtype.kind != "f" and 0 < column.nunique() <= _MOST_GROUPS


def in_memory(frame: Any) -> pd.DataFrame:
    """`obs` or `var` as a DataFrame, also of a lazily read object."""
    return frame if isinstance(frame, pd.DataFrame) else frame.to_memory()


def stored(adata: AnnData, key: str) -> Any:
    """An entry of `uns`, or None. A lazily read object's is loaded whole."""
    entry = adata.uns.get(key)
    return entry if isinstance(adata.obs, pd.DataFrame) else _loaded(entry)


def format_of(entry: object, what: str) -> int:
    """The format of an entry that scsteer wrote, and that this version can read."""
    if not isinstance(entry, Mapping) or not isinstance(entry.get("format"), int | np.integer):
        raise ValueError(f"{what} was not written by scsteer. Rename it, or remove it.")
    if entry["format"] > FORMAT:
        raise ValueError(
            f"{what} is in format {entry['format']}, from a newer scsteer; this one reads up to format {FORMAT}. "
            "Upgrade scsteer."
        )
    return int(entry["format"])


def _loaded(value: Any) -> Any:
    if hasattr(value, "to_memory"):
        return value.to_memory()
    if isinstance(value, Mapping):
        return {name: _loaded(part) for name, part in value.items()}
    if hasattr(value, "compute"):
        value = value.compute()
        return value if sparse.issparse(value) or np.ndim(value) else np.asarray(value).item()
    return value


def _keys(adata: AnnData, slot: str) -> Any:
    return getattr(adata, slot).columns if slot in ("obs", "var") else getattr(adata, slot)


def _apply(adata: AnnData, changes: Mapping[str, Mapping[str, Any]]) -> None:
    for slot, entries in changes.items():
        holder = getattr(adata, slot)
        for key, value in entries.items():
            if value is not None:
                holder[key] = value
            elif key in _keys(adata, slot) and slot in ("obs", "var") and not isinstance(holder, pd.DataFrame):
                drop_lazy_column(holder, key)
            elif key in _keys(adata, slot):
                del holder[key]
