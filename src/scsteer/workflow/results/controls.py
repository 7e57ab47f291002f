"""The same edit along random directions: how much of an effect is the feature's own."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from scsteer.data.results import Result
from scsteer.models.devices import check_memory
from scsteer.stats.sampling import at_most
from scsteer.steering.edits import random_controls
from scsteer.workflow.results.design import Design
from scsteer.workflow.results.experiment import Experiment

DEFAULT_CONTROLS = 99
_CELLS, _TOKEN_CELLS, _CELLS_A_GROUP = 48, 16, 6


def check_controls_fit(result: Result, design: Design, n_edits: int) -> None:
    n_controls, n_groups = int(result.params["n_controls"]), len(design.groups.categories)
    n_strata = min(len(pd.unique(design.strata)), _CELLS + _CELLS_A_GROUP * n_groups)
    check_memory(
        len(result["background"]) * n_controls * (4 * n_edits * n_groups + 72 * n_strata),
        f"{n_controls:,} controls in {n_groups:,} groups",
        "Pass a smaller n_controls, or use a column with fewer values for groupby.",
    )


def add_controls(
    result: Result,
    experiment: Experiment,
    reached: np.ndarray,
    edits: Sequence[int],
    seed: int,
    max_cells: int | None = None,
) -> None:
    """Store the real and the random effects (conditions, 1 + controls, genes) on a sample of the `reached` cells."""
    session, design, conditions = experiment.session, experiment.design, result.conditions
    n_controls = int(result.params["n_controls"])
    controlled = conditions[conditions["edit"].isin(edits) & (conditions["n_reached"] > 0)]
    result["controls"] = None
    if not n_controls or not len(controlled):
        return
    groups, rng = controlled["group"].unique(), np.random.default_rng(seed)
    size = max_cells or max(_CELLS_A_GROUP, (_TOKEN_CELLS if session.model.gene_tokens else _CELLS) // len(groups))
    candidates = (np.flatnonzero(reached & design.in_group(group)) for group in groups)
    rows = np.sort(np.concatenate([at_most(cells, size, rng) for cells in candidates]))
    covariance = torch.tensor(session.fit["reference"]["covariance"])

    effects = np.zeros((len(controlled), 1 + n_controls, len(experiment.tested)), np.float32)
    for edit, positions in controlled.groupby("edit").indices.items():
        real = experiment.edits[edit]
        tally = experiment.of_sample(
            [real, *random_controls(real, covariance, n_controls, int(seed))], rows, "Controls"
        )
        for position in positions:
            for draw, moments in enumerate(tally.moments):
                if (effect := moments.effect(design.strata_of(controlled["group"].iloc[position]))) is not None:
                    effects[position, draw] = effect
    result["controls"] = {"conditions": controlled.index.to_numpy(), "effects": effects, "n_cells": len(rows)}
