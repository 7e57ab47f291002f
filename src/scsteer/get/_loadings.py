import numpy as np
import pandas as pd

from scsteer._arguments import Data
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.genesets.names import transcription_factors


@shared_parameters
def loadings(adata: Data, *, tf: bool = False, mod: str = "rna") -> pd.DataFrame:
    """What one typical activation of each feature does to each gene, in the cells where it fires.

    It is the model's output with the feature minus that without it, so minus the effect of `alpha=0`. For a gene-token
    model it is taken to first order, on each gene's own token, and is 0 beyond a feature's 200 largest.

    Parameters
    ----------
    {adata}
    tf
        Keep only the transcription factors: the genes of GO's "DNA-binding transcription factor activity".
    {mod}

    Returns
    -------
    A row for each gene, by symbol, and a column for each feature, by number.
    """
    fit = Fit.of(Target.of(adata, mod).adata)
    if (values := fit.loadings) is None:
        raise ValueError(
            "These features were stored without loadings. Measure them with ss.tl.load_features(adata, adata), which "
            "keeps the features and their results."
        )
    table = pd.DataFrame(
        (values.copy() if isinstance(values, np.ndarray) else values.toarray()).T,
        index=pd.Index(fit.background.symbols, name="gene"),
        columns=pd.RangeIndex(fit.n_features, name="feature"),
    )
    if not tf:
        return table
    if fit.background.species is None:
        raise ValueError("Transcription factors are known for human and mouse only. Pick your own with .loc[symbols].")
    rows = fit.background.find(transcription_factors(fit.background.species))
    return table.iloc[sorted(rows[rows >= 0])]
