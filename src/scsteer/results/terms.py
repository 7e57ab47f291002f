"""What the genes that moved have in common: the term table, the controls' p-values, and a sweep's verdict."""

from dataclasses import replace

import numpy as np
import pandas as pd

from scsteer._constants import NEUTRAL, SIGNIFICANCE
from scsteer.data.genes import GeneIndex
from scsteer.data.genes.sets import gene_sets_name, over_genes, testable
from scsteer.features.fit import Fit
from scsteer.features.lookup import term_matches
from scsteer.genesets import GeneSets, GeneSetsSpec
from scsteer.results.result import Result
from scsteer.stats.differential import control_pvalues
from scsteer.stats.enrichment import activities, as_matrix, over_representation, overlap_genes, themes
from scsteer.stats.features import strongest_genes
from scsteer.stats.sweep import distance_from_probe, symmetry, verdict

ENRICHMENTS = ("ora", "ulm", "mlm", "gsea", "viper", "waggr", "zscore")
DIRECTIONS = np.array(["up", "down"], dtype=object)
OWN_GENES = "the feature's own genes"
_LEADING_TERMS = 10


def chosen_terms(gene_sets: GeneSetsSpec | None, fit: Fit, genes: GeneIndex) -> tuple[GeneSets | None, str | None]:
    """The terms that `gene_sets=` means for these genes, and their name. "auto" is what annotated the features."""
    if isinstance(gene_sets, str) and gene_sets == "auto":
        if fit.gene_sets is not None:
            return testable(fit.gene_sets, genes), fit.params["gene_sets"]
        # Features with no terms were either not annotated, or are of a species that has been warned about.
        gene_sets = "GO_BP" if fit.params["species"] else None
    return testable(gene_sets, genes), gene_sets_name(gene_sets)


def programme_of(fit: Fit, feature: int, term: str | None, terms: GeneSets | None, genes: GeneIndex) -> GeneSets:
    """What a sweep's verdict is about: the `term` given, else the feature's best term, else its own genes."""
    if term is not None:
        if terms is None:
            raise ValueError(f"term={term!r} needs gene sets that match these genes: pass them as gene_sets=.")
        found = terms.take(terms.find(term))
        taken = term_matches(fit, over_genes(found, fit.background))[0][feature].argmax() if len(found) > 1 else 0
        return over_genes(found.take([taken]), genes)
    if (best := fit.features["term"].iloc[feature]) and fit.gene_sets is not None:
        return over_genes(fit.gene_sets.take(fit.gene_sets.named(best)[:1]), genes)
    name, symbols = np.array([OWN_GENES], object), fit.background.symbols
    return over_genes(GeneSets(name, name, symbols, as_matrix([fit.own_genes[feature]], len(symbols))), genes)


def moved_genes(result: Result, *, among: np.ndarray | bool = True) -> list[np.ndarray]:
    """For each condition, its top significant genes up and then down, by effect."""
    effects = result.by_condition("effect") * (result.by_condition("significant") & among)
    return [strongest_genes(sign * row, int(result.test.n_genes)) for row in effects for sign in (1, -1)]


def with_terms(result: Result) -> Result:
    terms = result.gene_sets
    if terms is None or result.genes is None:
        return replace(result, terms=None)
    lists, method = moved_genes(result), result.test.enrichment
    if method == "ora":
        table = over_representation(lists, terms, n_by_decoupler=_LEADING_TERMS if len(lists) == 2 else 0)
    else:
        table = _scored(result, terms, method)
    symbols = result.background.symbols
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
    if result.own is not None and method == "ora":
        table["pval_other"] = _on_other_genes(result, terms, table, ~result.own)
    return replace(result, terms=table)


def _scored(result: Result, terms: GeneSets, method: str) -> pd.DataFrame:
    """A decoupler method on the signed effects. It reports adjusted p-values only."""
    effects = result.by_condition("effect")
    moved = np.flatnonzero(effects.any(1))
    scores, adjusted = (
        activities(effects[moved], terms, method, int(result.edit.rng)) if len(moved) else [effects[moved]] * 2
    )
    rows, columns = np.nonzero(np.nan_to_num(scores))
    found = {"list": 2 * moved[rows] + (scores[rows, columns] < 0), "term": columns, "size": terms.sizes[columns]}
    table = pd.DataFrame(found).assign(score=scores[rows, columns], pval=np.nan, pval_adj=adjusted[rows, columns])
    return table.iloc[np.lexsort((-table["score"].abs(), table["pval_adj"], table["list"]))].reset_index(drop=True)


def _on_other_genes(result: Result, terms: GeneSets, table: pd.DataFrame, other: np.ndarray) -> np.ndarray:
    """Each term's p-value as if the edit's own genes did not exist, in the lists or in the background."""
    renumbered = np.cumsum(other) - 1
    lists = [renumbered[genes] for genes in moved_genes(result, among=other)]
    found = over_representation(lists, replace(terms, genes=terms.genes[other], members=terms.members[:, other]))
    return table[["list", "term"]].merge(found, how="left")["pval"].fillna(1.0).to_numpy()


def concluded(result: Result) -> Result:
    """The result with its controls' p-values in its tables, and a sweep with its verdicts."""
    if result.genes is None:
        return result
    controls, genes, terms = result.controls, result.genes.drop(columns="pval_control", errors="ignore"), result.terms
    terms = None if terms is None else terms.drop(columns="pval_control", errors="ignore")
    if controls is not None:
        of_genes = np.full(result.by_condition("effect").shape, np.nan)
        of_genes[controls["conditions"]] = [control_pvalues(effects) for effects in controls["effects"]]
        genes["pval_control"] = of_genes.ravel()
        if terms is not None and result.gene_sets is not None:
            terms["pval_control"] = _term_control_pvalues(result, result.gene_sets)[terms["list"] // 2, terms["term"]]
    verdicts = None if result.programme is None else _verdicts(result, result.programme)
    return replace(result, genes=genes, terms=terms, verdicts=verdicts)


def _term_control_pvalues(result: Result, terms: GeneSets) -> np.ndarray:
    pvals = np.full((len(result.conditions), len(terms)), np.nan)
    if (controls := result.controls) is not None:
        pvals[controls["conditions"]] = [
            control_pvalues(terms.mean_effects(effects)) for effects in controls["effects"]
        ]
    return pvals


def _verdicts(result: Result, programme: GeneSets) -> pd.DataFrame:
    """For each group the verdict, the symmetry, and the controls' p-value for the programme."""
    terms = result.gene_sets
    # Among the result's own terms, the programme is adjusted for multiple tests as the term table is.
    among = terms if terms is not None and programme.ids[0] in terms.ids else programme
    found = over_representation(moved_genes(result), among)
    found = found[among.ids[found["term"]] == programme.ids[0]]
    conditions = result.conditions.assign(alpha=lambda table: result.edit.alphas[table["edit"], 0])
    found = found.assign(direction=DIRECTIONS[found["list"] % 2], condition=found["list"] // 2)
    found = found.join(conditions[["alpha", "group"]], on="condition")

    neutral, effects, significant = NEUTRAL[result.edit.mode], *map(result.by_condition, ("effect", "significant"))
    pvals = pd.Series(_term_control_pvalues(result, programme)[:, 0])
    verdicts = []
    for group, own in conditions.groupby("group", sort=False):
        nearest_first = own.index[np.argsort(distance_from_probe(own["alpha"].to_numpy(), neutral), kind="stable")]
        verdicts.append(
            {
                "group": group,
                "direction": verdict(
                    found[found["group"] == group], neutral, any_significant_gene=significant[own.index].any()
                ),
                "symmetry": symmetry(dict(zip(own["alpha"], effects[own.index], strict=True)), neutral),
                "pval_control": next(iter(pvals[nearest_first].dropna()), np.nan),
            }
        )
    return pd.DataFrame(verdicts)
