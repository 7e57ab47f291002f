"""From the engine's sums to the gene table: steered against baseline, for each edit and group."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch

from scsteer._arguments import finite_number, one_of
from scsteer._constants import UNGROUPED
from scsteer._messages import progress, warn
from scsteer.data.target import Target
from scsteer.models.backbone import LOG_EXPRESSION
from scsteer.models.devices import check_memory
from scsteer.results.layers import Values
from scsteer.results.result import METHODS, TESTS_OF_CELLS, EditSettings, Result, Sums, TestSettings
from scsteer.stats.differential import called, deseq2_test, log_fold_change, paired_test, scanpy_test
from scsteer.stats.sampling import at_most
from scsteer.steering.moments import BASELINE, BASELINE_COUNTS, CHANGE, CHANGE_SQUARED, STEERED_COUNTS, Moments

UNSTORED_CELLS = 2000
StoredValues = Callable[[np.ndarray], Values | None]
ModelValues = Callable[[int, np.ndarray], Values]


def checked(test: TestSettings) -> TestSettings:
    one_of("DE method", test.method, (*METHODS, None))
    least, null = (
        finite_number("min_effect", test.min_effect, least=0),
        finite_number("lfc_null", test.lfc_null, least=0),
    )
    return replace(test, min_effect=least, lfc_null=null)


def labels_of(target: Target, name: str | None, chosen: np.ndarray) -> pd.Categorical:
    """The chosen cells' labels, and none for the others."""
    labels = pd.Categorical.from_codes(np.zeros(len(chosen), int), [UNGROUPED]) if name is None else target.labels(name)
    labels = pd.Categorical.from_codes(np.where(chosen, labels.codes, -1), labels.categories).remove_unused_categories()
    if not len(labels.categories):
        raise ValueError(f"obs[{name!r}] has no value in any chosen cell.")
    return labels.rename_categories({"": "(blank)"})


def strata_of(target: Target, test: TestSettings, chosen: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    """Each chosen cell's stratum, and their table. Cells that lack a label have strata too, to be counted."""
    groups, samples = (labels_of(target, name, chosen) for name in (test.group_key, test.sample_key))
    pairs = (groups.codes.astype(np.int64) + 1) * (len(samples.categories) + 1) + samples.codes + 1
    _, first, inverse, sizes = np.unique(pairs[chosen], return_index=True, return_inverse=True, return_counts=True)
    codes, cells = np.full(len(chosen), -1), np.flatnonzero(chosen)[first]
    codes[chosen] = inverse
    return codes, pd.DataFrame({"group": groups[cells], "sample": samples[cells], "n_cells": sizes})


def check_design(edit: EditSettings, test: TestSettings, strata: pd.DataFrame) -> None:
    if test.method == "deseq2" and edit.output != LOG_EXPRESSION:
        raise ValueError(f'DESeq2 needs expression, and {edit.model} gives a {edit.output}. Use "paired".')
    n_samples = strata["sample"].nunique() if test.by_sample else 0
    if (test.method == "deseq2" or test.by_sample) and n_samples < 2:
        raise ValueError(
            "A test of samples needs biological replicates: sample_key= must name a column with at least two donors "
            'or animals. Cells are not replicates of each other; to test cells, use "paired" without sample_key.'
        )


def sums_of(moments: Sequence[Moments], test: TestSettings, strata: pd.DataFrame) -> Sums:
    """As means in float32. Squares are taken about their mean first, or a small spread would be lost in rounding."""
    reached = np.array([[each.cells.get(stratum, 0) for stratum in range(len(strata))] for each in moments])
    means = []
    for edit, stratum in np.argwhere(reached):
        values = moments[edit].sums[stratum] / reached[edit, stratum]
        values[CHANGE_SQUARED] -= np.square(values[CHANGE])
        means.append(values.astype(np.float32))
    keys = {"group_key": test.group_key, "sample_key": test.sample_key}
    return {**keys, "strata": strata, "reached": reached, "means": np.array(means, np.float32)}  # type: ignore[typeddict-item]


def with_gene_table(
    result: Result, target: Target, sizes: np.ndarray, stored: StoredValues, from_model: ModelValues
) -> Result:
    """Only the tests of cells read any cell's values: those `stored` in layers, or else `from_model`."""
    sums, test = result.sums, result.test
    assert sums is not None
    groups = tested_groups(sums, test)
    result = _with_reach(result, sums, groups)
    if test.method is None:
        return replace(result, genes=None, cells_sampled=False)
    if test.by_sample:
        _check_samples(sums, groups, result.conditions)
    tables, sampled, rng = [], False, np.random.default_rng(result.edit.rng)
    place = np.cumsum(sums["reached"] > 0).reshape(sums["reached"].shape) - 1
    for edit, group in progress(result.conditions[["edit", "group"]].to_numpy(), "Testing genes"):
        strata = np.flatnonzero((groups == group) & (sums["reached"][edit] > 0))
        cells = sums["reached"][edit, strata]
        if not len(strata):
            cells, means = np.ones(1, int), np.zeros((1, 3, len(result.background)))
            table = paired_test(0, means[0, CHANGE], means[0, CHANGE])
        elif test.method in TESTS_OF_CELLS:
            means = sums["means"][place[edit, strata]].astype(np.float64)
            reached = np.flatnonzero(labels_of(target, test.group_key, sizes > 0) == group)
            values, is_sample = _cell_values(result, reached, stored, partial(from_model, edit), rng)
            table, sampled = scanpy_test(*values, test.method), sampled or is_sample
        else:
            means = sums["means"][place[edit, strata]].astype(np.float64)
            cells, means = _pooled(cells, means, sums["strata"]["sample"].cat.codes.to_numpy()[strata] * test.by_sample)
            table = _from_means(cells, means, test)
        baseline, effect = (cells @ means[:, quantity] / cells.sum() for quantity in (BASELINE, CHANGE))
        table.insert(0, "effect", effect)
        table = called(table, test.min_effect).assign(baseline=baseline)
        if result.edit.output == LOG_EXPRESSION and "logfoldchange" not in table:
            table["logfoldchange"] = log_fold_change(baseline, baseline + effect)
        if test.by_sample:
            table["sample_agreement"] = (means[:, CHANGE] * effect > 0).mean(0)
        tables.append(table)
    if sampled:
        warn(f"Without layers, {test.method!r} ran on a sample of {UNSTORED_CELLS:,} cells. The effects are of all.")
    genes, symbols = pd.concat(tables, ignore_index=True), result.background.symbols
    genes.insert(0, "gene", pd.Categorical.from_codes(np.tile(np.arange(len(symbols)), len(tables)), symbols))
    return replace(result, genes=genes, cells_sampled=sampled)


def group_effects(result: Result) -> dict[str, np.ndarray]:
    """A result's one edit: its mean effect in each group that it reached."""
    assert result.sums is not None
    cells = result.sums["reached"][0]
    groups, cells = tested_groups(result.sums, result.test)[cells > 0], cells[cells > 0]
    weights = {group: cells * (groups == group) for group in groups.remove_unused_categories().categories}
    return {group: own @ result.sums["means"][:, CHANGE] / own.sum() for group, own in weights.items()}


def tested_groups(sums: Sums, test: TestSettings) -> pd.Categorical:
    """The group in which each stratum is tested; none if it lacks a label that the test needs."""
    strata = sums["strata"]
    groups = strata["group"].array if test.group_key is not None else pd.Categorical([UNGROUPED] * len(strata))
    codes = np.where(strata["sample"].isna() & test.by_sample, -1, groups.codes)
    return pd.Categorical.from_codes(codes, groups.categories)


def _with_reach(result: Result, sums: Sums, groups: pd.Categorical) -> Result:
    """For each edit and group, the cells chosen and reached."""
    members, n_edits = groups.codes[:, None] == np.arange(len(groups.categories)), len(sums["reached"])
    n_cells, reached = sums["strata"]["n_cells"].to_numpy(), sums["reached"] @ members
    if sums["reached"].any() and not reached.any():
        raise ValueError("None of the cells that the edit reached has a label in groupby and sample_key.")
    untested = np.array([n_cells[groups.isna()].sum(), sums["reached"][:, groups.isna()].sum(1).max()])
    if untested[0]:
        test, strata = result.test, sums["strata"]
        lacking = [test.group_key] * bool(test.group_key and strata["group"].isna().any())
        lacking += [test.sample_key] * bool(test.by_sample and strata["sample"].isna().any())
        warn(
            f"{untested[0]:,} of the {n_cells.sum():,} chosen cells have no value in obs{lacking}, so they are edited "
            "but untested. To test them, fill in their labels."
        )
    # An edit that changes nothing, such as alpha = 1, has a table too: all zeros, for the groups that others reach.
    stand_in = reached.any(0) if reached.any() else members.any(0)
    reach = {
        "edit": np.repeat(np.arange(n_edits), members.shape[1]),
        "group": np.tile(groups.categories.to_numpy(object), n_edits),
        "n_cells": np.tile(n_cells @ members, n_edits),
        "n_reached": reached.ravel(),
        "tested": np.where(reached.any(1, keepdims=True), reached > 0, stand_in).ravel(),
    }
    return replace(result, reach=pd.DataFrame(reach), untested=untested)


def _pooled(cells: np.ndarray, means: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cells and means of each unit, from those of its strata."""
    weights = (np.unique(units)[:, None] == units) * cells
    if len(weights) == len(cells):
        return cells, means
    totals = weights.sum(1)
    pooled = np.tensordot(weights / totals[:, None], means, 1)
    between = np.square(means[:, CHANGE] - pooled[weights.argmax(0), CHANGE])
    pooled[:, CHANGE_SQUARED] += weights @ between / totals[:, None]
    return totals, pooled


def _from_means(cells: np.ndarray, means: np.ndarray, test: TestSettings) -> pd.DataFrame:
    changes = means[:, CHANGE]
    if not test.by_sample:
        return paired_test(cells[0], cells[0] * changes[0], cells[0] * (means[0, CHANGE_SQUARED] + changes[0] ** 2))
    if test.method == "paired" or len(cells) < 2:
        return paired_test(len(cells), changes.sum(0), np.square(changes).sum(0))
    counts = np.concatenate([cells[:, None] * means[:, quantity] for quantity in (BASELINE_COUNTS, STEERED_COUNTS)])
    treated, pairs = np.repeat([False, True], len(cells)), np.tile(np.arange(len(cells)), 2)
    return deseq2_test(counts, treated, pairs, lfc_null=test.lfc_null, n_cpus=torch.get_num_threads())


def _cell_values(
    result: Result,
    reached: np.ndarray,
    stored: StoredValues,
    from_model: Callable[[np.ndarray], Values],
    rng: np.random.Generator,
) -> tuple[Values, bool]:
    """The values of the `reached` cells, and whether they are of a sample."""
    n_cells = len(reached) if "layers" in result.provenance.wrote else min(len(reached), UNSTORED_CELLS)
    what = f"{result.test.method!r} on {n_cells:,} cells"
    check_memory(24 * n_cells * len(result.background), what, 'Use "paired", or max_cells=.')
    if (values := stored(reached)) is not None:
        return values, False
    rows = at_most(reached, UNSTORED_CELLS, rng)
    return from_model(rows), len(rows) < len(reached)


def _check_samples(sums: Sums, groups: pd.Categorical, conditions: pd.DataFrame) -> None:
    strata = sums["strata"].assign(group=groups)
    reached = strata[sums["reached"].any(0) & strata["group"].notna()]
    if not len(reached):
        return
    replicates = reached.groupby("group", observed=False)["sample"].nunique()[conditions["group"].unique()]
    if replicates.max() < 2:
        raise ValueError(
            "The edit reached cells of only one sample, and a test of samples needs at least two biological "
            'replicates. Edit more cells, say with mode="add", or test cells by leaving out sample_key.'
        )
    if dropped := strata["sample"].cat.categories.difference(reached["sample"], sort=False).tolist():
        warn(f"The edit reached no cell of the samples {dropped}, so those pairs are dropped from the test.")
    if alone := replicates.index[replicates < 2].tolist():
        warn(f"In the groups {alone} the edit reached only one sample: they have effects, but no test.")
