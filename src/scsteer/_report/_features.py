"""The data of the feature table and the cards."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from scsteer import get
from scsteer._arguments import Data
from scsteer._report._tables import columns

_SHOWN = ("n_cells", "genes", "term", "pval_adj", "n_terms", "component", "representative", "polysemantic")
_TERMS, _GROUPS, _CELLS = 8, 12, 2000


def feature_data(adata: Data, groupby: Sequence[str] | None, used: Sequence[str], mod: str) -> dict[str, Any]:
    """`used` are the columns that the results name, which stand in for `groupby`."""
    table = get.features(adata, mod=mod).reset_index(names="feature")
    terms = get.feature_terms(adata, distinct=True, mod=mod).groupby("feature").head(_TERMS)
    activity = {name: _activity(adata, name, mod) for name in groupby or []}
    for name in dict.fromkeys(used if groupby is None else []):
        # The column may have been dropped since the result was made.
        with suppress(ValueError):
            activity[name] = _activity(adata, name, mod)
    return {
        "table": columns(
            table, "feature", "label", "stable", "stability", "carry_over", *_SHOWN, "programmes", "follows", "proteins"
        ),
        "terms": columns(terms, "feature", "term", "overlap", "size", "pval_adj"),
        "enriched": _enriched(adata, mod),
        "activity": list(activity.items()),
        "embedding": _embedding(adata, mod),
    }


def _enriched(adata: Data, mod: str) -> dict[str, list]:
    """For the search, every enriched term of every feature, the best p-value first. A `term` is a place in `names`."""
    table = get.feature_terms(adata, mod=mod).sort_values("pval_adj", kind="stable")
    codes, names = pd.factorize(table["term"])
    return {"names": names.tolist(), "term": codes.tolist(), "feature": table["feature"].tolist()}


def _activity(adata: Data, groupby: str, mod: str) -> dict[str, list]:
    table = get.activity(adata, groupby, mod=mod).sort_values("activation", ascending=False, kind="stable")
    return columns(
        table[table["share"] > 0].groupby("feature").head(_GROUPS), "feature", "group", "activation", "share"
    )


def _embedding(adata: Data, mod: str) -> dict[str, Any] | None:
    """A sample of the cells' places, and each feature's activations among them as a percentage of its largest."""
    places = get.embedding(adata, mod=mod)
    rows = np.sort(
        np.random.default_rng(0).permutation(np.flatnonzero(np.isfinite(places.to_numpy(float)).all(1)))[:_CELLS]
    )
    if places.empty or not len(rows):
        return None
    values = np.abs(get.activations(adata, rows=rows, mod=mod).to_numpy().T)
    feature, cell = values.nonzero()
    level = np.ceil(100 * values[feature, cell] / values.max(1)[feature]).astype(int)
    return {
        "name": places.columns[0][:-1],
        "places": columns(pd.DataFrame(places.to_numpy()[rows], columns=["x", "y"]), "x", "y"),
        "active": {"feature": feature.tolist(), "cell": cell.tolist(), "level": level.tolist()},
    }
