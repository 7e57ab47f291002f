"""The report: one HTML file that needs no network and no server."""

from scsteer._report._page import report

__all__ = ["report"]
