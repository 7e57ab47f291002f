"""What a sweep may claim: the direction in which its programme moved, if the cells and the controls bear it out."""

from typing import Any

import numpy as np
import pandas as pd

from scsteer._constants import NEUTRAL, SIGNIFICANCE
from scsteer.genesets import GeneSets
from scsteer.results.result import Result
from scsteer.stats.differential import control_pvalues
from scsteer.stats.features import strongest_genes
from scsteer.stats.sweep import distance_from_probe

_FEWEST_CELLS, _FEWEST_SAMPLES, _AMPLE = 10, 2, 30


def group_verdicts(result: Result) -> pd.DataFrame:
    """Indexed by group, reached or not: `n_reached`, `direction`, `behaviour`, `symmetry` and `pval_control`."""
    assert result.reach is not None and result.verdicts is not None
    table = result.reach.groupby("group", sort=False, observed=True)[["n_reached"]].max()
    table = table.join(result.verdicts.astype({"group": object, "direction": object}).set_index("group"))
    for group in table.index:
        if not _is_tested(result, group, table.loc[group, "n_reached"], table.loc[group, "direction"]):
            table.loc[group, "direction"] = "untested"
    return table.assign(behaviour=list(map(_behaviour, table["direction"], table["pval_control"])))


def overall_verdict(result: Result, groups: pd.DataFrame) -> dict[str, Any]:
    """The direction in the groups that hold most of the tested cells, set against the controls in all the cells."""
    cells = groups[groups["direction"] != "untested"].groupby("direction")["n_reached"].sum()
    direction = "untested" if cells.empty else cells.idxmax() if cells.max() > cells.sum() / 2 else "mixed"
    assert result.programme is not None
    pval = pooled_pval(result, result.programme)
    return {
        "behaviour": _behaviour(direction, pval),
        "pval_control": pval,
        "symmetry": float(groups["symmetry"].mean()),
    }


def _behaviour(direction: str, pval_control: float) -> str:
    """Without controls the p-value is NaN, and the direction stands."""
    return "unspecific" if direction in ("activator", "repressor") and pval_control > SIGNIFICANCE else direction


def _is_tested(result: Result, group: str, n_cells: int, direction: str) -> bool:
    """Few cells or samples can show a direction, but not its absence, if they miss the genes that moved most."""
    n_units = n_cells
    if result.test.by_sample and result.sums is not None:
        strata = result.sums["strata"][result.sums["reached"].any(0)]
        n_units = (strata if result.test.group_key is None else strata[strata["group"] == group])["sample"].nunique()
    if n_cells < _FEWEST_CELLS or n_units < _FEWEST_SAMPLES:
        return False
    if direction in ("activator", "repressor") or n_units >= _AMPLE:
        return True
    own = np.flatnonzero(result.conditions["group"] == group)
    sizes, significant = np.abs(result.by_condition("effect")[own]), result.by_condition("significant")[own]
    largest = sizes.max(1).argmax()
    moved = strongest_genes(sizes[largest] - result.test.min_effect)
    return not len(moved) or significant[largest, moved].mean() >= 0.5


def pooled_pval(result: Result, term: GeneSets) -> float:
    """Every group's controls are the same directions, so their effects add up by the cells reached."""
    if result.controls is None:
        return float("nan")
    controlled, alphas = result.conditions.iloc[result.controls["conditions"]], result.edit.alphas[:, 0]
    nearness = distance_from_probe(alphas[controlled["edit"]], NEUTRAL[result.edit.mode])
    probed = np.flatnonzero(controlled["edit"] == controlled["edit"].iloc[nearness.argmin()])
    effects = [term.mean_effects(result.controls["effects"][row])[:, 0] for row in probed]
    return float(control_pvalues(controlled["n_reached"].to_numpy()[probed] @ np.array(effects)))
