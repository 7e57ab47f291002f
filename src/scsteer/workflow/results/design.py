"""Which cells are compared with which: groups, samples, and the strata that the two make."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from scsteer._messages import warn
from scsteer.data.results import UNGROUPED
from scsteer.data.target import Target
from scsteer.models.backbone import LOG_EXPRESSION
from scsteer.workflow.arguments import finite_number, one_of

METHODS = ("paired", "wilcoxon", "t-test", "deseq2")
UNPAIRED = ("wilcoxon", "t-test")


def de_params(
    method: str | None, groupby: str | None, sample_key: str | None, min_effect: float, lfc_null: float
) -> dict:
    """The checked parameters of the DE step. scanpy owns the name `groupby`, so ours is stored as `group_key`."""
    return {
        "method": one_of("DE method", method, (*METHODS, None)),
        "group_key": groupby,
        "sample_key": sample_key,
        "min_effect": finite_number("min_effect", min_effect, least=0),
        "lfc_null": finite_number("lfc_null", lfc_null, least=0),
    }


class Design:
    """Each chosen cell's stratum: a group within a sample. A cell that lacks either label is in none, and untested."""

    def __init__(self, target: Target, params: Mapping[str, Any], chosen: np.ndarray) -> None:
        self.chosen, self.method = chosen, params["method"]
        sample_key = params["sample_key"]
        if sample_key is not None and self.method in UNPAIRED:
            warn(f'{self.method!r} tests cells and ignores sample_key. Use "paired" or "deseq2" to test samples.')
            sample_key = None
        self.by_sample = sample_key is not None
        self.groups, self.samples = (labels_of(target, name, chosen) for name in (params["group_key"], sample_key))
        labelled = (self.groups.codes >= 0) & (self.samples.codes >= 0)
        strata = self.groups.codes.astype(np.int64) * len(self.samples.categories) + self.samples.codes
        self.strata = np.where(labelled, strata, -1)

        if self.method == "deseq2" and params["output"] != LOG_EXPRESSION:
            raise ValueError(
                f'DESeq2 needs expression, and {params["model"]} gives a {params["output"]}. Use "paired".'
            )
        if (self.method == "deseq2" or self.by_sample) and len(self.samples.categories) < 2:
            raise ValueError(
                "A test of samples needs biological replicates: sample_key= must name a column with at "
                "least two donors "
                'or animals. Cells are not replicates of each other; to test cells, use "paired" without sample_key.'
            )

    def strata_of(self, group: str) -> range:
        n_samples = len(self.samples.categories)
        first = self.groups.categories.get_loc(group) * n_samples
        return range(first, first + n_samples)

    def in_group(self, group: str) -> np.ndarray:
        """Which cells are tested as part of `group`."""
        return np.isin(self.strata, self.strata_of(group))

    def reach(self, sizes: np.ndarray) -> pd.DataFrame:
        """For each edit and group, the cells chosen and reached, from edit `sizes` (edits, cells)."""
        n_groups, codes, labelled = len(self.groups.categories), self.groups.codes, self.strata >= 0
        reached = np.array([np.bincount(codes[labelled & (row > 0)], minlength=n_groups) for row in sizes])
        if sizes.any() and not reached.any():
            raise ValueError("None of the cells that the edit reached has a label in groupby and sample_key.")
        # An edit that changes nothing, such as alpha = 1, has a table too: all zeros, for the groups that others reach.
        stand_in = reached.any(0) if reached.any() else np.ones(n_groups, bool)
        return pd.DataFrame(
            {
                "edit": np.repeat(np.arange(len(sizes)), n_groups),
                "group": np.tile(self.groups.categories.to_numpy(object), len(sizes)),
                "n_cells": np.tile(np.bincount(codes[labelled], minlength=n_groups), len(sizes)),
                "n_reached": reached.ravel(),
                "tested": np.where(reached.any(1, keepdims=True), reached > 0, stand_in).ravel(),
            }
        )


def labels_of(target: Target, name: str | None, chosen: np.ndarray) -> pd.Categorical:
    """The chosen cells' labels, and none for the others."""
    labels = (
        target.labels(name) if name is not None else pd.Categorical.from_codes(np.zeros(len(chosen), int), [UNGROUPED])
    )
    labels = pd.Categorical.from_codes(np.where(chosen, labels.codes, -1), labels.categories).remove_unused_categories()
    if not len(labels.categories):
        raise ValueError(f"obs[{name!r}] has no value in any chosen cell.")
    return labels.rename_categories({"": "(blank)"})
