import numpy as np
import pandas as pd

from scsteer._arguments import Data
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.activity import cell_activations
from scsteer.features.fit import Fit
from scsteer.stats.features import correlations, similarity

_RECURS_BY_CELLS, _RECURS_BY_GENES = 0.7, 0.5


@shared_parameters
def compare_features(a: Data, b: Data, *, mod: str = "rna") -> pd.DataFrame:
    """Match the features of two fits, to see which survive a change of seed, model or data set.

    Parameters
    ----------
    a
        An object with features.
    b
        Another, of the same cells or of others.
    {mod}

    Returns
    -------
    For each live feature of `a`, best first: its `match` in `b`; `gene_similarity`, |A ∩ B| / √(|A|·|B|) of their
    genes; where both fits are of the same cells the `correlation` of their activations, by which they are then matched;
    whether the match is `mutual`; whether the feature `recurs` (correlation ≥ 0.7, or else gene similarity ≥ 0.5); and
    both terms.
    """
    first, second = (Target.of(data, mod).adata for data in (a, b))
    fit, other = Fit.of(first), Fit.of(second)
    in_first = fit.background.find(other.background.symbols)
    shared = np.isin(np.arange(len(fit.background)), in_first)
    ours = [genes[shared[genes]] for genes in fit.own_genes]
    theirs = [in_first[genes][in_first[genes] >= 0] for genes in other.own_genes]
    measures = {"gene_similarity": similarity(ours, theirs, len(shared)).toarray()}

    if fit.cells == other.cells:
        here, there = cell_activations(first, fit), cell_activations(second, other)
        if here is not None and there is not None and len(both := here.index.intersection(there.index)) > 1:
            measures["correlation"] = correlations(here.loc[both].to_numpy(), there.loc[both].to_numpy())
    deciding, enough = (
        ("correlation", _RECURS_BY_CELLS) if "correlation" in measures else ("gene_similarity", _RECURS_BY_GENES)
    )

    features, match = np.arange(fit.n_features), measures[deciding].argmax(1)
    table = pd.DataFrame({"match": match} | {name: values[features, match] for name, values in measures.items()})
    table = table.assign(
        mutual=measures[deciding].argmax(0)[match] == features,
        recurs=table[deciding] >= enough,
        term=fit.features["term"].to_numpy(object),
        match_term=other.features["term"].to_numpy(object)[match],
    )
    live = table.rename_axis("feature")[fit.features["n_cells"].to_numpy() > 0]
    return live.sort_values(deciding, ascending=False, kind="stable")
