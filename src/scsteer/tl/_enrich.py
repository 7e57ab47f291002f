from dataclasses import replace

from scsteer._arguments import Data, one_of, whole_number
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.genesets import GeneSetsSpec
from scsteer.results.result import Result
from scsteer.results.terms import ENRICHMENTS, chosen_terms, concluded, with_terms


@shared_parameters
def enrich(
    adata: Data,
    key: str = "steered",
    *,
    gene_sets: GeneSetsSpec | None = None,
    method: str | None = None,
    n_genes: int | None = None,
    mod: str = "rna",
    copy: bool = False,
) -> Data | None:
    """Redo a result's enrichment, through decoupler. The background is the genes that were tested.

    What a call does not name stays as it was: at first, `"ora"` of 100 genes.

    Parameters
    ----------
    {adata, key}
    gene_sets
        As in :func:`steer_feature`. By default the result's own, or `"GO_BP"` if it has none.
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
    fit = Fit.of(target.adata)
    result = Result.stored(target, key, fit)
    result.check(target, every_cell=False)
    if result.genes is None:
        raise ValueError(f"The result {key!r} has no gene table: run ss.tl.rank_genes(adata, {key!r}).")
    terms, name = result.gene_sets, result.test.gene_sets
    if gene_sets is not None or terms is None:
        terms, name = chosen_terms("GO_BP" if gene_sets is None else gene_sets, fit, result.background)
    if terms is None:
        raise ValueError(
            "No gene set matches the tested genes. Pass sets of their symbols as gene_sets=, not Entrez ids."
        )
    result = replace(result, gene_sets=terms).with_test(
        gene_sets=name,
        enrichment=result.test.enrichment if method is None else one_of("method", method, ENRICHMENTS),
        n_genes=result.test.n_genes if n_genes is None else whole_number("n_genes", n_genes),
    )
    return target.commit({"uns": {key: concluded(with_terms(result)).to_uns()}})
