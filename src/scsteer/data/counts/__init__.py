"""Counts: which of an AnnData's matrices holds them, and reading them a few cells at a time."""

from scsteer.data.counts.counts import Counts
from scsteer.data.counts.find import find_counts, own_totals

__all__ = ["Counts", "find_counts", "own_totals"]
