"""The data of the cells, the features' map, and their table and cards."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from scsteer import get
from scsteer._arguments import Data
from scsteer._report._tables import columns, packed
from scsteer.pl._view import marking_features

_SHOWN = ("label", "stable", "stability", "carry_over", "n_cells", "genes", "term", "pval_adj", "programmes")
_MOST_COLUMNS, _MOST_GROUPS, _MAPPED, _CELLS = 4, 60, 80, 2000
_RAISED, _LOWERED = 10, 5
_TELLING = ("type|annot|ident|class", "condition|stim|treat|disease|state|genotype|target", "cluster|leiden|louvain")


def shown_columns(adata: Data, groupby: Sequence[str] | None, used: Sequence[str], mod: str) -> list[str]:
    """Unless they are named: the columns that the results `used`, then those that sound like types and conditions."""
    if groupby is not None:
        return list(groupby)
    groups = get.groups(adata, mod=mod)
    found = groups[groups["scored"]].groupby("column", sort=False)["numeric"].agg(["size", "first"])
    found = found[found["size"].between(2, _MOST_GROUPS)]

    def rank(name: str) -> int:
        return next((place for place, words in enumerate(_TELLING) if re.search(words, name.lower())), len(_TELLING))

    telling = [name for name in found.index if name in used or rank(name) < len(_TELLING)]
    names = sorted(telling or found.index[~found["first"].astype(bool)], key=lambda name: name not in used)
    return sorted(names[:_MOST_COLUMNS], key=rank)


def feature_data(adata: Data, groupby: Sequence[str], mod: str) -> dict[str, Any]:
    table = get.features(adata, mod=mod)
    activities = {name: get.activity(adata, name, mod=mod) for name in groupby}
    mapped = marking_features(next(iter(activities.values())), table) if activities else []
    kept = table.index[table.index.isin(mapped)][:_MAPPED]
    return {
        "table": columns(table, *_SHOWN, "polysemantic", "follows", "proteins"),
        "groupings": [_grouping(name, activity) for name, activity in activities.items()],
        "mapped": [feature for feature in mapped if feature in kept],
        "n_mappable": len(mapped),
        "terms": _terms(adata, mod),
        "loadings": _loadings(adata, mod),
        "embedding": _embedding(adata, mod),
    }


def _grouping(name: str, activity: pd.DataFrame) -> dict[str, Any]:
    """Its values go by feature, and within that by group."""
    groups = activity[activity["feature"] == 0]
    names = {"name": name, "groups": groups["group"].tolist(), "sizes": groups["n_cells"].tolist()}
    return names | columns(activity, "activation", "share")


def _terms(adata: Data, mod: str) -> dict[str, Any]:
    """Every enriched term of every feature. A `term` is a place in `names` and `ids`."""
    table, distinct = (get.feature_terms(adata, distinct=flag, mod=mod) for flag in (False, True))
    pairs = ["feature", "term_id"]
    is_distinct = pd.MultiIndex.from_frame(table[pairs]).isin(pd.MultiIndex.from_frame(distinct[pairs]))
    codes, ids = pd.factorize(table["term_id"])
    rows = columns(
        table.assign(term=codes, distinct=is_distinct), "feature", "term", "overlap", "size", "pval_adj", "distinct"
    )
    return {"names": table.drop_duplicates("term_id")["term"].tolist(), "ids": ids.tolist(), "rows": rows}


def _loadings(adata: Data, mod: str) -> dict[str, Any] | None:
    """The genes that each feature raises and lowers most, as places in `get.gene_names`."""
    with suppress(ValueError):  # Features of format 1 have none.
        values = get.loadings(adata, mod=mod).to_numpy().T
        n = min(_RAISED + _LOWERED, values.shape[1])
        ranks = [*range(n - _LOWERED), *range(values.shape[1] - _LOWERED, values.shape[1])]
        genes = np.array([np.argpartition(-row, ranks)[ranks] for row in values])
        return {"n": n, "gene": packed(genes.ravel()), "loading": packed(np.take_along_axis(values, genes, 1).ravel())}
    return None


def _embedding(adata: Data, mod: str) -> dict[str, Any] | None:
    """A sample of the cells' places, and each feature's activations among them as a percentage of its largest."""
    places = get.embedding(adata, mod=mod)
    placed = np.flatnonzero(np.isfinite(places.to_numpy(float)).all(1))
    rows = np.sort(np.random.default_rng(0).permutation(placed)[:_CELLS])
    if places.empty or not len(rows):
        return None
    values = np.abs(get.activations(adata, rows=rows, mod=mod).to_numpy().T)
    feature, cell = values.nonzero()
    level = np.ceil(100 * values[feature, cell] / values.max(1)[feature]).astype(int)
    return {
        "name": places.columns[0][:-1],
        "places": columns(pd.DataFrame(places.to_numpy()[rows], columns=["x", "y"]), "x", "y"),
        "active": columns(pd.DataFrame({"feature": feature, "cell": cell, "level": level}), "feature", "cell", "level"),
    }
