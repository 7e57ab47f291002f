"""Figures of the features and of stored results."""

import lazy_loader

# The report shares `_view`, and has no need of matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
