from typing import Any

import numpy as np
import pandas as pd

from scsteer._arguments import Data
from scsteer._constants import NEUTRAL
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.get._tables import terms
from scsteer.results.result import Result
from scsteer.results.verdicts import group_verdicts, overall_verdict, pooled_pval
from scsteer.stats.sweep import USABLE_DISTANCE, mirrored_terms, usable_range


@shared_parameters
def summary(adata: Data, key: str = "steered", *, mod: str = "rna") -> dict[str, Any]:
    """A result's headline facts.

    Parameters
    ----------
    {adata, key, mod}

    Returns
    -------
    Always `model`, `block`, `output`, `features` and their `labels`, `alphas`, `mode`, `method`, `n_cells` chosen,
    which `cells` those are (None for all), `n_reached`, `n_untested` for lack of a group or a sample, and `controls`,
    which says "uncontrolled" where there are none.

    One edit adds `n_up` and `n_down` genes, `distance` (how many times as far from real cells the steered ones end) and
    `usable`; and the `term` that named its feature or is its best, with that term's `pval_control` over all the cells
    reached. Groups add the table `groups`, and `group_similarity`, the mean correlation of their effects.
    :func:`~scsteer.tl.compare_observed` adds `observed_correlation`.

    A sweep adds `term`, `symmetry` (1 where opposite edits have exactly opposite effects), `mirrored_terms`,
    `distances`, `usable_alphas`, and `pval_control` for the term over all the cells reached, whatever their group. Its
    `behaviour` is `"activator"` or `"repressor"`; `"unspecific"` if it is one of those but `pval_control` is above
    0.05; `"mixed"`; `"inert"`; or `"untested"` for too few cells or samples.

    :func:`~scsteer.tl.steer_towards` adds `pval`, for whether source and target differ at all, its held-out scores,
    `gap_closed_interval` (95%, over the cells or samples that `interval_over` names), the samples `held_out`, and a
    `note` if it found no difference or could not test for one.
    """
    target = Target.of(adata, mod)
    result = Result.of(target, key)
    fit, edit, controls = Fit.of(target.adata), result.edit, result.controls
    assert result.reach is not None and result.untested is not None
    groups = result.reach.groupby("group", sort=False, observed=True)[["n_cells", "n_reached"]].max()
    facts: dict[str, Any] = {
        "model": edit.model,
        "block": int(edit.block),
        "output": edit.output,
        "features": edit.features.tolist(),
        "mode": edit.mode,
        "method": result.test.method,
        "labels": fit.labels[edit.features].tolist(),
        "n_cells": int(groups["n_cells"].sum() + result.untested[0]),
        "n_reached": int(groups["n_reached"].sum() + result.untested[1]),
        "cells": edit.cells,
        "n_untested": int(result.untested[0]),
    }
    facts["controls"] = "uncontrolled"
    if controls is not None:
        facts["controls"] = f"{controls['effects'].shape[1] - 1} random directions on {controls['n_cells']} cells"
    if result.cells_sampled:
        facts["note"] = "the test ran on a sample of the cells, since there are no layers"

    if result.is_sweep:
        verdicts = group_verdicts(result)
        groups = groups.join(verdicts[["behaviour", "symmetry", "pval_control"]])
        facts |= overall_verdict(result, verdicts)
        facts |= _of_sweep(result, None if result.terms is None else terms(adata, key, mod=mod))
    else:
        distance = float(result.distances[0])
        facts |= {"alphas": edit.alphas[0].tolist(), "distance": distance, "usable": distance <= USABLE_DISTANCE}
        if result.genes is not None:
            signs = np.sign(result.by_condition("effect")) * result.by_condition("significant")
            groups = groups.join(
                pd.DataFrame({"n_up": (signs > 0).sum(1), "n_down": (signs < 0).sum(1)}, result.conditions["group"])
            )
            facts |= {"n_up": int((signs > 0).any(0).sum()), "n_down": int((signs < 0).any(0).sum())}
            facts |= _of_expected_term(result, fit)
    if result.test.group_key is not None:
        facts |= {"groups": groups, "group_similarity": _group_similarity(result)}
    if result.towards is not None:
        facts |= {name: np.asarray(value).tolist() for name, value in sorted(result.towards.items())}
    if (observed := result.current_observed(target)) is not None:
        facts["observed_correlation"] = dict(observed["groups"][["group", "correlation"]].to_numpy())
    return facts


def _of_expected_term(result: Result, fit: Fit) -> dict[str, Any]:
    """The term that was known before the result was seen: the one that named a feature, or a lone feature's best."""
    features, sets = result.edit.features, result.gene_sets
    name = result.edit.term or (fit.features["term"].iloc[features[0]] if len(features) == 1 else None)
    if not name or sets is None or name not in sets.names:
        return {}
    return {"term": name, "pval_control": pooled_pval(result, sets.take(sets.named(name)[:1]))}


def _of_sweep(result: Result, enriched: pd.DataFrame | None) -> dict[str, Any]:
    assert result.programme is not None
    alphas, neutral = result.edit.alphas[:, 0], NEUTRAL[result.edit.mode]
    return {
        "alphas": alphas.tolist(),
        "term": result.programme.names[0],
        "mirrored_terms": None if enriched is None else mirrored_terms(enriched, alphas, neutral),
        "distances": result.distances.tolist(),
        "usable_alphas": usable_range(alphas, result.distances <= USABLE_DISTANCE, neutral).tolist(),
    }


def _group_similarity(result: Result) -> float:
    if result.genes is None:
        return float("nan")
    effects, pairs = result.by_condition("effect"), []
    for rows in result.conditions.groupby("edit").indices.values():
        moved = effects[rows][effects[rows].std(1) > 0]
        if len(moved) > 1:
            pairs += np.corrcoef(moved)[np.triu_indices(len(moved), 1)].tolist()
    return float(np.mean(pairs)) if pairs else float("nan")
