"""Stored results as tables."""

from scsteer.get._features import features
from scsteer.get._stacked import stacked
from scsteer.get._summary import summary
from scsteer.get._tables import controls, genes, observed, terms

__all__ = ["controls", "features", "genes", "observed", "stacked", "summary", "terms"]
