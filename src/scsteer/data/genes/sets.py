"""Gene sets on an object's genes."""

import numpy as np
from scipy import sparse

from scsteer._messages import warn
from scsteer.data.genes.index import GeneIndex
from scsteer.genesets import GeneSets, GeneSetsSpec, load_gene_sets
from scsteer.stats.enrichment import MIN_OVERLAP

# decoupler's default. A user's own sets are each there for a reason, so they are kept down to two genes.
_MIN_GO_SIZE = 5


def over_genes(sets: GeneSets, genes: GeneIndex) -> GeneSets:
    """All the same terms, with a column for each of `genes`."""
    rows, entries = genes.find(sets.genes, each_alone=True), sets.members.tocoo()
    # A set may name one gene in two ways.
    places = np.where(rows[entries.col] >= 0, entries.row.astype(np.int64) * len(genes) + rows[entries.col], -1)
    places, first = np.unique(places, return_index=True)
    weights, places = entries.data[first[places >= 0]].astype(np.float32), places[places >= 0]
    members = sparse.csr_array((weights, np.divmod(places, len(genes))), (len(sets), len(genes)))
    return GeneSets(sets.ids.astype(object), sets.names.astype(object), genes.symbols, members)


def testable(gene_sets: GeneSetsSpec | None, genes: GeneIndex) -> GeneSets | None:
    """The gene sets that have enough of these genes, or None, with a warning, if there is none."""
    if gene_sets is None:
        return None
    if isinstance(gene_sets, GeneSets) and np.array_equal(gene_sets.genes, genes.symbols):
        return gene_sets
    given = load_gene_sets(gene_sets, genes.species)
    sets, is_bundled = over_genes(given, genes), not len(given) or not np.array_equal(given.ids, given.names)
    if len(kept := np.flatnonzero(sets.sizes >= (_MIN_GO_SIZE if is_bundled else MIN_OVERLAP))):
        return sets.take(kept)
    if is_bundled:
        cause = "The bundled GO is for human and mouse. Pass your own as gene_sets= (a GMT file, a dict or a table)"
    elif np.mean([str(gene).isdecimal() for gene in given.genes]) > 0.5:
        cause = f"They hold numbers such as {given.genes[0]}, and Entrez ids are not matched. Pass sets of symbols"
    else:
        cause = f"They hold {given.genes[:3].tolist()}, and a set needs two of the genes. Pass others"
    warn(
        f"Enrichment is skipped: the gene sets do not match genes such as {genes.symbols[:3].tolist()}. {cause}, or "
        "gene_sets=None."
    )
    return None


def gene_sets_name(gene_sets: GeneSetsSpec | None) -> str | None:
    """The bundled collections' names, or "custom"."""
    names = [gene_sets] if isinstance(gene_sets, str) else gene_sets
    if isinstance(names, list | tuple) and all(name in ("GO", "GO_BP", "GO_MF", "GO_CC") for name in names):
        return ",".join(names)
    return None if gene_sets is None else "custom"
