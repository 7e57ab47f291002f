from collections.abc import Sequence

import numpy as np
import pandas as pd

from scsteer._docs import shared_parameters
from scsteer.data.results import Result
from scsteer.data.target import Data, Target


@shared_parameters
def term_effects(adata: Data, terms: str | Sequence[str], key: str = "steered", *, mod: str = "rna") -> pd.DataFrame:
    """The mean effect on all the genes of some terms. Unlike an enrichment's p-value, it grows with the edit.

    Parameters
    ----------
    {adata}
    terms
        Terms by name or id: among the result's gene sets, or a sweep's own programme.
    {key, mod}

    Returns
    -------
    `term` and `effect`, with `alpha` and `group` where they apply.
    """
    result = Result.read(Target.of(adata, mod), key)
    effects, gene_sets, names, means = result.by_condition("effect"), result.gene_sets, [], []
    for term in [terms] if isinstance(terms, str) else terms:
        sets = result.programme if result.is_sweep and term == result.programme.names[0] else gene_sets
        if sets is None:
            raise ValueError(f"The result {key!r} has no terms: run ss.tl.enrich(adata, {key!r}, gene_sets=...).")
        row = sets.find_one(term)
        names.append(sets.names[row])
        means.append(effects[:, sets.genes_of(row)].mean(1))
    table = pd.DataFrame({"term": np.repeat(np.array(names, object), len(effects)), "effect": np.ravel(means)})
    return result.labelled(table, np.tile(np.arange(len(effects)), len(names)))
