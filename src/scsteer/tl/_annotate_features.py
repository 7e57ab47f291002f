from scsteer._docs import shared_parameters
from scsteer.data.fit import FIT_KEY, Fit
from scsteer.data.target import Data, Target
from scsteer.genesets import GeneSetsSpec
from scsteer.workflow.annotation import annotated


@shared_parameters
def annotate_features(
    adata: Data, *, gene_sets: GeneSetsSpec | None = "GO_BP", mod: str = "rna", copy: bool = False
) -> Data | None:
    """Redo the features' terms, flags and graph, say with other gene sets. It needs no model.

    Parameters
    ----------
    {adata, gene_sets, mod, copy}

    Returns
    -------
    Updates `uns["scsteer"]`. Later steering uses these gene sets by default; stored results keep theirs.
    """
    target = Target.of(adata, mod, copy=copy)
    target.check_writable()
    return target.commit({"uns": {FIT_KEY: annotated(Fit.of(target.adata), gene_sets)}})
