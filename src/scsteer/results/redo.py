"""Going back to a stored result: from its sums where they still hold, and through the model where they do not."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pandas as pd

from scsteer._arguments import Compute
from scsteer._messages import warn
from scsteer.data.genes import read_genes
from scsteer.data.genes.sets import over_genes, testable
from scsteer.data.target import Changes, Target
from scsteer.features.activity import activity_by_group
from scsteer.features.fit import Fit
from scsteer.features.weights import restore_sae, runner_on
from scsteer.models.backbone import LOG_EXPRESSION
from scsteer.results.controls import with_controls
from scsteer.results.layers import Values, stored_values
from scsteer.results.observed import Contrast
from scsteer.results.provenance import StaleError, recorded_labels
from scsteer.results.result import Contrasted, Observed, Result, TestSettings
from scsteer.results.run import Tally, edits_of, model_parts, model_values, tested_genes
from scsteer.results.steer import main_job, planned_strata, steer
from scsteer.results.tables import check_design, group_effects, labels_of, sums_of, with_gene_table
from scsteer.results.terms import concluded, with_terms
from scsteer.runner import Runner
from scsteer.stats.sampling import as_measured, at_most

_CELLS_AT_DEPTH = _PART = 256
LazyRunner = Callable[[], Runner]


def lazy_runner(target: Target, fit: Fit, result: Result, compute: Compute, *, checked: bool = True) -> LazyRunner:
    """The model on the counts that made the result. It is loaded only if it is called for.

    Unless the caller has `checked` them, or means to run on what is there now, all those counts are compared first.
    """

    @cache
    def runner() -> Runner:
        if not checked:
            result.check(target, every_cell=True)
        return runner_on(target, fit, result.provenance.find_counts(target)[0], result.edit.gene_symbols, compute)

    return runner


def values_of(
    target: Target,
    fit: Fit,
    result: Result,
    runner: LazyRunner,
    rows: np.ndarray,
    genes: np.ndarray,
    edit: int | None = 0,
) -> Values:
    """Some cells' values of some background genes, under one edit or none: from the layers, or else from the model."""
    wanted = result.background.take(genes)
    if (values := stored_values(target, result.provenance, wanted, rows)) is not None:
        return values
    chosen = result.provenance.chosen(target) & (edit is not None)
    return model_values(runner(), fit, result.edit, edit or 0, rows, wanted.positions, chosen)


def values_in_parts(
    target: Target, fit: Fit, result: Result, runner: LazyRunner, rows: np.ndarray
) -> Iterator[tuple[np.ndarray, Values]]:
    """Any number of reached cells' values of all the background genes, some of the sorted `rows` at a time."""
    while len(rows) and (values := stored_values(target, result.provenance, result.background, rows[:_PART])):
        yield rows[:_PART], values
        rows = rows[_PART:]
    if len(rows):
        yield from model_parts(runner(), fit, result.edit, 0, rows, result.background.positions)


def retested(target: Target, fit: Fit, result: Result, test: TestSettings, compute: Compute) -> Changes:
    """The result under another `test`, and on the object as it is now."""
    runner, grouping = lazy_runner(target, fit, result, compute), (result.test.group_key, result.test.sample_key)
    try:
        result.provenance.check(target, every_cell=True, ignore=grouping)
    except StaleError:
        redone, changes = _steered_again(runner(), fit, result, test)
    else:
        redone, changes = _tested_again(target, fit, result, test, runner), {}
    if result.observed is not None and changes:
        warn("The cells or counts have changed, so the measured contrast is dropped: run ss.tl.compare_observed again.")
    return changes | {"uns": {result.key: redone.to_uns()}}


def _steered_again(runner: Runner, fit: Fit, result: Result, test: TestSettings) -> tuple[Result, Changes]:
    genes, provenance = tested_genes(runner, fit), result.provenance
    has_layers = any(name in runner.target.adata.layers for name in provenance.wrote.get("layers", []))
    return steer(
        runner,
        fit,
        result.key,
        result.edit,
        test,
        chosen=provenance.chosen(runner.target),
        gene_sets=testable(result.gene_sets, genes),
        out="memory" if has_layers else None,
        programme=None if result.programme is None else over_genes(result.programme, genes),
    )


def _tested_again(target: Target, fit: Fit, result: Result, test: TestSettings, runner: LazyRunner) -> Result:
    provenance = result.provenance
    sizes, chosen = provenance.sizes(target), provenance.chosen(target)
    redone, changed = regrouped(target, fit, result, test, runner), provenance.changed_columns(target, sizes, chosen)

    def from_model(edit: int, rows: np.ndarray) -> Values:
        return model_values(runner(), fit, result.edit, edit, rows)

    stored = partial(stored_values, target, provenance, result.background)
    redone = with_gene_table(redone, target, sizes, stored, from_model)
    same_groups = test.group_key == result.test.group_key and test.group_key not in changed
    if result.genes is None or not (same_groups and redone.conditions.equals(result.conditions)):
        redone = with_controls(redone, runner(), fit, sizes) if test.n_controls else redone
    return concluded(with_terms(redone))


def regrouped(target: Target, fit: Fit, result: Result, test: TestSettings, runner: LazyRunner) -> Result:
    """The result with sums from which `test` can be made: its own, unless they lack the groups or the samples."""
    provenance, sums = result.provenance, result.sums
    sizes, chosen = provenance.sizes(target), provenance.chosen(target)
    changed = provenance.changed_columns(target, sizes, chosen)
    needed = [(test.group_key, sums and sums["group_key"]), (test.sample_key, sums and sums["sample_key"])]
    if sums is not None and all(name is None or (name == had and name not in changed) for name, had in needed):
        check_design(result.edit, test, sums["strata"])
        # A column that is not used now is still watched, since its sums are kept.
        if not changed:
            return replace(result, test=test)
    codes, strata = planned_strata(target, result.edit, test, chosen, len(result.background))
    edits, rows = edits_of(runner(), fit, result.edit), np.flatnonzero(sizes > 0 if sizes.any() else chosen)
    job = replace(main_job(runner(), fit, edits, test, chosen, layers=False)[0], reference=None)
    runner().announce(len(rows), len(rows) * (1 + len(edits)))
    tally = Tally.joined(runner().map(job, restore_sae(fit.sae), runner().parts(rows), "Steering", codes))
    columns, labels = recorded_labels(target, [test.group_key, test.sample_key, *runner().covariates], sizes, chosen)
    provenance = replace(provenance, columns=columns, labels=labels)
    return replace(result, provenance=provenance, test=test, sums=sums_of(tally.moments, test, strata))


def compared(target: Target, fit: Fit, result: Result, params: Contrasted, compute: Compute) -> Observed:
    """One edit's effects beside the contrast that was measured."""
    everyone, groupby, sizes = target.mask(None), params["groupby"], result.provenance.sizes(target)
    named = (params["condition_key"], params["reference"], params["condition"], params["sample_key"])
    contrast = Contrast.of(target, labels_of(target, groupby, everyone), *named)
    runner = lazy_runner(target, fit, result, compute)
    counts = (
        result.check(target, every_cell=True, ignore=(result.test.group_key, result.test.sample_key)) or runner().counts
    )
    if not sizes.any():
        raise ValueError(f"The edit of {result.key!r} changed no cell, so there is nothing to compare.")
    effects = group_effects(regrouped(target, fit, result, TestSettings(group_key=groupby), runner))
    predicted = {group: pd.DataFrame({"predicted": effect}) for group, effect in effects.items()}
    if result.edit.output == LOG_EXPRESSION:
        groups, rng = labels_of(target, groupby, sizes > 0), np.random.default_rng(result.edit.rng)
        for group, table in predicted.items():
            rows = at_most(np.flatnonzero(groups == group), _CELLS_AT_DEPTH, rng)
            values = stored_values(target, result.provenance, result.background, rows)
            values = values or model_values(runner(), fit, result.edit, 0, rows)
            before, after = (as_measured(side, counts.read(rows).sum(1)) for side in values)
            table["predicted_at_depth"] = after - before

    symbols = result.background.symbols
    measured = contrast.changes(counts, read_genes(counts.var, result.edit.gene_symbols).find(symbols), list(predicted))
    tables = [
        pd.DataFrame({"group": group, "gene": symbols}).join([predicted[group], own]) for group, own in measured.items()
    ]
    agreement = {
        column.replace("predicted", "correlation"): [table[column].corr(table["observed"]) for table in tables]
        for column in tables[0].filter(like="predicted")
    }
    columns, labels = recorded_labels(target, [params["condition_key"], params["sample_key"], groupby], sizes, everyone)
    return {
        "params": {**params, "condition": contrast.condition},
        "columns": columns,
        "labels": labels,
        "genes": pd.concat(tables, ignore_index=True).astype({"group": "category", "gene": "category"}),
        "groups": pd.DataFrame({"group": list(measured)} | agreement),
        "activity": contrast.activity(activity_by_group(target, fit, contrast.codes, compute), result.edit.features),
    }
