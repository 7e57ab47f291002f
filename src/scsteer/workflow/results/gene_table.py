"""The gene table: steered against baseline, for each edit and group."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch

from scsteer._messages import progress, warn
from scsteer.data.results import Result
from scsteer.models.backbone import LOG_EXPRESSION
from scsteer.models.devices import check_memory
from scsteer.stats.differential import called, deseq2_test, log_fold_change, paired_test, scanpy_test
from scsteer.stats.sampling import at_most
from scsteer.steering.moments import BASELINE, BASELINE_COUNTS, CHANGE, CHANGE_SQUARED, STEERED_COUNTS, Moments
from scsteer.workflow.results.design import UNPAIRED, Design

Values = Callable[[int, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""From an edit and some cells to their baseline and steered values."""

UNSTORED_CELLS = 2000


def add_gene_table(
    result: Result, design: Design, moments: Sequence[Moments], sizes: np.ndarray, values: Values, *, stored: bool
) -> None:
    """`sizes` is (edits, cells). `values` reads layers if they are `stored`, and otherwise runs the model again."""
    result["reach"] = design.reach(sizes)
    result["genes"] = None
    if design.method is None:
        return
    params, background, conditions = result.params, result["background"], result.conditions
    if design.by_sample:
        _check_samples(design, moments, conditions)
    rng, tables, sampled = np.random.default_rng(params["rng"]), [], False
    for edit, group in progress(conditions[["edit", "group"]].to_numpy(), "Testing genes"):
        cells, sums = moments[edit].stacked(design.strata_of(group))
        if not len(cells):
            cells, sums = np.ones(1, int), np.zeros((1, 5, len(background)))
            table = paired_test(0, sums[0, CHANGE], sums[0, CHANGE])
        elif design.method in UNPAIRED:
            reached = np.flatnonzero((sizes[edit] > 0) & design.in_group(group))
            rows = at_most(reached, None if stored else UNSTORED_CELLS, rng)
            sampled |= len(rows) < len(reached)
            check_memory(
                24 * len(rows) * len(background),
                f"{design.method!r} on {len(rows):,} cells",
                'Use "paired", or max_cells=.',
            )
            table = scanpy_test(*values(edit, rows), design.method)
        else:
            table = _from_sums(cells, sums, design, params["lfc_null"])
        baseline, effect = (sums[:, quantity].sum(0) / cells.sum() for quantity in (BASELINE, CHANGE))
        table.insert(0, "effect", effect)
        table = called(table, params["min_effect"]).assign(baseline=baseline)
        if params["output"] == LOG_EXPRESSION and "logfoldchange" not in table:
            table["logfoldchange"] = log_fold_change(baseline, baseline + effect)
        if design.by_sample:
            table["sample_agreement"] = (sums[:, CHANGE] * effect > 0).mean(0)
        tables.append(table)
    if sampled:
        warn(
            f"Without layers, {design.method!r} ran on a sample of {UNSTORED_CELLS:,} cells. The effects are "
            "of all cells."
        )
    result.set_params(cells_sampled=sampled)
    genes = pd.concat(tables, ignore_index=True)
    genes.insert(
        0, "gene", pd.Categorical.from_codes(np.tile(np.arange(len(background)), len(tables)), background.index)
    )
    result["genes"] = genes


def _from_sums(cells: np.ndarray, sums: np.ndarray, design: Design, lfc_null: float) -> pd.DataFrame:
    if not design.by_sample:
        return paired_test(cells[0], sums[0, CHANGE], sums[0, CHANGE_SQUARED])
    if design.method == "paired" or len(cells) < 2:
        means = sums[:, CHANGE] / cells[:, None]
        return paired_test(len(cells), means.sum(0), np.square(means).sum(0))
    counts = np.concatenate([sums[:, BASELINE_COUNTS], sums[:, STEERED_COUNTS]])
    treated, pairs = np.repeat([False, True], len(cells)), np.tile(np.arange(len(cells)), 2)
    return deseq2_test(counts, treated, pairs, lfc_null=lfc_null, n_cpus=torch.get_num_threads())


def _check_samples(design: Design, moments: Sequence[Moments], conditions: pd.DataFrame) -> None:
    names = design.samples.categories
    reached = {stratum for edit in moments for stratum in edit.cells}
    if not reached:
        return
    replicates = {group: len(reached.intersection(design.strata_of(group))) for group in conditions["group"]}
    if max(replicates.values()) < 2:
        raise ValueError(
            "The edit reached cells of only one sample, and a test of samples needs at least two biological "
            'replicates. Edit more cells, say with mode="add", or test cells by leaving out sample_key.'
        )
    if len(dropped := names.delete(list({stratum % len(names) for stratum in reached}))):
        warn(f"The edit reached no cell of the samples {dropped.tolist()}, so those pairs are dropped from the test.")
    if alone := [group for group, n in replicates.items() if n < 2]:
        warn(f"In the groups {alone} the edit reached only one sample: they have effects, but no test.")
