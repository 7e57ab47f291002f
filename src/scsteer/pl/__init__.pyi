from ._activity import activity
from ._controls import controls
from ._dose_response import dose_response
from ._embedding import embedding
from ._feature import feature
from ._feature_graph import feature_graph
from ._loadings import loadings
from ._observed import observed
from ._ranked_features import ranked_features
from ._terms import terms
from ._towards import towards
from ._transitions import transitions
from ._volcano import volcano

__all__ = [
    "activity",
    "controls",
    "dose_response",
    "embedding",
    "feature",
    "feature_graph",
    "loadings",
    "observed",
    "ranked_features",
    "terms",
    "towards",
    "transitions",
    "volcano",
]
