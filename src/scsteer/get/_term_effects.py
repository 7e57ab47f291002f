from collections.abc import Sequence

import numpy as np
import pandas as pd

from scsteer._arguments import Data
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.results.result import Result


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
    result = Result.of(Target.of(adata, mod), key)
    effects, names, means = result.by_condition("effect"), [], []
    for term in [terms] if isinstance(terms, str) else terms:
        name, rows = result.term_genes(term)
        names.append(name)
        means.append(effects[:, rows].mean(1))
    table = pd.DataFrame({"term": np.repeat(np.array(names, object), len(effects)), "effect": np.ravel(means)})
    return result.labelled(table, np.tile(np.arange(len(effects)), len(names)))
