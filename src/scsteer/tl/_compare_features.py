import numpy as np
import pandas as pd

from scsteer._docs import shared_parameters
from scsteer.data.fit import Fit, scores_of
from scsteer.data.target import Data, Target
from scsteer.stats.features import correlations, similarity
from scsteer.stats.sampling import at_most

_RECURS_BY_CELLS, _RECURS_BY_GENES = 0.7, 0.5
_CELLS = 20_000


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
    in_first = fit.genes.match(other.genes.symbols.tolist())
    shared = np.isin(np.arange(len(fit.background)), in_first)
    ours = [genes[shared[genes]] for genes in fit.gene_lists()]
    theirs = [in_first[genes][in_first[genes] >= 0] for genes in other.gene_lists()]
    measures = {"gene_similarity": similarity(ours, theirs, len(shared)).toarray()}

    if fit["cells"] == other["cells"] and (rows := _shared_cells(first.obs_names, second.obs_names)) is not None:
        measures["correlation"] = correlations(scores_of(first)[rows[0]], scores_of(second)[rows[1]])
    deciding, enough = (
        ("correlation", _RECURS_BY_CELLS) if "correlation" in measures else ("gene_similarity", _RECURS_BY_GENES)
    )

    features, match = np.arange(fit.n_features), measures[deciding].argmax(1)
    table = pd.DataFrame({"match": match} | {name: values[features, match] for name, values in measures.items()})
    table = table.assign(
        mutual=measures[deciding].argmax(0)[match] == features,
        recurs=table[deciding] >= enough,
        term=fit["features"]["term"].to_numpy(object),
        match_term=other["features"]["term"].to_numpy(object)[match],
    )
    live = table.rename_axis("feature")[fit["features"]["n_cells"].to_numpy() > 0]
    return live.sort_values(deciding, ascending=False, kind="stable")


def _shared_cells(first: pd.Index, second: pd.Index) -> tuple[np.ndarray, np.ndarray] | None:
    """The rows, in each object, of a bounded sample of the cells that both have."""
    rows = at_most(np.arange(len(first)), _CELLS, np.random.default_rng(0))
    if len(first) == len(second) and first[rows].equals(second[rows]):
        return rows, rows
    if not first.is_unique or not second.is_unique:
        return None
    found = second.get_indexer(first[rows])
    return (rows[found >= 0], found[found >= 0]) if (found >= 0).sum() > 1 else None
