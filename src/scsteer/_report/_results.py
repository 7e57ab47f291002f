"""The data of each stored result: a head that the page opens with, and whole tables that it unpacks when asked."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from scsteer import get
from scsteer._arguments import Data
from scsteer._constants import SIGNIFICANCE
from scsteer._report._findings import listed, of_ranking, of_screen, of_steering
from scsteer._report._methods import result_methods
from scsteer._report._tables import columns, packed, plain, rounded
from scsteer.pl._view import View

Parts = tuple[dict[str, Any], dict[str, Any]]
_EXACT_VALUES, _OBSERVED, _TRANSITION_CELLS, _RANKED_ROWS = 500_000, 300, 200, 200_000
_LEADING_GENES = 24
_FACTS = (
    *("features", "alphas", "mode", "output", "cells", "n_cells", "n_untested", "n_reached", "controls", "note"),
    *("usable", "usable_alphas", "distance", "term", "behaviour", "symmetry", "pval_control", "n_held_out", "held_out"),
    *("fraction_closer", "gap_closed", "gap_closed_mean_difference"),
)


def used_columns(adata: Data, key: str, verb: str, mod: str) -> list[str]:
    """The `obs` columns that a result was grouped or compared by."""
    params = get.parameters(adata, key, mod=mod)
    compared = params.get("observed", {})
    names = [params["groupby"], params.get("condition_key"), compared.get("groupby"), compared.get("condition_key")]
    names += [get.summary(adata, key, mod=mod).get("groupby")] if verb == "steer_towards" else []
    return [name for name in names if name is not None]


def screen_data(adata: Data, key: str, mod: str) -> Parts:
    params, ranked = get.parameters(adata, key, mod=mod), get.features(adata, key=key, mod=mod)
    genes = params["genes"]
    subject = f"“{params['term']}”" if params["term"] else listed(genes) if len(genes) <= 5 else f"{len(genes)} genes"
    head: dict[str, Any] = {"title": f"Features that move {subject}", "finding": of_screen(ranked, subject)._asdict()}
    head |= {"cells": params.get("cells"), **result_methods(params, {})}
    return head, {"screen": columns(ranked.reset_index(names="feature"), "feature", "effect")}


def ranking_data(adata: Data, key: str, mod: str) -> Parts:
    params, table = get.parameters(adata, key, mod=mod), get.ranked_features(adata, key, mod=mod)
    head: dict[str, Any] = {
        "title": f"Features by {params['condition_key']}",
        "finding": of_ranking(table, params)._asdict(),
    }
    head |= {name: params[name] for name in ("reference", "sample_key", "groupby")} | result_methods(params, {})
    by_contrast = table.assign(n_significant=table["pval_adj"] < SIGNIFICANCE).groupby(
        ["condition", "group"], sort=False
    )
    contrasts = by_contrast.agg({"n_cells": "first", "n_reference": "first", "n_significant": "sum"}).reset_index()
    rows = by_contrast.head(n_kept := max(20, _RANKED_ROWS // len(contrasts)))
    return head, {
        "contrasts": plain(contrasts.to_dict("records")),
        "n_kept": min(n_kept, len(table) // len(contrasts)),
        "rows": columns(rows, "feature", "difference", "auroc", "pval_adj", "explained"),
    }


def steering_data(view: View, has: pd.Series, symbols: pd.Index, labels: list[str]) -> Parts:
    """`has` is the result's row of `get.results`. Transitions are shown by the `labels` columns."""
    facts, sets = view.summary, get.gene_sets(view.adata, view.key, mod=view.mod)
    members = pd.Index(sets.loc[sets["source"] == facts["term"], "target"]) if "term" in facts else None
    head = {
        "title": _title(view),
        "finding": of_steering(view, members)._asdict(),
        "facts": plain({name: facts[name] for name in _FACTS if name in facts}),
        "alpha": view.alpha(),
        "group": view.group(),
        "groups": plain(facts["groups"].reset_index(names="group").to_dict("records")) if "groups" in facts else None,
        **result_methods(view.params, facts),
    }
    tables: dict[str, Any] = {"transitions": _transitions(view, labels)}
    if has["genes"]:
        conditions = _conditions(view.genes)
        tables |= {"conditions": conditions.to_dict("records"), "genes": _genes(view.genes, symbols, len(conditions))}
        term_ids = pd.Index(sets["term_id"].unique())
        tables["sets"] = _sets(sets, symbols)
        if has["terms"]:
            tables["terms"] = _terms(get.terms(view.adata, view.key, mod=view.mod), sets, term_ids, conditions)
        if has["controls"] and "term" in facts:
            tables["controls"] = _controls(view, conditions)
    if has["observed"]:
        tables["observed"] = _observed(view)
    return head, tables


def _title(view: View) -> str:
    facts = view.summary
    if "source" in facts:
        return f"{listed(facts['source'])} → {listed(facts['target'])}"
    named = facts["labels"][0] if len(facts["labels"]) == 1 else f"{len(facts['labels'])} features"
    if view.is_sweep:
        return f"{named} at {len(facts['alphas'])} strengths"
    alphas = set(facts["alphas"])
    if len(alphas) > 1:
        return f"{named} edited"
    alpha = alphas.pop()
    if facts["mode"] == "scale":
        return named + {0: " removed", 2: " doubled"}.get(alpha, f" × {alpha:g}")
    return f"{named} {'added' if facts['mode'] == 'add' else 'set'} (α = {alpha:g})"


def _conditions(genes: pd.DataFrame) -> pd.DataFrame:
    """The tested pairs of `alpha` and `group`. Each is a run of rows that has every gene once."""
    firsts = genes.iloc[:: genes["gene"].nunique()].reset_index(drop=True)
    return pd.DataFrame({name: firsts[name] if name in firsts else [None] * len(firsts) for name in ("alpha", "group")})


def _places(table: pd.DataFrame, conditions: pd.DataFrame) -> np.ndarray:
    """Each row's condition."""
    names = [name for name in ("alpha", "group") if name in table]
    if not names:
        return np.zeros(len(table), int)
    return pd.MultiIndex.from_frame(conditions[names]).get_indexer(pd.MultiIndex.from_frame(table[names]))


def _genes(genes: pd.DataFrame, symbols: pd.Index, n_conditions: int) -> dict[str, Any]:
    """Every condition's values for the same genes in the same order, given as places among the `symbols`."""
    places = symbols.get_indexer(genes["gene"]).reshape(n_conditions, -1)
    order = (places.argsort(1) + places.shape[1] * np.arange(n_conditions)[:, None]).ravel()
    table = genes.filter(["effect", "pval_adj", "pval_control", "significant"]).iloc[order]
    if is_large := len(table) > _EXACT_VALUES:
        effects = table["effect"].to_numpy().reshape(n_conditions, -1)
        # Rounding makes ties, which would reorder the head of each list.
        ranks = effects.argsort(1).argsort(1)
        leads = (ranks < _LEADING_GENES) | (ranks >= effects.shape[1] - _LEADING_GENES)
        effects = np.where(leads, effects, rounded(effects, 3))
        table = table.assign(effect=effects.ravel(), pval_adj=rounded(table["pval_adj"].to_numpy(), 2))
    return {"gene": packed(np.sort(places[0])), "is_rounded": is_large, **columns(table, *table)}


def _sets(sets: pd.DataFrame, symbols: pd.Index) -> dict[str, Any]:
    firsts = sets.drop_duplicates("term_id")
    starts, genes = np.append(firsts.index, len(sets)), symbols.get_indexer(sets["target"])
    names = {"names": firsts["source"].tolist(), "ids": firsts["term_id"].tolist()}
    return names | {"starts": packed(starts.astype(int)), "genes": packed(genes)}


def _terms(terms: pd.DataFrame, sets: pd.DataFrame, term_ids: pd.Index, conditions: pd.DataFrame) -> dict[str, Any]:
    """The enriched rows. `term` and `theme` are places among the sets."""
    terms = terms[terms["pval_adj"] < SIGNIFICANCE]
    by_name = sets.drop_duplicates("source").set_index("source")["term_id"]
    places = {
        "term": term_ids.get_indexer(terms["term_id"]),
        "theme": term_ids.get_indexer(terms["theme"].map(by_name)),
    }
    table = terms.assign(**places, condition=_places(terms, conditions), is_up=terms["direction"] == "up")
    return columns(table, "condition", "is_up", "term", "theme", "overlap", "size", "pval_adj", "pval_control", "genes")


def _controls(view: View, conditions: pd.DataFrame) -> list[dict[str, Any]]:
    """The real and the random edits' effects on the term that the result is about."""
    table = get.controls(view.adata, view.key, term=view.summary["term"], mod=view.mod)
    real = table[table["real"]]
    effects, places = table["effect"].to_numpy().reshape(len(real), -1), _places(real, conditions).tolist()
    found = zip(places, real["pval_control"], effects, strict=True)
    return [{"condition": place, "pval": pval, "effects": packed(row)} for place, pval, row in found]


def _transitions(view: View, labels: list[str]) -> list[dict[str, Any]]:
    """Only where that is quick: from the local model, or from layers."""
    cells = view.adata.mod[view.mod] if hasattr(view.adata, "mod") else view.adata
    if (
        view.is_sweep
        or not view.summary["n_reached"]
        or (view.params["model"] != "local" and view.key not in cells.layers)
    ):
        return []
    found = []
    for name in labels:
        with suppress(ValueError):  # The counts may be gone, or the edited cells unlabelled.
            table = get.transitions(view.adata, name, view.key, max_cells=_TRANSITION_CELLS, mod=view.mod)
            found.append({"name": name, "rows": columns(table[table["before"] + table["after"] > 0], *table)})
    return found


def _observed(view: View) -> dict[str, Any]:
    """Each group's correlation over all genes, the genes that change most, and the box that holds the rest."""
    genes, groups = (get.observed(view.adata, view.key, table=name, mod=view.mod) for name in ("genes", "groups"))
    changes = genes[["predicted", "observed"]].abs().groupby(genes["group"]).rank(ascending=False, method="first")
    drawn = changes.min(axis=1) <= _OBSERVED
    rest = genes[~drawn].groupby("group")[["observed", "predicted"]].agg(["min", "max"])
    groups = groups.join(rest.set_axis(["left", "right", "bottom", "top"], axis=1), on="group")
    return {
        "groups": plain(groups.to_dict("records")),
        "genes": columns(genes[drawn], "group", "gene", "predicted", "observed"),
    }
