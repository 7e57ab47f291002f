"""The same edit along random directions: how much of an effect is the feature's own."""

from dataclasses import replace
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from scsteer._constants import NEUTRAL
from scsteer.features.fit import Fit
from scsteer.features.weights import restore_sae
from scsteer.models.backbone import Backbone, State
from scsteer.models.devices import Batcher, check_memory
from scsteer.results.result import Controls, Result, TestSettings
from scsteer.results.run import edits_of
from scsteer.results.tables import labels_of
from scsteer.runner import Chunk, Runner
from scsteer.sae.autoencoder import SAE
from scsteer.stats.sampling import at_most
from scsteer.stats.sweep import distance_from_probe
from scsteer.steering.edits import Edit, random_controls
from scsteer.steering.engine import Steering
from scsteer.steering.moments import Strata

DEFAULT_CONTROLS = 99
_CELLS, _TOKEN_CELLS, _CELLS_A_GROUP = 48, 16, 6


class _Change(NamedTuple):
    """What one edit did to one batch's cells, for each of the strata that it reached."""

    edit: int
    strata: np.ndarray
    cells: np.ndarray
    sums: np.ndarray


def check_controls_fit(test: TestSettings, n_genes: int, n_groups: int, n_edits: int) -> None:
    check_memory(
        n_genes * test.n_controls * n_groups * (4 * (n_edits if test.control_every_alpha else 1) + 24),
        f"{test.n_controls:,} controls in {n_groups:,} groups",
        "Pass a smaller n_controls, or use a column with fewer values for groupby.",
    )


def with_controls(result: Result, runner: Runner, fit: Fit, sizes: np.ndarray) -> Result:
    """The real and the random effects on a sample of the cells that were reached, going by their edit `sizes`."""
    test, conditions = result.test, result.conditions
    if not len(result.edit.features):
        return replace(result, controls=None)
    probe = distance_from_probe(result.edit.alphas[:, 0], NEUTRAL[result.edit.mode]).argmin()
    controlled = conditions[((conditions["edit"] == probe) | test.control_every_alpha) & (conditions["n_reached"] > 0)]
    if result.genes is None or not test.n_controls or not len(controlled):
        return replace(result, controls=None)
    reached = (sizes > 0) & (runner.target.labels(str(test.sample_key)).codes >= 0 if test.by_sample else True)
    names, rng = controlled["group"].unique(), np.random.default_rng(test.control_rng)
    strata = labels_of(runner.target, test.group_key, reached).set_categories(names).codes
    size = max(_CELLS_A_GROUP, (_TOKEN_CELLS if fit.gene_tokens else _CELLS) // len(names))
    picks = [
        at_most(np.flatnonzero(strata == group), test.control_max_cells or size, rng) for group in range(len(names))
    ]
    rows, genes = np.sort(np.concatenate(picks)), result.background.positions
    covariance, edits = torch.tensor(fit.reference["covariance"]), edits_of(runner, fit, result.edit)

    effects = np.zeros((len(controlled), 1 + test.n_controls, len(genes)), np.float32)
    for edit, positions in controlled.groupby("edit").indices.items():
        decoys = random_controls(edits[edit], covariance, int(test.n_controls), int(test.control_rng))
        means = _mean_changes(runner, fit, [edits[edit], *decoys], genes, rows, strata)
        effects[positions] = means[pd.Index(names).get_indexer(controlled["group"].iloc[positions])]
    return replace(
        result, controls=Controls(conditions=controlled.index.to_numpy(), effects=effects, n_cells=len(rows))
    )


def _mean_changes(
    runner: Runner, fit: Fit, edits: list[Edit], genes: np.ndarray, rows: np.ndarray, strata: np.ndarray
) -> np.ndarray:
    """Of the cells that each edit reached: (strata, edits, genes)."""
    runner.announce(len(rows), len(rows) * (1 + len(edits)))
    shape = (int(strata.max()) + 1, len(edits))
    sums, cells = np.zeros((*shape, len(genes)), np.float32), np.zeros((*shape, 1), np.float32)
    job = partial(_changes, edits, genes)
    for change in chain.from_iterable(runner.map(job, restore_sae(fit.sae), runner.parts(rows), "Controls", strata)):
        sums[change.strata, change.edit] += change.sums
        cells[change.strata, change.edit, 0] += change.cells
    return np.divide(sums, np.maximum(cells, 1), out=sums)


def _changes(
    edits: list[Edit], genes: np.ndarray, model: Backbone, sae: SAE, batcher: Batcher, chunk: Chunk
) -> list[_Change]:
    edits = [edit.to(batcher.device) for edit in edits]
    positions = torch.tensor(genes, dtype=torch.int64, device=batcher.device)

    def measure(state: State, cells: Chunk) -> list[_Change]:
        found = []
        for edit, (rows, baseline, steered, _) in enumerate(
            Steering(model, sae, state, edits, genes=positions).outcomes()
        ):
            strata = Strata(cells.strata[rows.cpu().numpy()], batcher.device)
            found.append(_Change(edit, strata.present, strata.sizes, strata.sums(steered.sub_(baseline))))
        return found

    return list(chain.from_iterable(chunk.encoded(model, batcher, measure)))
