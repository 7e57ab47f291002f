"""From each feature's genes to its terms, its flags and the feature graph."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from scsteer._constants import SIGNIFICANCE
from scsteer.data.genes.sets import gene_sets_name, testable
from scsteer.features.fit import Fit
from scsteer.genesets import GeneSets, GeneSetsSpec
from scsteer.stats.enrichment import as_matrix, over_representation, overlap_genes, unrelated
from scsteer.stats.features import feature_graph, representatives

_LEADING_GENES = 5
# A second programme is claimed on firmer evidence than a term.
_PROGRAMME_PVAL, _PROGRAMME_GENES = 1e-3, 4


def annotated(fit: Fit, gene_sets: GeneSetsSpec | None, edge_threshold: float) -> Fit:
    """The fit with its features annotated anew. It needs no model and no counts."""
    terms, own, symbols = testable(gene_sets, fit.background), fit.own_genes, fit.background.symbols
    known = terms or GeneSets(symbols[:0], symbols[:0], symbols, sparse.csr_array((0, len(symbols))))
    enriched = over_representation(own, known).query(f"pval_adj < {SIGNIFICANCE}").rename(columns={"list": "feature"})
    # A term that holds neither a feature's first gene nor two of its leading ones describes its tail, and is no name.
    leading = as_matrix([np.r_[genes[:1], genes[:_LEADING_GENES]] for genes in own], len(symbols)) @ known.unweighted.T
    naming = enriched[leading.toarray()[enriched["feature"], enriched["term"]] >= 2]
    best = naming.drop_duplicates("feature").set_index("feature").reindex(range(fit.n_features))
    firm = enriched[(enriched["pval_adj"] < _PROGRAMME_PVAL) & (enriched["overlap"] >= _PROGRAMME_GENES)]
    programmes: list[list[str]] = [[] for _ in own]
    for feature, found in firm.groupby("feature")["term"]:
        rows = found.to_numpy()
        programmes[feature] = known.names[rows[unrelated(overlap_genes(known, rows, own[feature]))]].tolist()

    edges, components = feature_graph(own, len(symbols), edge_threshold)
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
    name = (
        fit.params["gene_sets"] if gene_sets is not None and gene_sets is fit.gene_sets else gene_sets_name(gene_sets)
    )
    return replace(
        fit,
        params={**fit.params, "gene_sets": name, "edge_threshold": edge_threshold},
        gene_sets=terms,
        features=fit.features.assign(**annotation),
        feature_terms=enriched.reset_index(drop=True),
        graph=edges,
    )
