import numpy as np
import pandas as pd

from scsteer._arguments import Data
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.results.ranking import Ranking

_VALUES = ("difference", "auroc", "score", "pval", "pval_adj", "explained")


@shared_parameters
def ranked_features(adata: Data, key: str = "ranked_features", *, mod: str = "rna") -> pd.DataFrame:
    """What :func:`~scsteer.tl.rank_features` found: in each contrast the significant features first, by their AUROC.

    Parameters
    ----------
    {adata, key, mod}

    Returns
    -------
    For each `feature` (and its `label`), `condition` and `group`, which is `"all"` without `groupby`:

    - `difference`, the cells' mean activation minus the reference's, and `auroc`, which is 0.5 where they are alike;
    - the test's `score` and `pval`, and `pval_adj`: Benjamini–Hochberg's over a contrast's features, and then Holm's
      over the contrasts. They are missing where a side has under three cells or two samples;
    - `explained`, 1 − ⟨d′, d⟩ / ‖d‖². d is the difference of the two sides' mean outputs, and d′ the same once this
      feature alone is steered back to the reference's level. Shares need not sum to 1, and say little where nothing is
      significant. It is of a sample of the cells, and missing beyond the first 20 features;
    - `n_cells` and `n_reference`, the sizes of the two sides.
    """
    target = Target.of(adata, mod)
    ranking, labels = Ranking.of(target, key), Fit.of(target.adata).labels
    features = ranking.order.ravel().astype(np.int64)
    contrasts = ranking.contrasts.iloc[np.repeat(np.arange(len(ranking.order)), len(labels))]
    table = {"feature": features, "label": labels[features]}
    table |= {name: contrasts[name].to_numpy(object) for name in ("condition", "group")}
    table |= {name: np.take_along_axis(ranking.values[name], ranking.order, 1).ravel() for name in _VALUES}
    return pd.DataFrame(table | {name: contrasts[name].to_numpy() for name in ("n_cells", "n_reference")})
