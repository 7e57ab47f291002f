"""Fits in an earlier format, as this one has them. All that knows of old versions is here."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from scsteer.stats.features import identity


def from_format_1(entry: Mapping[str, Any]) -> dict[str, Any]:
    """A stored fit or a saved folder's. Its features have no stability and no loadings, which were not measured."""
    model = dict(entry["model"])
    if "weights" in model:
        gain = np.full_like(model["weights"]["centre"], 1e3)
        model["weights"] = {**model["weights"], "gain": gain}
    added: dict[str, Any] = {"format": 2, "model": model, "identity": None, "loadings": None}
    if "feature_genes" in entry:
        symbols = entry["background"].index.to_numpy(object)
        added["identity"] = identity([symbols[row[row >= 0]] for row in entry["feature_genes"]["own"]])
    return {**entry, **added}
