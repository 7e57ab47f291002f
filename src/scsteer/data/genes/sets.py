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
    rows = genes.find(sets.genes)
    matched = np.flatnonzero(rows >= 0)
    part = sets.members[:, matched]
    entries = (part.data.astype(np.float32), rows[matched][part.indices], part.indptr)
    members = sparse.csr_array(entries, (len(sets), len(genes)))
    members.sort_indices()
    return GeneSets(sets.ids.astype(object), sets.names.astype(object), genes.symbols, members)


def testable(gene_sets: GeneSetsSpec | None, genes: GeneIndex) -> GeneSets | None:
    """The gene sets that have enough of these genes, or None, with a warning, if there is none."""
    if gene_sets is None:
        return None
    if isinstance(gene_sets, GeneSets) and np.array_equal(gene_sets.genes, genes.symbols):
        return gene_sets
    sets = over_genes(load_gene_sets(gene_sets, genes.species), genes)
    is_go = all(term.startswith("GO:") for term in sets.ids)
    kept = np.flatnonzero(sets.sizes >= (_MIN_GO_SIZE if is_go else MIN_OVERLAP))
    if len(kept) and (genes.species or not is_go):
        return sets.take(kept)
    warn(
        f"Enrichment is skipped: the gene sets do not match genes such as {genes.symbols[:3].tolist()}. The bundled GO "
        "is for human and mouse. Pass your own as gene_sets= (a GMT file, a dict or a source/target table), or "
        "gene_sets=None."
    )
    return None


def gene_sets_name(gene_sets: GeneSetsSpec | None) -> str | None:
    """The bundled collections' names, or "custom"."""
    names = [gene_sets] if isinstance(gene_sets, str) else gene_sets
    if isinstance(names, list | tuple) and all(name in ("GO", "GO_BP", "GO_MF", "GO_CC") for name in names):
        return ",".join(names)
    return None if gene_sets is None else "custom"
