"""Counts: which of an AnnData's matrices holds them, and reading them a few cells at a time."""

from scsteer.data.counts.find import Counts, find_counts

__all__ = ["Counts", "find_counts"]
