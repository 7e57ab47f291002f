"""Figures of the features and of stored results."""

from typing import TYPE_CHECKING

from scsteer._lazy import lazy_exports

if TYPE_CHECKING:
    from scsteer.pl._controls import controls
    from scsteer.pl._dose_response import dose_response
    from scsteer.pl._embedding import embedding
    from scsteer.pl._feature import feature
    from scsteer.pl._feature_graph import feature_graph
    from scsteer.pl._observed import observed
    from scsteer.pl._terms import terms
    from scsteer.pl._towards import towards
    from scsteer.pl._volcano import volcano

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
# The report shares `_view`, and has no need of matplotlib.
__getattr__, __dir__ = lazy_exports(__name__, (), **{name: f"_{name}" for name in __all__})
