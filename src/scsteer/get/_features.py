import numpy as np
import pandas as pd
from scipy import sparse

from scsteer._arguments import Data
from scsteer._constants import SCORES_KEY
from scsteer._docs import shared_parameters
from scsteer._messages import warn
from scsteer.data.target import Target
from scsteer.features.activity import activity_by_group
from scsteer.features.fit import Fit, unpadded
from scsteer.results.screen import Screen
from scsteer.stats.enrichment import over_representation
from scsteer.stats.features import MAX_GENES, STABLE, correlation_ratio

_LEADING = [
    "n_cells",
    "genes",
    "term",
    "pval_adj",
    "n_terms",
    "component",
    "representative",
    "polysemantic",
    "programmes",
]
_FOLLOWS = 0.5
_WEAK_MATCH = 1e-3


@shared_parameters
def features(
    adata: Data,
    *,
    term: str | None = None,
    gene: str | None = None,
    key: str | None = None,
    groupby: str | None = None,
    batch_key: str | None = None,
    mod: str = "rna",
) -> pd.DataFrame:
    """The features as a table indexed by their number, the best match to a term, a gene or a screen first.

    For a term or a gene, stable features lead among those whose match is significant and at least half the best.

    Parameters
    ----------
    {adata}
    term
        A term's name, id, or part of its name. First come the features that fire with its genes, raise them when
        amplified and lower them when inverted: `match` is the geometric mean of the three -log10 p-values, times the
        square root of the feature's mean loading on those genes over the largest.
    gene
        A gene. First come the features that have it highest among their own genes and among those that they raise.
    key
        The `key_added` of :func:`~scsteer.tl.screen_features`. Adds `effect`, and sorts by it.
    groupby
        An `obs` column. Adds `groups`, those that each feature marks, by how much of its activation they hold: their
        mean is above the average, and they hold at least a third as much as any other group.
    batch_key
        An `obs` column of batches to flag features for. By default the one that `learn_features` was given.
    {mod}

    Returns
    -------
    `label`, its leading genes; `stability` from 0 to 1, and whether it is `stable` (0.75 or more), both missing for
    another project's dictionary; `n_cells`, `genes`, the best `term` that holds a gene of the label and its `pval_adj`,
    `n_terms`, the graph's `component` (-1 for none) and `representative`; `polysemantic` and its `programmes`;
    `technical`, and what the feature `follows` with a correlation of 0.5 or more; `proteins` where they were measured;
    and after :func:`~scsteer.tl.load_features`, `carry_over`: from 0 to 1, how far it goes with the same genes here.
    """
    if sum(query is not None for query in (term, gene, key)) > 1:
        raise ValueError("Give only one of term, gene and key.")
    target = Target.of(adata, mod)
    fit = Fit.of(target.adata)
    stored = fit.features
    table = stored[[*_LEADING, *stored.columns.difference(_LEADING, sort=False)]].copy()
    table = table.astype(dict.fromkeys(table.select_dtypes("category"), str))
    stability = np.asarray(fit.identity["stability"], float)
    stable = pd.arrays.BooleanArray(stability >= STABLE, np.isnan(stability))
    table.insert(0, "label", fit.labels)
    table.insert(1, "stable", stable if stable.isna().any() else stable.astype(bool))
    table.insert(2, "stability", stability)
    if target.adata.n_obs < fit.fit["n_cells"] and not fit.gene_tokens and SCORES_KEY in target.adata.obsm:
        table["n_cells"] = (fit.scores(target.adata) != 0).sum(0)
    if batch_key is None and (fitted_with := fit.params["batch_key"]) and target.has_column(fitted_with):
        batch_key = fitted_with
    _flag_technical(table, target, fit, batch_key)
    if groupby is not None:
        table["groups"] = _marked_groups(target, fit, target.labels(groupby))
    if key is not None:
        table["effect"] = Screen.of(target, key).effects
        return table.sort_values(["effect", "n_cells"], ascending=False, kind="stable")
    if term is not None:
        ranking, significant = _by_term(fit, term)
    elif gene is not None:
        ranking, significant = _by_gene(fit, gene)
    else:
        return table
    table[ranking.columns] = ranking.to_numpy()
    match = ranking["match"].to_numpy()
    leading = (stability >= STABLE) & significant & (2 * match >= match.max())
    return table.iloc[np.lexsort((-table["n_cells"], -match, ~leading))]


def _flag_technical(table: pd.DataFrame, target: Target, fit: Fit, batch_key: str | None) -> None:
    causes = {"depth": "r_depth", "mitochondrial share": "r_mitochondrial"}
    if batch_key is not None:
        batches = target.labels(batch_key)
        sums = activity_by_group(target, fit, batches.codes, {})
        table["r_batch"] = correlation_ratio(sums["sums"], sums["squares"], batches.value_counts().to_numpy())
        causes[batch_key] = "r_batch"
    follows = table[list(causes.values())].abs().to_numpy() >= _FOLLOWS
    table["technical"] = follows.any(1)
    table["follows"] = [",".join(np.array(list(causes))[row]) for row in follows]


def _marked_groups(target: Target, fit: Fit, groups: pd.Categorical) -> list[str]:
    held, sizes = activity_by_group(target, fit, groups.codes, {})["sums"], groups.value_counts().to_numpy()
    marked = (held / sizes[:, None] > held.sum(0) / max(sizes.sum(), 1)) & (3 * held >= held.max(0, initial=0))
    strongest_first = np.argsort(-held, axis=0, kind="stable").T
    names = groups.categories.to_numpy(object)
    return [",".join(names[order[row[order]]]) for row, order in zip(marked.T, strongest_first, strict=True)]


def _by_term(fit: Fit, text: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Each feature's match, and whether it is significant."""
    if fit.gene_sets is None:
        raise ValueError(
            "These features have no terms: give them some with ss.tl.annotate_features(adata, gene_sets=...)."
        )
    terms = fit.gene_sets.take(fit.gene_sets.find(text))
    pvals = np.ones((3, fit.n_features, len(terms)))
    lists = fit.feature_genes
    for genes, plane in zip((lists["own"], lists["raises"], lists["lowers"]), pvals, strict=True):
        found = over_representation(unpadded(genes), terms)
        plane[found["list"], found["term"]] = found["pval"]
    # The small floor lets evidence of one kind still order the features that lack the others.
    match = np.cbrt((0.01 - np.log10(np.maximum(pvals, 1e-300))).prod(0))
    if fit.loadings is not None:
        # Lists of genes cannot tell a whole programme from a feature that holds only the last of it.
        effects = np.maximum(sparse.csr_array(fit.loadings @ terms.unweighted.T).toarray() / terms.sizes, 0)
        match *= np.sqrt(0.01 + 0.99 * effects / max(effects.max(), 1e-30))
    best = pvals[:, np.arange(fit.n_features), match.argmax(1)]
    significant = best.max(0) <= _WEAK_MATCH
    if not significant.any():
        warn(f"No feature both fires with {text!r} and moves it clearly. These cells may not vary in that programme.")
    columns = {"match": match.max(1), "pval_fires": best[0], "pval_raises": best[1], "pval_lowers": best[2]}
    return pd.DataFrame(columns), significant


def _by_gene(fit: Fit, gene: str) -> tuple[pd.DataFrame, np.ndarray]:
    (position,) = fit.background.rows_of(gene, "among those that the model covers and the cells express")
    by_rank = 1 / np.arange(5, 5 + MAX_GENES)
    own, raises = (
        (genes == position) @ by_rank / by_rank[0] for genes in (fit.feature_genes["own"], fit.feature_genes["raises"])
    )
    if not own.any() and not raises.any():
        warn(
            f"No feature has {gene!r} among its genes. ss.tl.screen_features(adata, genes=[{gene!r}]) ranks "
            "them by effect."
        )
    return pd.DataFrame({"match": (3 * own + raises) / 4}), own > 0
