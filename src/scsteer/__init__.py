"""Steer the features of a single-cell model, from AnnData to differential expression and GO."""

from typing import TYPE_CHECKING

from scsteer._lazy import lazy_exports

if TYPE_CHECKING:
    from scsteer import datasets, get, models, pl, tl
    from scsteer._report import report

__version__ = "0.1.0"
__all__ = ["datasets", "get", "models", "pl", "report", "tl"]
__getattr__, __dir__ = lazy_exports(__name__, modules=["datasets", "get", "models", "pl", "tl"], report="_report")
