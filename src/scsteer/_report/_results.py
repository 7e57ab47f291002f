"""The data of each stored result: the heads of its tables, since the whole of them would not fit a page."""

from typing import Any

import numpy as np
import pandas as pd

from scsteer import get
from scsteer._arguments import Data
from scsteer._report._methods import result_methods
from scsteer._report._tables import columns, numbers
from scsteer.pl._view import View, rows_of, strongest

_GENES, _TERMS, _CURVES, _SCREENED, _OBSERVED = 12, 10, 5, 20, 300
_SCORES = ("fraction_closer", "gap_closed", "gap_closed_mean_difference", "distance", "symmetry", "pval_control")
_FACTS = (
    "features",
    "alphas",
    "n_cells",
    "n_untested",
    "n_reached",
    "controls",
    "usable",
    "term",
    "behaviour",
    "usable_alphas",
)


def result_data(adata: Data, key: str, has: pd.Series, mod: str) -> dict[str, Any]:
    """`has` is the result's row of `get.results`."""
    if has["verb"] == "screen_features":
        return _screen(adata, key, mod)
    view = View.of(adata, key, mod)
    facts, compared = view.summary, view.params.get("observed", {})
    by = [view.params["groupby"], facts.get("groupby"), compared.get("groupby"), compared.get("condition_key")]
    data = {
        "key": key,
        "verb": has["verb"],
        "title": view.edit + (f" over {len(facts['alphas'])} alphas" if view.is_sweep else ""),
        "by": [name for name in by if name is not None],
        "facts": {name: facts[name] for name in (*_FACTS, "output", "n_held_out") if name in facts}
        | {name: numbers([facts[name]])[0] for name in _SCORES if name in facts},
        "alpha": view.alpha(),
        "group": view.group(),
        "has_terms": bool(has["terms"]),
        **result_methods(view.params, facts),
    }
    if "groups" in facts:
        groups = facts["groups"].reset_index(names="group").fillna({"behaviour": "not reached"})
        data["groups"] = columns(groups, *groups)
    if has["genes"]:
        data |= _tables(view)
    if has["genes"] and has["controls"]:
        data["controls"] = _controls(view, data["group"])
    if has["observed"]:
        data["observed"] = _observed(view)
    return data


def _screen(adata: Data, key: str, mod: str) -> dict[str, Any]:
    params, ranked = get.parameters(adata, key, mod=mod), get.features(adata, key=key, mod=mod)
    ranked = ranked.reset_index(names="feature")
    ends = pd.concat([ranked[ranked["effect"] > 0].head(_SCREENED), ranked[ranked["effect"] < 0][::-1].head(_SCREENED)])
    return {
        "key": key,
        "verb": params["verb"],
        "title": f"Features that move {params['term'] or _some(params['genes'])}",
        "by": [],
        "screen": columns(ends, "feature", "term", "effect"),
        **result_methods(params, {}),
    }


def _some(genes: list[str]) -> str:
    return ", ".join(genes) if len(genes) <= 5 else f"{len(genes)} genes"


def _tables(view: View) -> dict[str, Any]:
    """For each alpha and group the counts and the leading genes and terms; for a sweep, those genes' curves."""
    genes, labels = view.genes, [name for name in ("alpha", "group") if name in view.genes]
    # Each condition is a run of rows that has every gene once.
    size = len(genes) // (len(genes[labels].drop_duplicates()) if labels else 1)
    parts = [genes.iloc[start : start + size] for start in range(0, len(genes), size)]
    conditions, curves = [], []
    leaders: list[pd.DataFrame] = []
    for part in parts:
        signs = np.sign(part["effect"].to_numpy()) * part["significant"].to_numpy()
        counts = {"n_up": (signs > 0).sum(), "n_down": (signs < 0).sum()}
        conditions.append({name: part[name].iloc[0] for name in labels} | counts)
        leaders += strongest(part, _GENES)
        if view.is_sweep and conditions[-1]["alpha"] == view.alpha():
            names = pd.concat([side.head(_CURVES) for side in leaders[-2:]])["gene"]
            curves.append(names.to_frame().assign(**{name: part[name].iloc[0] for name in labels[1:]}))
    data = {
        "conditions": _labelled(pd.DataFrame(conditions), "n_up", "n_down"),
        "genes": _labelled(pd.concat(leaders), "gene", "effect", "pval_adj", "pval_control"),
    }
    if curves:
        wanted = pd.concat(curves)
        data["curves"] = _labelled(genes[genes["gene"].isin(wanted["gene"])].merge(wanted), "gene", "effect")
    if view.terms is not None:
        best = view.terms.groupby([*labels, "direction"], sort=False).head(_TERMS)
        data["terms"] = _labelled(best, "direction", "term", "overlap", "size", "pval_adj", "pval_control", "genes")
    return data


def _labelled(table: pd.DataFrame, *names: str) -> dict[str, list]:
    """Alphas are matched and not only shown, so they are not rounded."""
    return {name: table[name].tolist() for name in ("alpha", "group") if name in table} | columns(table, *names)


def _controls(view: View, group: str | None) -> list[dict[str, Any]]:
    """The null of the term that was expected, and of the leading term (or else gene) in each direction."""
    subjects = {} if (expected := view.expected_term()) is None else {expected: {"term": expected}}
    if view.terms is not None and len(terms := rows_of(view.terms, alpha=view.alpha(), group=group)):
        leading = terms.drop_duplicates("direction")
        subjects = subjects | {row.term: {"term": row.term_id} for row in leading.itertuples() if row.term != expected}
    else:
        leading = pd.concat(strongest(rows_of(view.genes, alpha=view.alpha(), group=group), 1))
        subjects |= {gene: {"gene": gene} for gene in leading["gene"]}
    found = []
    for name, query in subjects.items():
        table = get.controls(view.adata, view.key, mod=view.mod, **query)
        effects = table["effect"].to_numpy().reshape(table["real"].sum(), -1)
        nulls = _labelled(table[table["real"]].rename(columns={"pval_control": "pval"}), "effect", "pval")
        nulls["random"] = [numbers(row[1:].tolist()) for row in effects]
        found.append({"name": name, "expected": name == expected, "nulls": nulls})
    return found


def _observed(view: View) -> dict[str, Any]:
    """Each group's correlation over all genes, the genes that change most, and the box that holds the rest."""
    genes, groups = (get.observed(view.adata, view.key, table=name, mod=view.mod) for name in ("genes", "groups"))
    changes = genes[["predicted", "observed"]].abs().groupby(genes["group"]).rank(ascending=False, method="first")
    drawn = changes.min(axis=1) <= _OBSERVED
    rest = genes[~drawn].groupby("group")[["observed", "predicted"]].agg(["min", "max"])
    groups = groups.join(rest.set_axis(["left", "right", "bottom", "top"], axis=1), on="group")
    return {
        "groups": columns(groups, *groups),
        "genes": columns(genes[drawn], "group", "gene", "predicted", "observed"),
    }
