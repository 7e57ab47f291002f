from scsteer._docs import shared_parameters
from scsteer.data.fit import Fit
from scsteer.data.results import Result
from scsteer.data.target import Data, Target
from scsteer.data.terms import pack
from scsteer.genesets import GeneSetsSpec
from scsteer.workflow.arguments import one_of, whole_number
from scsteer.workflow.results.conclusions import conclude
from scsteer.workflow.results.term_table import ENRICHMENTS, chosen_terms


@shared_parameters
def enrich(
    adata: Data,
    key: str = "steered",
    *,
    gene_sets: GeneSetsSpec = "GO_BP",
    method: str = "ora",
    n_genes: int = 100,
    mod: str = "rna",
    copy: bool = False,
) -> Data | None:
    """Redo a result's enrichment, through decoupler. The background is the genes that were tested.

    Parameters
    ----------
    {adata, key, gene_sets}
    method
        `"ora"` tests the top significant genes of each direction. `"ulm"`, `"mlm"`, `"gsea"`, `"viper"`, `"waggr"` and
        `"zscore"` are decoupler's methods on the signed effects; they use a table's weights, and report `score` and
        `pval_adj` but no `pval`.
    n_genes
        How many genes of each direction, by effect, `"ora"` takes.
    {mod, copy}

    Returns
    -------
    Replaces the table that :func:`scsteer.get.terms` reads.
    """
    target = Target.of(adata, mod, copy=copy)
    target.check_writable()
    result = Result.read(target, key)
    result.set_params(enrichment=one_of("method", method, ENRICHMENTS), n_genes=whole_number("n_genes", n_genes))
    result.check_gene_table()
    terms, name = chosen_terms(gene_sets, Fit.of(target.adata), result["background"])
    if terms is None:
        raise ValueError("No gene set matches the tested genes. Pass your own as gene_sets=.")
    result["gene_sets"] = pack(terms)
    result.set_params(gene_sets=name)
    conclude(result)
    return target.commit({"uns": {key: result.entry}})
