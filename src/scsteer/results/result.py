"""A result, as `uns[key]` holds it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NotRequired, Self, TypedDict

import numpy as np
import pandas as pd

from scsteer import _format1
from scsteer._constants import FORMAT
from scsteer.data.counts import Counts
from scsteer.data.genes import GeneIndex
from scsteer.data.target import Target, format_of, stored
from scsteer.features.fit import Fit
from scsteer.genesets import GeneSets
from scsteer.results.provenance import Provenance, StaleError, is_result, labels_digest

Method = Literal["paired", "wilcoxon", "t-test", "deseq2"]
METHODS = ("paired", "wilcoxon", "t-test", "deseq2")
TESTS_OF_CELLS = ("wilcoxon", "t-test")
# scanpy's dotplot and its like would draw X or .raw if this named a column. Their error then shows this text.
NO_COLUMN = "steering (plot ss.get.stacked(adata) instead)"
SCANPY_PARAMS = {"reference": "baseline", "use_raw": False, "layer": None, "corr_method": "bonferroni"}
_MADE_BY = {"sweep": "sweep", "screen": "screen_features", "ranked_features": "rank_features"}
STEERING = ("steer_feature", "sweep", "steer_towards")
_READ_WITH = {"screen_features": "ss.get.features", "rank_features": "ss.get.ranked_features"}


@dataclass(frozen=True)
class EditSettings:
    """What was run. Changing any of it takes the model."""

    verb: str
    features: np.ndarray
    alphas: np.ndarray
    """(edits, features)"""
    mode: Literal["scale", "add", "set"]
    at_genes: np.ndarray | None
    rng: int
    counts_layer: str | None
    gene_symbols: str | None
    model: str
    block: int
    output: str
    version: str
    term: str | None = None
    cells: str | None = None
    """Which cells were chosen, in words."""


@dataclass(frozen=True)
class TestSettings:
    """How its sums become tables. scanpy owns the name `groupby`, so ours is stored as `group_key`."""

    method: Method | None = "paired"
    group_key: str | None = None
    sample_key: str | None = None
    min_effect: float = 0.01
    lfc_null: float = 0.1
    gene_sets: str | None = None
    enrichment: str = "ora"
    n_genes: int = 100
    n_controls: int = 0
    control_rng: int = 0
    control_max_cells: int | None = None
    control_every_alpha: bool = False

    @property
    def by_sample(self) -> bool:
        return self.sample_key is not None and self.method not in TESTS_OF_CELLS


class Sums(TypedDict):
    """The engine's sums over each stratum, a group within a sample: all that the statistics read."""

    group_key: str | None
    sample_key: str | None
    strata: pd.DataFrame
    """`group` and `sample`, missing for cells that have none, and the `n_cells` that were chosen."""
    reached: np.ndarray
    """(edits, strata)"""
    means: np.ndarray
    """(each edit and stratum that has reached cells, quantities, genes). Squares are about their own mean."""


class Controls(TypedDict):
    conditions: np.ndarray
    effects: np.ndarray
    """(those conditions, the real edit and then the random ones, genes)"""
    n_cells: int


class Towards(TypedDict):
    groupby: str
    source: list[str]
    target: list[str]
    objective: str
    fraction_closer: float
    gap_closed: float
    gap_closed_mean_difference: float
    n_held_out: int
    pval: float
    """That source and target do not differ; NaN where there were too few samples to test."""
    gap_closed_interval: np.ndarray
    interval_over: Literal["cells", "samples"]
    held_out: np.ndarray
    """The samples, if whole ones were held out."""
    note: NotRequired[str]


class Contrasted(TypedDict):
    condition_key: str
    reference: str
    condition: str | None
    sample_key: str | None
    groupby: str | None


class Observed(TypedDict):
    params: Contrasted
    columns: np.ndarray
    labels: np.ndarray
    genes: pd.DataFrame
    groups: pd.DataFrame
    activity: pd.DataFrame


@dataclass(frozen=True)
class Result:
    provenance: Provenance
    edit: EditSettings
    test: TestSettings
    background: GeneIndex
    """The genes that were tested."""
    own: np.ndarray | None
    """For a gene-token model, which of them are the edit's own."""
    gene_sets: GeneSets | None
    programme: GeneSets | None
    """The one term that a sweep's verdict is about."""
    distances: np.ndarray
    sums: Sums | None
    towards: Towards | None = None
    reach: pd.DataFrame | None = None
    untested: np.ndarray | None = None
    """How many chosen cells lack a group or a sample, and how many of those were reached."""
    cells_sampled: bool = False
    genes: pd.DataFrame | None = None
    """For each of the `conditions` in turn, a row for each background gene, in that order."""
    terms: pd.DataFrame | None = None
    controls: Controls | None = None
    verdicts: pd.DataFrame | None = None
    """For each group of a sweep, the `direction` in which its programme moved, whatever the controls did."""
    observed: Observed | None = None

    @classmethod
    def of(cls, target: Target, key: str) -> Self:
        """The stored result, to be shown: refused if the object has changed."""
        result = cls.stored(target, key, Fit.of(target.adata), whole=False)
        result.check(target, every_cell=False)
        return result

    @classmethod
    def stored(cls, target: Target, key: str, fit: Fit, *, whole: bool = True) -> Self:
        """The stored result, if it is of this `fit`. Only a `whole` one can vouch for counts and layers."""
        return cls.from_uns(key, read_entry(target, key, fit, STEERING, whole=whole), fit.background.species)

    @classmethod
    def from_uns(cls, key: str, entry: Mapping[str, Any], species: str | None) -> Self:
        params, genes = entry["params"], GeneIndex.from_uns(entry["background"], species)
        parts = {field.name: entry.get(field.name) for field in fields(cls)}
        for name in ("gene_sets", "programme"):
            parts[name] = None if parts[name] is None else GeneSets.from_uns(entry[name], genes.symbols)
        for name, settings in (("edit", EditSettings), ("test", TestSettings)):
            parts[name] = settings(
                **{field.name: params[field.name] for field in fields(settings) if field.name in params}
            )
        parts |= {"provenance": Provenance.from_uns(key, entry), "background": genes}
        return cls(**parts | {"cells_sampled": bool(params["cells_sampled"])})  # type: ignore[arg-type]

    def to_uns(self) -> dict[str, object]:
        apart = ("provenance", "edit", "test", "cells_sampled")
        entry = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in apart}
        for name in ("background", "gene_sets", "programme"):
            entry[name] = None if entry[name] is None else entry[name].to_uns()
        params = self.params
        if self.genes is not None and not self.is_sweep:
            names, everyone = self.background.var_names, np.arange(len(self.background))
            entry |= scanpy_layout(dict(zip(self.conditions["group"], self.ranked(names, everyone), strict=True)))
            params |= {"groupby": NO_COLUMN, **SCANPY_PARAMS}
        return {"format": FORMAT, "params": params, **self.provenance.to_uns(), **entry}

    def check(self, target: Target, *, every_cell: bool, ignore: Iterable[str | None] = ()) -> Counts | None:
        """The provenance's check, with the remedy."""
        try:
            return self.provenance.check(target, every_cell=every_cell, ignore=ignore)
        except StaleError as error:
            raise ValueError(
                f"{error}: run ss.tl.{self.edit.verb} again, or ss.tl.rank_genes(adata, {self.key!r}) to "
                "redo it on the object as it is now."
            ) from None

    def current_observed(self, target: Target) -> Observed | None:
        """The comparison with a measured contrast, unless its labels have changed."""
        if self.observed is None:
            return None
        sizes, everyone = self.provenance.sizes(target), target.mask(None)
        for name, labels in zip(self.observed["columns"], self.observed["labels"], strict=True):
            if target.has_column(name) and labels_digest(target, name, sizes, everyone) != labels:
                return None
        return self.observed

    def with_test(self, **settings: Any) -> Self:
        return replace(self, test=replace(self.test, **settings))

    @property
    def key(self) -> str:
        return self.provenance.key

    @property
    def params(self) -> dict[str, object]:
        return vars(self.edit) | vars(self.test) | {"cells_sampled": self.cells_sampled}

    @property
    def is_sweep(self) -> bool:
        return self.programme is not None

    @property
    def gene_table(self) -> pd.DataFrame:
        if self.genes is None:
            raise ValueError(f"The result {self.key!r} has no gene table: run ss.tl.rank_genes(adata, {self.key!r}).")
        return self.genes

    @property
    def conditions(self) -> pd.DataFrame:
        """The tested pairs of `edit` (a row of the alphas) and `group`."""
        assert self.reach is not None
        return self.reach[self.reach["tested"]].reset_index(drop=True)

    def by_condition(self, column: str) -> np.ndarray:
        """A column of the gene table as (conditions, genes)."""
        return self.gene_table[column].to_numpy().reshape(-1, len(self.background))

    def term_genes(self, term: str) -> tuple[str, np.ndarray]:
        """The name and the rows of a term among the gene sets, or of a sweep's own programme."""
        sets = self.programme if self.programme is not None and term == self.programme.names[0] else self.gene_sets
        if sets is None:
            raise ValueError(
                f"The result {self.key!r} has no terms: run ss.tl.enrich(adata, {self.key!r}, gene_sets=...)."
            )
        row = sets.find_one(term)
        return sets.names[row], sets.genes_of(row)

    def labelled(self, table: pd.DataFrame, conditions: np.ndarray) -> pd.DataFrame:
        """`table` led by `alpha` and `group`, where the result has several, given each row's condition."""
        labels = {}
        if self.is_sweep:
            labels["alpha"] = self.edit.alphas[self.conditions["edit"].to_numpy()[conditions], 0]
        if self.test.group_key is not None:
            labels["group"] = self.conditions["group"].to_numpy(object)[conditions]
        return pd.concat([pd.DataFrame(labels, index=table.index), table], axis=1)

    def ranked(self, names: np.ndarray, rows: np.ndarray) -> list[pd.DataFrame]:
        """For each condition, some genes under scanpy's column names, by falling score."""
        # The paired t is highest for tiny, even shifts, so scanpy's plots are given the effect to rank by.
        score = "effect" if self.test.method == "paired" else "score"
        columns = {score: "scores", "logfoldchange": "logfoldchanges", "pval": "pvals", "pval_adj": "pvals_adj"}
        tables = []
        for condition in range(len(self.conditions)):
            genes = self.gene_table.iloc[condition * len(self.background) + rows]
            table = genes.reindex(columns=list(columns)).rename(columns=columns).assign(names=names)
            tables.append(table.iloc[np.lexsort((-genes["effect"], -table["scores"]))])
        return tables


def read_entry(target: Target, key: str, fit: Fit, verbs: Sequence[str], *, whole: bool) -> Mapping[str, Any]:
    """An entry in this version's format, if one of these `verbs` made it with this `fit`."""
    uns = target.adata.uns
    if not is_result(uns.get(key)):
        others = [name for name, entry in uns.items() if is_result(entry)]
        hint = f", or pass key= one of {others}" if others else ""
        raise ValueError(f"There is no result {key!r}: run ss.tl.{_MADE_BY.get(key, verbs[0])} first{hint}.")
    entry = stored(target.adata, key)
    is_old = format_of(entry, f"uns[{key!r}]") == 1
    if not {"fit", "cells"} <= set(entry["made_from"]) or "verb" not in entry.get("params", {}):
        raise ValueError(f"Only a part of the result {key!r} is left, as after anndata.concat: make it again.")
    if (verb := entry["params"]["verb"]) not in verbs:
        getter = _READ_WITH.get(verb, "ss.get.genes")
        raise ValueError(f"{key!r} is a result of ss.tl.{verb}: read it with {getter}(adata, key={key!r}).")
    entry = _format1.result(entry, key, target, fit, whole=whole) if is_old else entry
    if entry["made_from"]["fit"] != fit.id:
        raise ValueError(
            f"The result {key!r} was made with other features than the present ones: run ss.tl.{verb} again."
        )
    return entry


def scanpy_layout(tables: Mapping[str, pd.DataFrame]) -> dict[str, np.ndarray]:
    """The five record arrays of `rank_genes_groups`, from a sorted table with their names as columns for each group."""
    dtypes = {"names": "O", "scores": "f4", "logfoldchanges": "f4", "pvals": "f8", "pvals_adj": "f8"}
    return {
        name: np.rec.fromarrays(
            [table[name].to_numpy(dtype) for table in tables.values()], dtype=[(group, dtype) for group in tables]
        )
        for name, dtype in dtypes.items()
    }
