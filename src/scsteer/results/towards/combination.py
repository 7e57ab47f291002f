"""From two groups to the features that move one to the other, if they differ."""

from typing import cast

import numpy as np

from scsteer._constants import SIGNIFICANCE
from scsteer._messages import warn
from scsteer.features.fit import Fit
from scsteer.features.scoring import mean_activations
from scsteer.features.weights import restore_sae
from scsteer.results.result import Towards
from scsteer.results.towards.groups import Groups, Sides
from scsteer.results.towards.score import held_out_scores, unmoved_scores
from scsteer.results.towards.search import Budget, Search
from scsteer.runner import Runner
from scsteer.stats.contrasts import any_difference
from scsteer.stats.sampling import at_most


def find_combination(
    runner: Runner, fit: Fit, groups: Groups, mode: str, objective: str, max_features: int, seed: int
) -> tuple[np.ndarray, np.ndarray, Towards]:
    """The features, their alphas, and all that is known of how well they do."""
    budget, rng = Budget.of(runner.model), np.random.default_rng(seed)
    searched, held_out = (
        Sides(*(at_most(rows, budget.cells, rng) for rows in sides)) for sides in (groups.searched, groups.held_out)
    )
    pval = _difference(runner, fit, groups, np.sort(np.concatenate([*searched, *held_out])))
    source, target = groups.names
    facts = {"groupby": groups.groupby, "source": source, "target": target, "objective": objective, "pval": pval}
    facts["held_out"] = np.array(groups.held_out_samples, object)
    if note := _note(groups, pval):
        warn(note)
        facts["note"] = note
    if pval > SIGNIFICANCE:
        return np.zeros(0, np.int64), np.zeros(0), cast(Towards, facts | unmoved_scores(held_out))
    search = Search(runner, fit, budget, rng)
    edit, plain = search.run(searched, mode, objective, max_features)
    samples = groups.samples.codes if groups.samples is not None and groups.held_out_samples else None
    scores = held_out_scores(search, edit, plain, held_out, samples)
    return edit.features.cpu().numpy(), edit.alphas.cpu().numpy(), cast(Towards, facts | scores)


def _difference(runner: Runner, fit: Fit, groups: Groups, rows: np.ndarray) -> float:
    activations = mean_activations(runner, restore_sae(fit.sae), rows)
    samples = None if groups.samples is None else groups.samples.codes[rows].astype(np.int64)
    return any_difference(activations, groups.source[rows], samples)


def _note(groups: Groups, pval: float) -> str:
    source, target = (", ".join(names) for names in groups.names)
    if np.isnan(pval):
        note = f"There are too few samples to test whether {source} and {target} differ, so the edit may follow chance."
        note += "" if groups.held_out_samples else " Cells were held out, and not samples."
        return note + ("" if groups.has_replicates else " Genes were tested over cells.")
    if pval > SIGNIFICANCE:
        units = "cells" if groups.samples is None else "samples"
        return (
            f"{source} and {target} do not differ more than chance would have it (p = {pval:.2g}, over {units}), so "
            "no feature was chosen and no cell was edited."
        )
    return ""
