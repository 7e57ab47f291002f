"""What a result was made from and what it wrote: whether it still holds, and what is ours to replace."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from scsteer._constants import FIT_KEY, SCORES_KEY
from scsteer.data.checksums import CountsRecord, digest, label_hashes, recorded_counts
from scsteer.data.counts import Counts
from scsteer.data.target import Changes, Target, stored
from scsteer.features.activity import cell_hashes
from scsteer.features.fit import scores_in

_GLANCED_CELLS = 64


class StaleError(ValueError):
    """The object has changed since a result was made."""


def layer_keys(key: str) -> tuple[str, str]:
    return key, f"{key}_baseline"


def obs_keys(key: str) -> tuple[str, str]:
    return f"{key}_edit", f"{key}_mask"


def is_result(entry: object) -> bool:
    return isinstance(entry, Mapping) and "made_from" in entry and "format" in entry


@dataclass(frozen=True)
class Provenance:
    """Cells are known by the sizes of their edits, which follow them through renaming and sorting."""

    key: str
    fit: str
    cells: str
    layer: str | None
    counts: CountsRecord | None
    """Of the chosen cells."""
    columns: np.ndarray
    """The `obs` columns that were read, and a hash of each."""
    labels: np.ndarray
    checksums: np.ndarray | None
    """Of each cell's row in the layers, sorted."""
    wrote: dict[str, np.ndarray]

    @classmethod
    def from_uns(cls, key: str, entry: Mapping) -> Self:
        return cls(key, **entry["made_from"], wrote=entry["wrote"])

    def to_uns(self) -> dict[str, object]:
        made_from = {name: value for name, value in vars(self).items() if name not in ("key", "wrote")}
        return {"made_from": made_from, "wrote": self.wrote}

    def sizes(self, target: Target) -> np.ndarray:
        """Each cell's edit size; zeros for a result that wrote none."""
        name = obs_keys(self.key)[0]
        if name not in list(self.wrote.get("obs", [])):
            return np.zeros(target.adata.n_obs, np.float32)
        if not target.has_column(name):
            raise StaleError(f"obs[{name!r}], by which the result {self.key!r} knows its cells, is gone")
        return target.column(name).to_numpy(np.float32, copy=True)

    def chosen(self, target: Target) -> np.ndarray:
        """The cells that were chosen for the edit."""
        name = obs_keys(self.key)[1]
        if name not in list(self.wrote.get("obs", [])):
            return target.mask(None)
        if not target.has_column(name) or not target.column(name).any():
            raise ValueError(
                f"obs[{name!r}], which marks the cells that the result {self.key!r} chose, is gone or marks none: "
                "make the result again."
            )
        return target.mask(name)

    def check(self, target: Target, *, every_cell: bool, ignore: Iterable[str | None] = ()) -> Counts | None:
        """Raise a `StaleError` if the cells, their labels or their counts are no longer those that made the result.

        Unless `every_cell`, a few cells' counts are compared. Returns the counts, if they are still there to compare.
        """
        sizes = self.sizes(target)
        if cells_digest(target, sizes) != self.cells:
            raise StaleError(f"The result {self.key!r} was made on other cells than this object has now")
        chosen = self.chosen(target)
        for name in set(self.changed_columns(target, sizes, chosen)) - set(ignore):
            raise StaleError(f"obs[{name!r}] has changed since the result {self.key!r} was made")
        try:
            counts, same = self.find_counts(target, every_cell=every_cell)
        except ValueError:
            # As after scaling X, or in a finished store: nothing contradicts the result.
            return None
        if same is False or (same is None and every_cell):
            changed = "counts" if same is False else "genes or counts"
            raise StaleError(f"The {changed} have changed since the result {self.key!r} was made")
        return counts

    def find_counts(self, target: Target, *, every_cell: bool = False) -> tuple[Counts, bool | None]:
        """The counts that the result was made from, wherever they are now, and whether they are as they were."""
        rows = np.flatnonzero(self.chosen(target))
        rows = rows if every_cell else rows[np.unique(np.linspace(0, len(rows) - 1, _GLANCED_CELLS).astype(int))]
        try:
            return recorded_counts(target.adata, self.layer, self.counts, rows, salts_of(self.sizes(target)[rows]))
        except StaleError:
            return recorded_counts(target.adata, self.layer, None, rows)

    def changed_columns(self, target: Target, sizes: np.ndarray, chosen: np.ndarray) -> list[str]:
        recorded = zip(self.columns, self.labels, strict=True)
        present = ((name, labels) for name, labels in recorded if target.has_column(name))
        return [name for name, labels in present if labels_digest(target, name, sizes, chosen) != labels]


def salts_of(sizes: np.ndarray) -> np.ndarray:
    """Added to a cell's hash, it ties that to the cell."""
    return sizes.view(np.uint32).astype(np.uint64)


def _cell_keys(target: Target, sizes: np.ndarray) -> np.ndarray:
    """Where no cell was edited, their activations tell them apart."""
    if sizes.any() or SCORES_KEY not in target.adata.obsm:
        return sizes
    return cell_hashes(scores_in(target.adata))


def cells_digest(target: Target, sizes: np.ndarray) -> str:
    return digest(np.sort(_cell_keys(target, sizes)))


def labels_digest(target: Target, name: str, sizes: np.ndarray, chosen: np.ndarray) -> str:
    salts = salts_of(sizes) if (keys := _cell_keys(target, sizes)) is sizes else keys
    return digest(np.sort((label_hashes(target.labels(name)) * (2 * salts + np.uint64(1)))[chosen]))


def recorded_labels(
    target: Target, columns: Iterable[str | None], sizes: np.ndarray, chosen: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A provenance's `columns` and `labels`."""
    names = [name for name in dict.fromkeys(columns) if name is not None and target.has_column(name)]
    return np.array(names, object), np.array([labels_digest(target, name, sizes, chosen) for name in names], object)


def claim(target: Target, key: str) -> Changes:
    """Check that a result may be stored under `key`. Returns the changes that clear an earlier one."""
    if not isinstance(key, str) or key.strip(". ") in ("", FIT_KEY) or set(key) & set("/\\\0"):
        raise ValueError(f"key_added={key!r} cannot be stored. Use a plain name without a slash, such as 'cd4_to_cd8'.")
    adata, entry = target.adata, stored(target.adata, key)
    taken = {
        "uns": [key] if key in adata.uns else [],
        "layers": [name for name in layer_keys(key) if name in adata.layers],
        "obs": [name for name in obs_keys(key) if name in adata.obs.columns],
    }
    ours = {"uns": [key], **entry.get("wrote", {})} if is_result(entry) else inherited_by(target)
    for slot, names in taken.items():
        for name in set(names) - set(ours.get(slot, [])):
            raise ValueError(
                f"key_added={key!r} would overwrite {slot}[{name!r}], which is not its own as far as scsteer's records "
                "go. Choose another key_added, or remove it."
            )
    return {slot: dict.fromkeys(names) for slot, names in taken.items()}


def inherited_by(target: Target, ancestor: Mapping | None = None) -> dict[str, np.ndarray]:
    """What results have left in the object without their records, by its fit's word or by an `ancestor`'s `uns`."""
    adata = target.adata
    if ancestor is None:
        fit = adata.uns.get(FIT_KEY)
        records = [stored(adata, FIT_KEY)["inherited"]] if isinstance(fit, Mapping) and fit.get("inherited") else []
    else:
        records = [entry.get("wrote", {}) for entry in ancestor.values() if is_result(entry)]
    present = {"layers": adata.layers, "obs": adata.obs.columns}
    found = {slot: [name for own in records for name in own.get(slot, []) if name in present[slot]] for slot in present}
    return {slot: np.array(names, object) for slot, names in found.items() if names}
