"""A contrast that was really measured, on the scale of a result's effects."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch

from scsteer._messages import unknown, warn
from scsteer.data.counts import Counts
from scsteer.data.target import Target
from scsteer.features.fit import GroupSums
from scsteer.stats.differential import deseq2_test
from scsteer.stats.features import group_sums
from scsteer.stats.sampling import log_normalised

MIN_CELLS = 3


@dataclass(frozen=True)
class Contrast:
    """The `strata` that have cells (group, condition, sample, `treated`, `n_cells`), and each cell's `codes`."""

    strata: pd.DataFrame
    codes: np.ndarray
    condition: str
    by_sample: bool

    @classmethod
    def of(
        cls,
        target: Target,
        groups: pd.Categorical,
        condition_key: str,
        reference: object,
        condition: object,
        sample_key: str | None,
    ) -> Self:
        conditions = target.labels(condition_key)
        for name in (reference, condition):
            if name is not None and str(name) not in conditions.categories:
                raise unknown(f"condition in obs[{condition_key!r}]", name, conditions.categories)
        candidates = conditions.categories if condition is None else [str(condition)]
        others = [name for name in candidates if name != str(reference)]
        if len(others) != 1:
            raise ValueError(
                f"Name one condition to compare with {reference!r}, as condition=: obs[{condition_key!r}] has "
                f"{list(conditions.categories)}."
            )
        samples = (
            target.labels(sample_key) if sample_key else pd.Categorical.from_codes(np.zeros(len(groups), int), ["all"])
        )
        cells = pd.DataFrame(
            {"group": groups, "condition": conditions.set_categories([str(reference), *others]), "sample": samples}
        )
        grouped = cells.groupby(list(cells), observed=True)
        strata = grouped.size().rename("n_cells").reset_index()
        strata = strata.astype(dict.fromkeys(cells, object)).assign(
            treated=lambda table: table["condition"] == others[0]
        )
        return cls(strata, grouped.ngroup().fillna(-1).to_numpy(int), others[0], sample_key is not None)

    def changes(self, cells: Counts, columns: np.ndarray, groups: list[str]) -> dict[str, pd.DataFrame]:
        """For those `groups` that have both conditions, the measured change in each of some `columns`."""
        counts, logs = np.zeros((2, len(self.strata), len(columns)))
        for rows, part in cells.blocks(np.flatnonzero(self.codes >= 0)):
            for total, values in ((counts, part), (logs, log_normalised(part))):
                total += group_sums(values, self.codes[rows], len(self.strata))[:, columns]
        tables, untested = {}, []
        for group in groups:
            own = self.strata[self.strata["group"] == group]
            sides = [own[own["treated"] == side] for side in (False, True)]
            if min(side["n_cells"].sum() for side in sides) < MIN_CELLS:
                continue
            before, after = (logs[side.index].sum(0) / side["n_cells"].sum() for side in sides)
            tables[group] = pd.DataFrame({"observed": after - before})
            if self.by_sample and (tested := _deseq2(own[own["n_cells"] >= MIN_CELLS], counts)) is not None:
                tables[group][["logfoldchange", "pval_adj"]] = tested
            elif self.by_sample:
                untested.append(group)
        if untested:
            warn(
                f"The groups {untested} have under two samples of {MIN_CELLS} cells in a condition, so "
                "DESeq2 skips them."
            )
        if not tables:
            raise ValueError(f"No group that the edit reached has {MIN_CELLS} cells in each condition.")
        return tables

    def activity(self, sums: GroupSums, features: np.ndarray) -> pd.DataFrame:
        """The features' mean activation, and the share of cells where they fire, in each stratum."""
        sizes = self.strata[["n_cells"]].to_numpy()
        activation, share = sums["sums"][:, features] / sizes, sums["firing"][:, features] / sizes
        table = (
            self.strata.drop(columns="treated").loc[np.tile(self.strata.index, len(features))].reset_index(drop=True)
        )
        return table.assign(
            feature=np.repeat(features, len(self.strata)), activation=activation.T.ravel(), share=share.T.ravel()
        )


def _deseq2(strata: pd.DataFrame, counts: np.ndarray) -> np.ndarray | None:
    """Paired where at least two samples have both conditions, and as independent samples where they do not."""
    from scipy.stats import false_discovery_control

    paired = strata[strata.duplicated("sample", keep=False)]
    used = paired if len(paired) >= 4 else strata
    if min(used["treated"].sum(), (~used["treated"]).sum()) < 2:
        return None
    pairs = pd.factorize(used["sample"])[0] if used is paired else None
    table = deseq2_test(
        counts[used.index], used["treated"].to_numpy(), pairs, lfc_null=0, n_cpus=torch.get_num_threads()
    )
    return np.column_stack([table["logfoldchange"], false_discovery_control(table["pval"])])
