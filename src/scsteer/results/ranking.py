"""Which features differ between conditions: the tests, and their entry in `uns[key]`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self, TypedDict

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer._constants import FORMAT, SIGNIFICANCE
from scsteer._messages import unknown, warn
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.results.provenance import Provenance, StaleError, cells_digest, recorded_labels
from scsteer.results.result import read_entry
from scsteer.stats.contrasts import MIN_CELLS, Contrasts, adjusted, contrasts

EVERY_CELL = "all"
"""The one group of a ranking that has no `groupby`."""


class RankingParams(TypedDict):
    verb: str
    condition_key: str
    reference: str
    group_key: str | None
    sample_key: str | None
    explain: bool
    rng: int
    model: str
    block: int
    output: str


@dataclass(frozen=True)
class Comparisons:
    """The cells that have all their labels, and the contrasts between them."""

    rows: np.ndarray
    samples: np.ndarray | None
    strata: np.ndarray
    """Each of those cells' row of the `table`."""
    table: pd.DataFrame
    """Each `group` in turn: its reference, then each `condition`, with `n_cells` and the row of its `reference`."""

    @classmethod
    def of(cls, target: Target, params: RankingParams) -> Self:
        key, reference = params["condition_key"], params["reference"]
        conditions = target.labels(key)
        if reference not in conditions.categories:
            raise unknown(f"reference in obs[{key!r}]", reference, conditions.categories)
        cells = pd.DataFrame(
            {"condition": conditions.reorder_categories([reference, *conditions.categories.drop(reference)])}
        )
        cells["group"] = EVERY_CELL if params["group_key"] is None else target.labels(params["group_key"])
        cells["sample"] = 0 if params["sample_key"] is None else target.labels(params["sample_key"])
        if lacking := int(cells.isna().any(axis=1).sum()):
            names = {"condition": key, "group": params["group_key"], "sample": params["sample_key"]}
            columns = [names[name] for name in cells if cells[name].isna().any()]
            warn(f"{lacking:,} of the {len(cells):,} cells have no value in obs{columns}, so they are untested.")
        cells = cells.dropna()

        is_reference = (cells["condition"] == reference).groupby(cells["group"], observed=True)
        compared = is_reference.transform("any") & ~is_reference.transform("all")
        if not compared.any():
            where = "" if params["group_key"] is None else f" in any group of obs[{params['group_key']!r}]"
            raise ValueError(f"obs[{key!r}] has no other condition beside {reference!r}{where}.")
        if skipped := cells.loc[~compared, "group"].unique().tolist():
            warn(f"The groups {skipped} lack {reference!r}, or have nothing else, so they are left out.")
        cells = cells[compared]
        grouped = cells.groupby(["group", "condition"], observed=True)
        table = grouped.size().rename("n_cells").reset_index().astype({"group": object, "condition": object})
        table["reference"] = np.maximum.accumulate(table.index * (table["condition"] == reference))
        samples = None if params["sample_key"] is None else cells["sample"].cat.codes.to_numpy(np.int64)
        return cls(cells.index.to_numpy(), samples, grouped.ngroup().to_numpy(), table)

    @property
    def contrasts(self) -> pd.DataFrame:
        return self.table[self.table.index != self.table["reference"]]

    def tested(self, activations: sparse.csr_array) -> Contrasts:
        """The `contrasts`, from the activations of the `rows`."""
        found = Contrasts(*map(np.concatenate, zip(*self._by_group(activations), strict=True)))
        if len(untested := self.contrasts[np.isnan(found.pval).any(1)]):
            first, needs = untested.iloc[0], f"{MIN_CELLS} cells" + (" and two samples" * (self.samples is not None))
            warn(
                f"{len(untested)} of the {len(found.pval)} contrasts, such as {first['condition']!r} in "
                f"{first['group']!r}, have too few replicates for a p-value: each side needs {needs}."
            )
        return found

    def _by_group(self, activations: sparse.csr_array) -> Iterator[Contrasts]:
        references = self.table["reference"].to_numpy()[self.strata]
        for reference, cells in pd.Series(references).groupby(references).indices.items():
            samples = None if self.samples is None else self.samples[cells]
            yield contrasts(activations[cells], self.strata[cells] - reference, samples)


def strongest_first(found: Contrasts) -> np.ndarray:
    """Each contrast's features: the significant first, and then by how well they part the cells."""
    return np.lexsort((-np.abs(found.auroc - 0.5), ~(adjusted(found.pval) < SIGNIFICANCE)))


@dataclass(frozen=True)
class Ranking:
    provenance: Provenance
    params: RankingParams
    contrasts: pd.DataFrame
    order: np.ndarray
    """(contrasts, features), as is each of the `values`."""
    values: dict[str, np.ndarray]

    @classmethod
    def made(
        cls,
        target: Target,
        fit: Fit,
        key: str,
        params: RankingParams,
        comparisons: Comparisons,
        found: Contrasts,
        explained: np.ndarray,
    ) -> Self:
        unedited, everyone = np.zeros(target.adata.n_obs, np.float32), target.mask(None)
        read = [params["condition_key"], params["group_key"], params["sample_key"]]
        columns, labels = recorded_labels(target, read, unedited, everyone)
        provenance = Provenance(key, fit.id, cells_digest(target, unedited), None, None, columns, labels, None, {})
        table = comparisons.contrasts
        sizes = {"n_reference": comparisons.table["n_cells"].to_numpy()[table["reference"]]}
        values = {
            "difference": found.difference.astype(np.float32),
            "auroc": found.auroc.astype(np.float32),
            "score": found.score.astype(np.float32),
            "pval": found.pval,
            "pval_adj": adjusted(found.pval),
            "explained": explained,
        }
        table = table.drop(columns="reference").assign(**sizes).reset_index(drop=True)
        return cls(provenance, params, table, strongest_first(found).astype(np.int32), values)

    @classmethod
    def of(cls, target: Target, key: str) -> Self:
        """The stored ranking: refused if the object has changed."""
        entry = read_entry(target, key, Fit.of(target.adata), ["rank_features"], whole=False)
        provenance = Provenance.from_uns(key, entry)
        try:
            provenance.check(target, every_cell=False)
        except StaleError as error:
            raise ValueError(f"{error}: run ss.tl.rank_features again.") from None
        return cls(provenance, entry["params"], entry["contrasts"], entry["order"], entry["values"])

    def to_uns(self) -> dict[str, object]:
        parts = {"contrasts": self.contrasts, "order": self.order, "values": self.values}
        return {"format": FORMAT, "params": self.params, **self.provenance.to_uns(), **parts}
