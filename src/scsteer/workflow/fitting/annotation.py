"""From each feature's genes to its terms, its flags and the feature graph."""

from typing import Any

import numpy as np
from scipy import sparse

from scsteer.data.fit import Fit
from scsteer.data.terms import pack, terms_over
from scsteer.genesets import GeneSetsSpec
from scsteer.stats.differential import SIGNIFICANCE
from scsteer.stats.enrichment import Terms, as_matrix, over_representation, overlap_genes, unrelated
from scsteer.stats.features import LABEL_GENES, feature_graph, representatives

# A second programme is claimed on firmer evidence than a term.
_PROGRAMME_PVAL, _PROGRAMME_GENES = 1e-3, 4


def annotated(fit: Fit, gene_sets: GeneSetsSpec | None, edge_threshold: float | None = None) -> dict[str, Any]:
    """The fit's entry with its features annotated anew. It needs no model and no counts."""
    terms = None if gene_sets is None else terms_over(gene_sets, fit.genes)
    own, symbols = fit.gene_lists(), fit.background.index.to_numpy(object)
    known = terms or Terms(np.zeros(0, object), np.zeros(0, object), sparse.csr_array((0, len(symbols))))
    enriched = over_representation(own, known).query(f"pval_adj < {SIGNIFICANCE}").rename(columns={"list": "feature"})
    # A term that holds none of a feature's leading genes describes its tail, and is no name for it.
    leading = as_matrix([genes[:LABEL_GENES] for genes in own], len(symbols)) @ known.members.T
    naming = enriched[leading.toarray()[enriched["feature"], enriched["term"]] > 0]
    best = naming.drop_duplicates("feature").set_index("feature").reindex(range(fit.n_features))
    firm = enriched[(enriched["pval_adj"] < _PROGRAMME_PVAL) & (enriched["overlap"] >= _PROGRAMME_GENES)]
    programmes: list[list[str]] = [[] for _ in own]
    for feature, found in firm.groupby("feature")["term"]:
        rows = found.to_numpy()
        programmes[feature] = known.names[rows[unrelated(overlap_genes(known, rows, own[feature]))]].tolist()

    # The study's 0.2 is for gene tokens. A cell-level model's features all share cell-type genes, and would form one
    # lump.
    threshold = edge_threshold or (0.2 if fit.gene_tokens else 0.5)
    edges, components = feature_graph(own, len(symbols), threshold)
    n_terms = np.bincount(enriched["feature"], minlength=fit.n_features)
    annotation = {
        "genes": [",".join(symbols[genes]) for genes in own],
        "term": np.append(known.names, "")[best["term"].fillna(-1).to_numpy(int)],
        "pval_adj": best["pval_adj"].to_numpy(),
        "n_terms": n_terms,
        "component": components,
        "representative": representatives(components, n_terms, best["pval_adj"].to_numpy()),
        "polysemantic": [len(names) > 1 for names in programmes],
        "programmes": ["; ".join(names) for names in programmes],
    }
    return {
        **fit.entry,
        "params": {**fit["params"], "gene_sets": gene_sets_name(gene_sets), "edge_threshold": threshold},
        "gene_sets": pack(terms),
        "features": fit["features"].assign(**annotation),
        "feature_terms": enriched.reset_index(drop=True),
        "graph": edges,
    }


def gene_sets_name(gene_sets: GeneSetsSpec | None) -> str | None:
    """The bundled collections' names, or "custom"."""
    names = [gene_sets] if isinstance(gene_sets, str) else gene_sets
    if isinstance(names, list | tuple) and all(name in ("GO", "GO_BP", "GO_MF", "GO_CC") for name in names):
        return ",".join(names)
    return None if gene_sets is None else "custom"
