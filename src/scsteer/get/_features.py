from typing import Any

import numpy as np
import pandas as pd

from scsteer._arguments import Compute, Data
from scsteer._constants import SCORES_KEY
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.activity import activations_among, activity_by_group
from scsteer.features.fit import Fit
from scsteer.features.lookup import by_gene, by_term
from scsteer.results.screen import Screen
from scsteer.stats.features import STABLE, correlation_ratio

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


@shared_parameters
def features(
    adata: Data,
    *,
    term: str | None = None,
    gene: str | None = None,
    key: str | None = None,
    mask: Any = None,
    groupby: str | None = None,
    batch_key: str | None = None,
    mod: str = "rna",
    model: Any = None,
) -> pd.DataFrame:
    """The features as a table indexed by their number, the best match to a term, a gene or a screen first.

    For a term or a gene, stable features lead among those whose match is significant and at least half the best.

    Parameters
    ----------
    {adata}
    term
        A term's name, its id, or whole words of its name; `matched_term` is the term that each row matched. First come
        the features that fire with its genes, raise them when amplified and lower them when inverted: `match` is the
        geometric mean of the three -log10 p-values, times the square root of the feature's mean loading on those genes
        over the largest.
    gene
        A gene. First come the features that have it highest among their own genes and among those that they raise.
    key
        The `key_added` of :func:`~scsteer.tl.screen_features`. Adds `effect`, and sorts by it.
    mask
        Some cells, as in :func:`~scsteer.tl.steer_feature`. `n_cells` then counts these, and a `match` is multiplied by
        the square root of how active the feature is in them. For a gene-token model both rest on a sample.
    groupby
        An `obs` column. Adds `groups`, those that each feature marks, by how much of its activation they hold: their
        mean is above the average, and they hold at least a third as much as any other group.
    batch_key
        An `obs` column of batches to flag features for. By default the one that `learn_features` was given.
    {mod, model}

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
    chosen = target.mask(mask)
    here = None if chosen.all() else activations_among(target, fit, chosen, {"model": model})
    if here is not None:
        table["n_cells"] = np.rint((here != 0).mean(0) * chosen.sum()).astype(int)
    if batch_key is None and (fitted_with := fit.params["batch_key"]) and target.has_column(fitted_with):
        batch_key = fitted_with
    _flag_technical(table, target, fit, batch_key, {"model": model})
    if groupby is not None:
        table["groups"] = _marked_groups(target, fit, target.labels(groupby), {"model": model})
    if key is not None:
        table["effect"] = Screen.of(target, key).effects
        return table.sort_values(["effect", "n_cells"], ascending=False, kind="stable")
    if term is None and gene is None:
        return table
    matches = by_gene(fit, str(gene), here) if term is None else by_term(fit, term, here)
    return table.join(matches).loc[matches.index].rename_axis("feature")


def _flag_technical(table: pd.DataFrame, target: Target, fit: Fit, batch_key: str | None, compute: Compute) -> None:
    causes = {"depth": "r_depth", "mitochondrial share": "r_mitochondrial"}
    if batch_key is not None:
        batches = target.labels(batch_key)
        sums = activity_by_group(target, fit, batches.codes, compute)
        table["r_batch"] = correlation_ratio(sums["sums"], sums["squares"], batches.value_counts().to_numpy())
        causes[batch_key] = "r_batch"
    follows = table[list(causes.values())].abs().to_numpy() >= _FOLLOWS
    table["technical"] = follows.any(1)
    table["follows"] = [",".join(np.array(list(causes))[row]) for row in follows]


def _marked_groups(target: Target, fit: Fit, groups: pd.Categorical, compute: Compute) -> list[str]:
    held, sizes = activity_by_group(target, fit, groups.codes, compute)["sums"], groups.value_counts().to_numpy()
    marked = (held / sizes[:, None] > held.sum(0) / max(sizes.sum(), 1)) & (3 * held >= held.max(0, initial=0))
    strongest_first = np.argsort(-held, axis=0, kind="stable").T
    names = groups.categories.to_numpy(object)
    return [",".join(names[order[row[order]]]) for row, order in zip(marked.T, strongest_first, strict=True)]
