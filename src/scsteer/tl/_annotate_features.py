from scsteer._docs import shared_parameters
from scsteer.data.fit import FIT_KEY, Fit
from scsteer.data.target import Data, Target
from scsteer.genesets import GeneSetsSpec
from scsteer.workflow.arguments import finite_number
from scsteer.workflow.fitting.annotation import annotated


@shared_parameters
def annotate_features(
    adata: Data,
    *,
    gene_sets: GeneSetsSpec | None = "GO_BP",
    edge_threshold: float | None = None,
    mod: str = "rna",
    copy: bool = False,
) -> Data | None:
    """Redo the features' terms, flags and graph, say with other gene sets. It needs no model.

    Parameters
    ----------
    {adata, gene_sets}
    edge_threshold
        The least |A ∩ B| / √(|A|·|B|) of two features' genes that links them in the graph. By default the study's 0.2
        for a gene-token model, and 0.5 for a cell-level one.
    {mod, copy}

    Returns
    -------
    Updates `uns["scsteer"]`. Later steering uses these gene sets by default; stored results keep theirs.
    """
    if edge_threshold is not None:
        edge_threshold = finite_number("edge_threshold", edge_threshold, least=0.01)
    target = Target.of(adata, mod, copy=copy)
    target.check_writable()
    return target.commit({"uns": {FIT_KEY: annotated(Fit.of(target.adata), gene_sets, edge_threshold)}})
