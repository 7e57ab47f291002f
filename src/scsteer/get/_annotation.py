import numpy as np
import pandas as pd

from scsteer._arguments import Data
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.features.lookup import find_features
from scsteer.stats.enrichment import overlap_genes, themes


@shared_parameters
def feature_terms(
    adata: Data, feature: int | str | None = None, *, distinct: bool = False, mod: str = "rna"
) -> pd.DataFrame:
    """The terms that are enriched among each feature's own genes, best first.

    Parameters
    ----------
    {adata}
    feature
        One feature, by number, label or term. By default all.
    distinct
        Leave out a term that rests on mostly the same genes as a better one.
    {mod}

    Returns
    -------
    `feature`, `term`, `term_id`, `overlap`, `size`, `pval` and Benjamini–Hochberg's `pval_adj`, which is below 0.05.
    """
    target = Target.of(adata, mod)
    fit = Fit.of(target.adata)
    table, sets = fit.feature_terms, fit.gene_sets
    if feature is not None:
        table = table[table["feature"] == find_features(target, fit, [feature])[0][0]]
    if sets is None:
        return table.assign(term=pd.Series(dtype=object), term_id=pd.Series(dtype=object))
    if distinct:
        own, terms, kept = fit.own_genes, table["term"].to_numpy(), np.zeros(len(table), bool)
        for number, rows in table.groupby("feature").indices.items():
            kept[rows[themes(overlap_genes(sets, terms[rows], own[number]))]] = True
        table = table[kept]
    return table.assign(term=sets.names[table["term"]], term_id=sets.ids[table["term"]]).reset_index(drop=True)


@shared_parameters
def feature_graph(adata: Data, *, mod: str = "rna") -> pd.DataFrame:
    """The edges between features that have like genes. :func:`features` gives each feature's `component`.

    Parameters
    ----------
    {adata, mod}

    Returns
    -------
    `source` and `target`, each pair once, and the `weight` |A ∩ B| / √(|A|·|B|) of their gene lists, at least 0.2.
    """
    return Fit.of(Target.of(adata, mod).adata).graph.copy()
