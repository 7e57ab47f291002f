from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from scsteer._arguments import Data
from scsteer._docs import shared_parameters
from scsteer._messages import unknown
from scsteer.data.target import Target
from scsteer.results.result import Result
from scsteer.stats.differential import control_pvalues

TESTED = "among those that were tested"
_TERM_COLUMNS = ["overlap", "size", "score", "pval", "pval_adj", "pval_other", "pval_control", "genes"]


@shared_parameters
def genes(
    adata: Data, key: str = "steered", *, genes: str | Sequence[str] | None = None, mod: str = "rna"
) -> pd.DataFrame:
    """A result's genes, by falling effect within each alpha and group.

    Parameters
    ----------
    {adata, key}
    genes
        Keep only these, by symbol, alias or id.
    {mod}

    Returns
    -------
    `gene`; `effect`, the mean of steered minus baseline over the cells reached; the test's `score` and `pval`;
    Bonferroni's `pval_adj`; `significant`, which means consistent and not specific; the mean `baseline`; and where they
    apply `alpha`, `group`, `logfoldchange`, `sample_agreement`, `pval_control`, and `own` for the genes whose tokens
    are the feature's own.
    """
    result = Result.of(Target.of(adata, mod), key)
    effects, background = result.by_condition("effect"), result.background
    rows = np.arange(len(background)) if genes is None else background.rows_of(genes, TESTED)
    order = rows[np.argsort(-effects[:, rows], axis=1, kind="stable")].ravel()
    conditions = np.repeat(np.arange(len(effects)), len(rows))
    table = result.gene_table.iloc[conditions * len(background) + order].reset_index(drop=True)
    table["gene"] = background.symbols[order]
    if result.own is not None:
        table["own"] = result.own[order]
    return result.labelled(table, conditions)


@shared_parameters
def terms(adata: Data, key: str = "steered", *, distinct: bool = False, mod: str = "rna") -> pd.DataFrame:
    """A result's terms, best first within each direction, alpha and group.

    Parameters
    ----------
    {adata, key}
    distinct
        Keep one enriched term for each `theme`, so that ten rows show ten things.
    {mod}

    Returns
    -------
    `direction`, `term`, `term_id`; `overlap` with the top genes, and those `genes`; `size` among the tested genes;
    `pval` and Benjamini–Hochberg's `pval_adj`; `theme`, the best term that rests on mostly the same genes; and where
    they apply `alpha`, `group`, `pval_control`, and `pval_other`, the p-value without the feature's own genes.
    """
    result = Result.of(Target.of(adata, mod), key)
    table, sets = result.terms, result.gene_sets
    if table is None or sets is None:
        first = "" if result.genes is not None else f"ss.tl.rank_genes(adata, {key!r}) and "
        raise ValueError(f"The result {key!r} has no terms: run {first}ss.tl.enrich(adata, {key!r}, gene_sets=...).")
    if distinct:
        table = table[(table["theme"] == table["term"]) & (table["pval_adj"] < 0.05)]
    table = table.reset_index(drop=True)
    named = {
        "direction": np.where(table["list"] % 2, "down", "up"),
        "term": sets.names[table["term"]],
        "term_id": sets.ids[table["term"]],
        **{column: table[column].to_numpy() for column in _TERM_COLUMNS if column in table},
        "theme": sets.names[table["theme"]],
    }
    return result.labelled(pd.DataFrame(named), table["list"].to_numpy() // 2)


@shared_parameters
def controls(
    adata: Data, key: str = "steered", *, gene: str | None = None, term: str | None = None, mod: str = "rna"
) -> pd.DataFrame:
    """The effects that `pval_control` compares: the real edit's and each random direction's, on the same cells.

    Parameters
    ----------
    {adata, key}
    gene
        The gene whose effects are wanted.
    term
        Or the term whose genes' mean effects are.
    {mod}

    Returns
    -------
    `effect`, whether it is the `real` one, and the `pval_control` that follows, with
    `alpha` and `group` where they apply.
    """
    result = Result.of(Target.of(adata, mod), key)
    if result.controls is None:
        raise ValueError(f"The result {key!r} is uncontrolled: run ss.tl.test_specificity(adata, {key!r}).")
    effects = result.controls["effects"]
    if gene is not None and term is None:
        values = effects[:, :, result.background.rows_of(gene, TESTED)[0]]
    elif term is not None and gene is None:
        values = effects[:, :, result.term_genes(term)[1]].mean(2)
    else:
        raise ValueError("Give either gene or term.")
    table = pd.DataFrame({"effect": values.ravel(), "real": np.tile(np.arange(values.shape[1]) == 0, len(values))})
    table["pval_control"] = np.repeat(control_pvalues(values.T), values.shape[1])
    return result.labelled(table, np.repeat(result.controls["conditions"], values.shape[1]))


@shared_parameters
def observed(
    adata: Data, key: str = "steered", *, table: Literal["genes", "groups", "activity"] = "genes", mod: str = "rna"
) -> pd.DataFrame:
    """What :func:`~scsteer.tl.compare_observed` found.

    Parameters
    ----------
    {adata, key}
    table
        `"genes"` has each gene's `predicted` and `observed` change in each `group`, with pydeseq2's `logfoldchange` and
        `pval_adj` where there are samples. `"groups"` has each group's `correlation` between the two. `"activity"` has
        each steered feature's mean `activation`, and the `share` of cells where it fires, by group, condition and
        sample. For a model of expression, `predicted_at_depth` and `correlation_at_depth` are for the change that
        sequencing the edited cells to their own depth would show, which is on the scale of `observed`.
    {mod}
    """
    target = Target.of(adata, mod)
    if (compared := Result.of(target, key).current_observed(target)) is None:
        raise ValueError(
            f"The result {key!r} has not been compared with a measured contrast, or its labels have changed since: run "
            "ss.tl.compare_observed first."
        )
    if table not in ("genes", "groups", "activity"):
        raise unknown("table", table, ("genes", "groups", "activity"))
    found = compared[table]
    return found.astype(dict.fromkeys(found.select_dtypes("category"), str))
