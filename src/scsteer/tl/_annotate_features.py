from scsteer._arguments import Data, finite_number
from scsteer._constants import FIT_KEY
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.annotation import annotated
from scsteer.features.fit import Fit
from scsteer.genesets import GeneSetsSpec


@shared_parameters
def annotate_features(
    adata: Data,
    *,
    gene_sets: GeneSetsSpec | None = "auto",
    edge_threshold: float | None = None,
    mod: str = "rna",
    copy: bool = False,
) -> Data | None:
    """Redo the features' terms, flags and graph, say with other gene sets. It needs no model.

    Parameters
    ----------
    {adata, gene_sets}
        `"auto"` keeps the present ones, or takes `"GO_BP"` where there are none.
    edge_threshold
        The least |A ∩ B| / √(|A|·|B|) of two features' genes that links them in the graph. By default it stays: at
        first the study's 0.2 for a gene-token model, and 0.5 for a cell-level one.
    {mod, copy}

    Returns
    -------
    Updates `uns["scsteer"]`. Later steering uses these gene sets by default; stored results keep theirs.
    """
    if edge_threshold is not None:
        edge_threshold = finite_number("edge_threshold", edge_threshold, least=0.01)
    target = Target.of(adata, mod, copy=copy)
    target.check_writable()
    fit = Fit.of(target.adata)
    if isinstance(gene_sets, str) and gene_sets == "auto":
        gene_sets = fit.gene_sets or "GO_BP"
    redone = annotated(fit, gene_sets, edge_threshold or fit.params["edge_threshold"])
    return target.commit({"uns": {FIT_KEY: redone.to_uns()}})
