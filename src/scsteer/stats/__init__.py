"""Paired tests, enrichment, the feature graph and sweep verdicts: arrays and tables in and out."""
