"""Edits, the engine that runs them, the gradient screen and the optimiser."""
