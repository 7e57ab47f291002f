from ._controls import controls
from ._dose_response import dose_response
from ._embedding import embedding
from ._feature import feature
from ._feature_graph import feature_graph
from ._observed import observed
from ._terms import terms
from ._towards import towards
from ._volcano import volcano

__all__ = [
    "controls",
    "dose_response",
    "embedding",
    "feature",
    "feature_graph",
    "observed",
    "terms",
    "towards",
    "volcano",
]
