from . import datasets, get, models, pl, tl
from ._report import report

__version__: str
__all__ = ["datasets", "get", "models", "pl", "report", "tl"]
