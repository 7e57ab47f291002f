"""Each result as one plain sentence, which claims no more than its tests and controls allow."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scsteer._constants import SIGNIFICANCE
from scsteer.pl._view import View

_OF_EXPRESSION = "log1p of counts"


class Finding(NamedTuple):
    sentence: str
    status: str
    """`"supported"`, `"doubtful"` or `"none"`."""
    verdict: str
    """The status in two or three words."""


def of_steering(view: View, members: pd.Index | None) -> Finding:
    """`members` are the genes of the term that the result is about, if it has one."""
    facts = view.summary
    if "source" in facts:
        return _of_towards(facts)
    if not facts["n_reached"]:
        return Finding(f"{_deed(facts)} changes no cell.", "none", "no change")
    if view.is_sweep:
        return _of_sweep(view)
    lead = f"{_deed(facts)} in {facts['n_reached']:,} cells"
    caveat = "" if facts["usable"] else " The edited cells are unlike any real ones."
    if facts["method"] is None:
        return Finding(f"{lead} was run, but no genes were tested.{caveat}", "none", "not tested")
    genes = _pooled(view)
    if members is None:
        rose, fell = (genes["effect"][sign * genes["effect"] > 0].abs().nlargest(3).index for sign in (1, -1))
        moves = [f"{verb} {listed(names)} most" for verb, names in (("raised", rose), ("lowered", fell)) if len(names)]
        controls = "it was not compared with random edits"
        if facts["controls"] != "uncontrolled":
            controls = "no programme was named beforehand, so read the controls gene by gene"
        return Finding(
            f"{lead} {', and '.join(moves) or 'moved no gene'}; {controls}.{caveat}", "doubtful", "exploratory"
        )
    controls, status, verdict = _against_controls(facts["pval_control"])
    sentence = f"{lead} {_change(genes.loc[members], facts)}; {controls}.{caveat}"
    return Finding(sentence, status, verdict) if facts["usable"] else Finding(sentence, "doubtful", "beyond real cells")


def of_ranking(table: pd.DataFrame, params: dict[str, Any]) -> Finding:
    reference, contrasts = params["reference"], table.drop_duplicates(["condition", "group"])
    found = table[table["pval_adj"] < SIGNIFICANCE]
    units = "cells" if params["sample_key"] is None else f"the samples of “{params['sample_key']}”"
    if table["pval_adj"].isna().all():
        return Finding(
            f"No feature could be tested against {reference} over {units}: they are too few.", "none", "not tested"
        )
    if found.empty:
        return Finding(
            f"No feature differs from {reference} more than chance allows, over {units}.", "none", "no difference"
        )
    leaders = found.drop_duplicates(["condition", "group"])
    own = leaders[leaders["feature"] == leaders["feature"].value_counts().idxmax()]
    first = own.loc[own["n_cells"].idxmax()]
    place = first["condition"] + ("" if params["groupby"] is None else f" {first['group']}")
    sentence = (
        f"{first['label']} is {'higher' if first['auroc'] > 0.5 else 'lower'} in {place} cells than in {reference} "
        f"(adjusted p {_equals(first['pval_adj'])}, over {units})"
    )
    if np.isfinite(first["explained"]):
        sentence += f", and steering it back removes {first['explained']:z.0%} of their difference"
    if len(contrasts) > 1:
        sentence += f"; it ranks first in {len(own)} of the {len(contrasts)} comparisons"
    if params["sample_key"] is None:
        return Finding(f"{sentence}.", "doubtful", "no replicates")
    return Finding(f"{sentence}.", "supported", "across samples")


def of_screen(ranked: pd.DataFrame, subject: str) -> Finding:
    """`ranked` has the features by falling slope."""
    if not ranked["effect"].iloc[0] > 0:
        return Finding(f"Turning up no feature raises {subject}.", "none", "no change")
    sentence = f"Of {len(ranked):,} features, turning up {ranked['label'].iloc[0]} raises {subject} most"
    return Finding(f"{sentence}; a screen has no controls.", "doubtful", "exploratory")


def listed(names: Any) -> str:
    *first, last = map(str, names)
    return f"{', '.join(first)} and {last}" if first else last


def _deed(facts: dict[str, Any]) -> str:
    labels, alphas = facts["labels"], set(facts["alphas"])
    named = listed(labels) if len(labels) <= 3 else f"{len(labels)} features"
    if len(alphas) > 1 or "behaviour" in facts:
        return f"Editing {named}"
    (alpha,) = alphas
    if facts["mode"] == "add":
        return f"Adding {alpha:g} × the usual level of {named}"
    if alpha == 0:
        return f"Removing {named}"
    if facts["mode"] == "set":
        return f"Setting {named} to {alpha:g} × the usual level"
    return f"Doubling {named}" if alpha == 2 else f"Multiplying {named} by {alpha:g}"


def _pooled(view: View) -> pd.DataFrame:
    """Each gene's mean `effect` and `baseline` over all the cells reached."""
    genes = view.genes
    weights = genes["group"].map(view.summary["groups"]["n_reached"]) if "group" in genes else pd.Series(1, genes.index)
    sums = genes[["effect", "baseline"]].mul(weights, axis=0).assign(weight=weights).groupby(genes["gene"]).sum()
    return sums.div(sums["weight"], axis=0)


def _change(genes: pd.DataFrame, facts: dict[str, Any]) -> str:
    """The controls test the mean effect. A percentage is easier to read, and is given where it points the same way."""
    mean, baseline = genes["effect"].mean(), genes["baseline"]
    change = f"{'raised' if mean > 0 else 'lowered'} the {len(genes):,} genes of “{facts['term']}” by "
    if facts["output"].startswith(_OF_EXPRESSION):
        before, after = (np.expm1(logs.clip(0, 50)).sum() for logs in (baseline, baseline + genes["effect"]))
        if before > 0 and (after - before) * mean > 0:
            return f"{change}{abs(after / before - 1):,.0%} in all"
    return f"{change}{abs(mean):.2g} on average"


def _against_controls(pval: float) -> tuple[str, str, str]:
    if np.isnan(pval):
        return "it was not compared with random edits", "doubtful", "uncontrolled"
    if pval <= SIGNIFICANCE:
        return f"random edits of that size did less (p {_equals(pval)})", "supported", "beats controls"
    return f"that is not clearly more than random edits of that size did (p {_equals(pval)})", "doubtful", "unspecific"


def _of_sweep(view: View) -> Finding:
    facts = view.summary
    named, term, behaviour = listed(facts["labels"]), f"“{facts['term']}”", facts["behaviour"]
    cells = f"{facts['n_reached']:,} cells"
    if behaviour == "untested":
        return Finding(f"{named} reached too few cells or samples to say what it does to {term}.", "none", "untested")
    if behaviour == "inert":
        return Finding(f"No strength of {named} moved any gene significantly in {cells}.", "none", "inert")
    if behaviour == "mixed":
        return Finding(f"{named} moved genes in {cells}, but {term} did not follow its strength.", "none", "mixed")
    moves = {
        "activator": f"Turning {named} up raised {term} in {cells}, and turning it down lowered it",
        "repressor": f"Turning {named} up lowered {term} in {cells}, and turning it down raised it",
        "unspecific": f"{term} followed the strength of {named} in {cells}",
    }
    controls, status, verdict = _against_controls(facts["pval_control"])
    return Finding(f"{moves[behaviour]}; {controls}.", status, verdict)


def _of_towards(facts: dict[str, Any]) -> Finding:
    if not facts["features"]:
        return Finding(facts["note"], "none", "no difference")
    source, target, n = listed(facts["source"]), listed(facts["target"]), len(facts["features"])
    low, high = facts["gap_closed_interval"]
    sentence = (
        f"{facts['labels'][0] if n == 1 else f'{n} features'} closed {facts['gap_closed']:z.0%} of the gap "
        f"from {source} to {target} in {facts['n_held_out']:,} cells that the search never saw"
    )
    sentence += "" if np.isnan(low) else f" (95% interval {low:z.0%} to {high:z.0%})"
    if np.isnan(facts["pval"]):
        return Finding(f"{sentence}; whether the groups differ beyond chance was not tested.", "doubtful", "not tested")
    sentence += f"; the groups do differ (p {_equals(facts['pval'])})."
    return Finding(sentence, "supported", "held out") if low > 0 else Finding(sentence, "doubtful", "uncertain")


def _equals(pval: float) -> str:
    return "< 1e-300" if pval < 1e-300 else f"= {pval:.2g}"
