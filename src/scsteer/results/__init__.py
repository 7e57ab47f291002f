"""A result: running the edits, their sums, the tables and controls that follow, and the layers."""
