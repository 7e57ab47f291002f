"""Figures of the features and of stored results."""
