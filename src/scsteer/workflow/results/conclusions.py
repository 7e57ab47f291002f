"""What follows from a result's tables, and is redone whenever one of them changes."""

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer.data.fit import Fit
from scsteer.data.results import NO_COLUMN, Result, ranked, scanpy_layout
from scsteer.data.terms import as_gene_sets, stored_genes, terms_over
from scsteer.stats.differential import control_pvalues
from scsteer.stats.enrichment import Terms, as_matrix, over_representation
from scsteer.stats.sweep import NEUTRAL, symmetry, verdict
from scsteer.workflow.results.term_table import DIRECTIONS, add_term_table, moved_genes

OWN_GENES = "the feature's own genes"


def programme_of(fit: Fit, feature: int, term: str | None, terms: Terms | None, background: pd.DataFrame) -> Terms:
    """What a sweep's verdict is about: the `term` given, else the feature's best term, else its own genes."""
    if term is not None:
        if terms is None:
            raise ValueError(f"term={term!r} needs gene sets that match these genes: pass them as gene_sets=.")
        return terms.take([terms.find_one(term)])
    if (best := fit["features"]["term"].iloc[feature]) and fit.terms is not None:
        programme = fit.terms.take(fit.terms.find(best)[:1])
    else:
        name = np.array([OWN_GENES], object)
        programme = Terms(name, name, as_matrix([fit.gene_lists()[feature]], len(fit.background)))
    kept = fit.background.index.get_indexer(background.index)
    return Terms(programme.ids, programme.names, sparse.csr_array(programme.weights[:, kept]))


def carried_over(old: Result, background: pd.DataFrame, species: str | None) -> Terms | None:
    """An earlier result's gene sets, for the genes that are tested now."""
    terms = old.gene_sets
    if terms is None or old["background"].index.equals(background.index):
        return terms
    return terms_over(as_gene_sets(terms, old["background"]), stored_genes(background, species))


def conclude(result: Result, *, enrich: bool = True) -> None:
    """Redo the term table (if `enrich`), the controls' p-values, a sweep's verdict and scanpy's record arrays."""
    if enrich:
        add_term_table(result)
    if result["genes"] is None:
        return
    _add_control_pvalues(result)
    if result.is_sweep:
        result["verdicts"] = _verdicts(result)
    else:
        result.entry.update(scanpy_layout(_ranked_tables(result)))
        result.set_params(groupby=NO_COLUMN, reference="baseline", use_raw=False, layer=None, corr_method="bonferroni")


def _add_control_pvalues(result: Result) -> None:
    controls, terms = result["controls"], result["terms"]
    for name in ("genes", "terms"):
        if result[name] is not None:
            result[name] = result[name].drop(columns="pval_control", errors="ignore")
    if controls is None:
        return
    of_genes = np.full(result.by_condition("effect").shape, np.nan)
    of_genes[controls["conditions"]] = [control_pvalues(effects) for effects in controls["effects"]]
    result["genes"] = result["genes"].assign(pval_control=of_genes.ravel())
    if terms is not None:
        of_terms = _term_control_pvalues(result, result.gene_sets)
        result["terms"] = result["terms"].assign(pval_control=of_terms[terms["list"] // 2, terms["term"]])


def _term_control_pvalues(result: Result, terms: Terms | None) -> np.ndarray:
    assert terms is not None
    pvals = np.full((len(result.conditions), len(terms)), np.nan)
    if (controls := result["controls"]) is not None:
        pvals[controls["conditions"]] = [
            control_pvalues(terms.mean_effects(effects)) for effects in controls["effects"]
        ]
    return pvals


def _verdicts(result: Result) -> pd.DataFrame:
    """For each group the verdict, the symmetry, and the controls' p-value for the programme."""
    programme, terms = result.programme, result.gene_sets
    # Among the result's own terms, the programme is adjusted for multiple tests as the term table is.
    among = terms if terms is not None and programme.ids[0] in terms.ids else programme
    found = over_representation(moved_genes(result), among)
    found = found[among.ids[found["term"]] == programme.ids[0]]
    conditions = result.conditions.assign(alpha=lambda table: result.params["alphas"][table["edit"], 0])
    found = found.assign(direction=DIRECTIONS[found["list"] % 2], condition=found["list"] // 2)
    found = found.join(conditions[["alpha", "group"]], on="condition")

    neutral, effects, significant = NEUTRAL[result.params["mode"]], *map(result.by_condition, ("effect", "significant"))
    pvals = pd.Series(_term_control_pvalues(result, programme)[:, 0])
    verdicts = []
    for group, own in conditions.groupby("group", sort=False):
        nearest_first = own.index[np.argsort(distance_from_probe(own["alpha"].to_numpy(), neutral), kind="stable")]
        verdicts.append(
            {
                "group": group,
                "behaviour": verdict(
                    found[found["group"] == group], neutral, any_significant_gene=significant[own.index].any()
                ),
                "symmetry": symmetry(dict(zip(own["alpha"], effects[own.index], strict=True)), neutral),
                "pval_control": next(iter(pvals[nearest_first].dropna()), np.nan),
            }
        )
    return pd.DataFrame(verdicts)


def distance_from_probe(alphas: np.ndarray, neutral: float) -> np.ndarray:
    """A sweep's controls run at the alpha nearest to one step above neutral."""
    return np.where(alphas == neutral, np.inf, np.abs(alphas - neutral - 1))


def _ranked_tables(result: Result) -> dict[str, pd.DataFrame]:
    names = result["background"]["var_name"].to_numpy(object)
    return {
        group: ranked(
            result.genes.iloc[number * len(names) : (number + 1) * len(names)], names, result.params["method"]
        )
        for number, group in enumerate(result.conditions["group"])
    }
