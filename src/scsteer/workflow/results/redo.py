"""Going back to a stored result: from its layers where they suffice, and through the model where they do not."""

from typing import Any

import numpy as np
import pandas as pd

from scsteer.data.cells import READ_SIZE, marks_of, split
from scsteer.data.fit import Fit
from scsteer.data.results import Result, digest, layer_keys
from scsteer.data.target import Changes, Target
from scsteer.models.backbone import LOG_EXPRESSION
from scsteer.stats.sampling import as_measured, at_most
from scsteer.workflow.results.conclusions import conclude
from scsteer.workflow.results.design import Design
from scsteer.workflow.results.experiment import Experiment
from scsteer.workflow.results.gene_table import add_gene_table
from scsteer.workflow.results.layers import StoredLayers
from scsteer.workflow.results.steer import steer
from scsteer.workflow.session import Compute, Inputs, Session

_CELLS_AT_DEPTH = 256


def observed_totals(inputs: Inputs, result: Result) -> np.ndarray | None:
    """Each chosen cell's total count, or None if the cells or their counts are no longer those that made the result."""
    if not result.has_same_cells(inputs.target):
        return None
    totals, marks = np.zeros(inputs.counts.n_cells), []
    for rows in split(np.flatnonzero(result.chosen(inputs.target)), READ_SIZE):
        counts = inputs.counts.read(rows)
        totals[rows] = counts.sum(1)
        marks.append(marks_of(counts))
    return totals if digest(np.sort(np.concatenate(marks))) == result["made_from"]["counts"] else None


def unchanged_inputs(target: Target, result: Result) -> Inputs:
    inputs = Inputs.of(target, result.params["counts_layer"], result.params["gene_symbols"])
    if observed_totals(inputs, result) is None:
        raise ValueError(
            f"The counts have changed since the result {result.key!r} was made: run "
            f"ss.tl.{result.params['verb']} again."
        )
    return inputs


def resumed(target: Target, result: Result, model: object, compute: Compute) -> Experiment:
    """A stored result's experiment, if its counts are as they were."""
    session = Session.resume(unchanged_inputs(target, result), model, compute)
    if not session.fit.background.index[session.present].equals(result["background"].index):
        raise ValueError(
            f"The genes have changed since the result {result.key!r} was made: run ss.tl.{result.params['verb']} again."
        )
    return Experiment(session, result.params, Design(target, result.params, result.chosen(target)))


def predictions(
    inputs: Inputs, result: Result, groupby: str | None, model: object, compute: Compute
) -> dict[str, pd.DataFrame]:
    """One edit's effects in each group that it reached and, for expression, those that sequencing would measure."""
    target, regrouped = inputs.target, Result(result.key, dict(result.entry))
    regrouped.set_params(group_key=groupby, sample_key=None, method="paired")
    design, rows = Design(target, regrouped.params, result.chosen(target)), np.flatnonzero(result.edit_sizes(target))
    if not len(rows):
        raise ValueError(f"The edit of {result.key!r} changed no cell, so there is nothing to compare.")
    source = StoredLayers.of(target, result) or resumed(target, regrouped, model, compute)
    if result["genes"] is not None and groupby == result.params["group_key"] and result.has_same_groups(target):
        effects = dict(zip(result.conditions["group"], result.by_condition("effect"), strict=True))
    else:
        if isinstance(source, StoredLayers):
            moments = source.moments(rows, design.strata, None)
        else:
            (moments,) = source.of_sample(source.edits, rows, "Steering").moments
        effects = {group: moments.effect(design.strata_of(group)) for group in design.groups.categories}
    tables = {group: pd.DataFrame({"predicted": effect}) for group, effect in effects.items() if effect is not None}
    if result.params["output"] == LOG_EXPRESSION:
        rng = np.random.default_rng(result.params["rng"])
        for group, table in tables.items():
            cells = at_most(rows[design.in_group(group)[rows]], _CELLS_AT_DEPTH, rng)
            before, after = (
                as_measured(values, inputs.counts.read(cells).sum(1)) for values in source.values(0, cells)
            )
            table["predicted_at_depth"] = after - before
    return tables


def retested(target: Target, result: Result, params: dict[str, Any], model: object, compute: Compute) -> Changes:
    """The result with other parameters of the DE step."""
    inputs = Inputs.of(target, result.params["counts_layer"], result.params["gene_symbols"])
    totals, layers, chosen = observed_totals(inputs, result), StoredLayers.of(target, result), result.chosen(target)
    # Controls are kept for the same groups. For others they need the model, which only a cell-level one runs unasked.
    regrouped = params["group_key"] != result.params["group_key"] or result["genes"] is None
    regrouped = regrouped or (totals is not None and not result.has_same_groups(target))
    needs_controls = regrouped and result.params["n_controls"] and not Fit.of(target.adata).gene_tokens
    result.set_params(**params)
    result.entry.pop("observed", None)
    if totals is None or layers is None or needs_controls:
        out = "memory" if layer_keys(result.key)[0] in target.adata.layers else None
        kept = {"towards": result["towards"]} if totals is not None and "towards" in result.entry else {}
        return steer(Session.resume(inputs, model, compute), result.key, result.params, chosen, result, out, kept)

    design, sizes, conditions = Design(target, result.params, chosen), result.edit_sizes(target), result.conditions
    moments = layers.moments(np.flatnonzero(sizes), design.strata, totals if design.method == "deseq2" else None)
    add_gene_table(result, design, [moments], sizes[None], layers.values, stored=True)
    if regrouped or not result.conditions.equals(conditions):
        result["controls"] = None
    result.remember_groups(target, sizes)
    conclude(result)
    return {"uns": {result.key: result.entry}}
