"""Stored results as tables."""

from scsteer.get._annotation import feature_graph, feature_terms
from scsteer.get._cells import activations, activity, embedding, groups
from scsteer.get._counts import counts
from scsteer.get._features import features
from scsteer.get._loadings import loadings
from scsteer.get._names import gene_names, gene_sets
from scsteer.get._projected import projected
from scsteer.get._ranked_features import ranked_features
from scsteer.get._stacked import stacked
from scsteer.get._stored import parameters, results
from scsteer.get._summary import summary
from scsteer.get._tables import controls, genes, observed, terms
from scsteer.get._term_effects import term_effects
from scsteer.get._transitions import transitions

__all__ = [
    "activations",
    "activity",
    "controls",
    "counts",
    "embedding",
    "feature_graph",
    "feature_terms",
    "features",
    "gene_names",
    "gene_sets",
    "genes",
    "groups",
    "loadings",
    "observed",
    "parameters",
    "projected",
    "ranked_features",
    "results",
    "stacked",
    "summary",
    "term_effects",
    "terms",
    "transitions",
]
