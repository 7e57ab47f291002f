"""Gene sets matched to a table's genes, and their stored form."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer._messages import warn
from scsteer.data.genes import Genes
from scsteer.genesets import GeneSets, GeneSetsSpec, load_gene_sets
from scsteer.stats.enrichment import MIN_OVERLAP, Terms

# decoupler's default. A user's own sets are each there for a reason, so they are kept down to two genes.
_MIN_GO_SIZE = 5


def gene_frame(genes: Genes, columns: np.ndarray) -> pd.DataFrame:
    """Some columns' names in the form that is stored: the symbol as index, and `gene_ids`."""
    return pd.DataFrame({"gene_ids": genes.ids[columns].astype(object)}, index=genes.symbols[columns].astype(object))


def stored_genes(frame: pd.DataFrame, species: str | None) -> Genes:
    return Genes(frame.index.to_numpy(object), frame["gene_ids"].to_numpy(object), species)


def terms_over(gene_sets: GeneSetsSpec | GeneSets, background: Genes) -> Terms | None:
    """The gene sets that have enough of the `background` genes, or None, with a warning, if there is none."""
    sets = gene_sets if isinstance(gene_sets, GeneSets) else load_gene_sets(gene_sets, background.species)
    columns = background.match(sets.genes.tolist())
    matched = np.flatnonzero(columns >= 0)
    part = sets.members[:, matched]
    shape = (part.shape[0], len(background.symbols))
    weights = sparse.csr_array((part.data.astype(np.float32), columns[matched][part.indices], part.indptr), shape)
    weights.sort_indices()
    terms = Terms(sets.ids.astype(object), sets.names.astype(object), weights)
    is_go = all(term.startswith("GO:") for term in terms.ids)
    kept = np.flatnonzero(terms.sizes >= (_MIN_GO_SIZE if is_go else MIN_OVERLAP))
    if len(kept) and (background.species or not is_go):
        return terms.take(kept)
    warn(
        f"Enrichment is skipped: the gene sets do not match genes such as {background.symbols[:3].tolist()}. "
        "The bundled "
        "GO is for human and mouse. Pass your own as gene_sets= (a GMT file, a dict or a source/target table), or "
        "gene_sets=None."
    )
    return None


def as_gene_sets(terms: Terms, background: pd.DataFrame) -> GeneSets:
    return GeneSets(terms.ids, terms.names, background.index.to_numpy(object), terms.weights)


def pack(terms: Terms | None) -> dict[str, Any] | None:
    if terms is None:
        return None
    weights = terms.weights
    packed = {"ids": terms.ids, "names": terms.names, "n_genes": weights.shape[1]}
    packed |= {"genes": weights.indices.astype(np.int32), "starts": weights.indptr.astype(np.int64)}
    return packed if (weights.data == 1).all() else packed | {"weights": weights.data}


def unpack(packed: Mapping[str, Any] | None) -> Terms | None:
    if packed is None:
        return None
    values = packed.get("weights", np.ones(len(packed["genes"]), np.float32))
    weights = sparse.csr_array(
        (values, packed["genes"], packed["starts"]), (len(packed["ids"]), int(packed["n_genes"]))
    )
    return Terms(np.asarray(packed["ids"], object), np.asarray(packed["names"], object), weights)
