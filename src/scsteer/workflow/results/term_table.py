"""The term table: what the genes that moved have in common."""

from typing import Any

import numpy as np
import pandas as pd

from scsteer.data.fit import Fit
from scsteer.data.results import Result
from scsteer.data.terms import as_gene_sets, stored_genes, terms_over
from scsteer.genesets import GeneSetsSpec
from scsteer.stats.differential import SIGNIFICANCE
from scsteer.stats.enrichment import Terms, activities, over_representation, overlap_genes, themes
from scsteer.stats.features import strongest_genes
from scsteer.workflow.fitting.annotation import gene_sets_name

ENRICHMENTS = ("ora", "ulm", "mlm", "gsea", "viper", "waggr", "zscore")
DIRECTIONS = np.array(["up", "down"], dtype=object)


def chosen_terms(gene_sets: GeneSetsSpec | None, fit: Fit, background: pd.DataFrame) -> tuple[Terms | None, str | None]:
    """The terms that `gene_sets=` means for a result's genes, and their name. "auto" is what annotated the features."""
    spec: Any = gene_sets
    name = gene_sets_name(gene_sets)
    if isinstance(gene_sets, str) and gene_sets == "auto":
        name = fit["params"]["gene_sets"]
        if fit.terms is None:
            # Features with no terms were either not annotated, or are of a species that has been warned about.
            spec = name = "GO_BP" if fit["params"]["species"] else None
        elif background.index.equals(fit.background.index):
            return fit.terms, name
        else:
            spec = as_gene_sets(fit.terms, fit.background)
    return None if spec is None else terms_over(spec, stored_genes(background, fit["params"]["species"])), name


def moved_genes(result: Result, *, among: np.ndarray | bool = True) -> list[np.ndarray]:
    """For each condition, its top significant genes up and then down, by effect."""
    effects = result.by_condition("effect") * (result.by_condition("significant") & among)
    return [strongest_genes(sign * row, int(result.params["n_genes"])) for row in effects for sign in (1, -1)]


def add_term_table(result: Result) -> None:
    terms = result.gene_sets
    result["terms"] = None
    if terms is None or result.entry.get("genes") is None:
        return
    lists, method = moved_genes(result), result.params["enrichment"]
    if method == "ora":
        table = over_representation(lists, terms, by_decoupler=len(lists) == 2)
    else:
        table = _scored(result, terms, method)
    symbols = result["background"].index.to_numpy(object)
    genes, theme = np.full(len(table), "", object), table["term"].to_numpy(copy=True)
    overlap = np.zeros(len(table), int)
    for position, rows in table.groupby("list").indices.items():
        members = overlap_genes(terms, table["term"].to_numpy()[rows], lists[position])
        overlap[rows] = members.sum(1)
        names, ends = symbols[lists[position]][members.nonzero()[1]].tolist(), np.cumsum(overlap[rows]).tolist()
        genes[rows] = [",".join(names[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
        enriched = table["pval_adj"].to_numpy()[rows] < SIGNIFICANCE
        theme[rows[enriched]] = theme[rows[enriched]][themes(members[enriched])]
    table = table.assign(overlap=overlap, genes=genes, theme=theme)
    if "own" in result["background"] and method == "ora":
        table["pval_other"] = _on_other_genes(result, terms, table)
    result["terms"] = table


def _scored(result: Result, terms: Terms, method: str) -> pd.DataFrame:
    """A decoupler method on the signed effects. It reports adjusted p-values only."""
    effects = result.by_condition("effect")
    moved = np.flatnonzero(effects.any(1))
    scores, adjusted = (
        activities(effects[moved], terms, method, int(result.params["rng"])) if len(moved) else [effects[moved]] * 2
    )
    rows, columns = np.nonzero(np.nan_to_num(scores))
    found = {"list": 2 * moved[rows] + (scores[rows, columns] < 0), "term": columns, "size": terms.sizes[columns]}
    table = pd.DataFrame(found).assign(score=scores[rows, columns], pval=np.nan, pval_adj=adjusted[rows, columns])
    return table.iloc[np.lexsort((-table["score"].abs(), table["pval_adj"], table["list"]))].reset_index(drop=True)


def _on_other_genes(result: Result, terms: Terms, table: pd.DataFrame) -> np.ndarray:
    """Each term's p-value as if the edit's own genes did not exist, in the lists or in the background."""
    other = ~result["background"]["own"].to_numpy()
    renumbered = np.cumsum(other) - 1
    lists = [renumbered[genes] for genes in moved_genes(result, among=other)]
    found = over_representation(lists, Terms(terms.ids, terms.names, terms.weights[:, np.flatnonzero(other)]))
    return table[["list", "term"]].merge(found, how="left")["pval"].fillna(1.0).to_numpy()
