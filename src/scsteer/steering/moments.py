"""Float64 sums over the cells of each stratum: all that the paired test and DESeq2 read."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

BASELINE, CHANGE, CHANGE_SQUARED, BASELINE_COUNTS, STEERED_COUNTS = range(5)


@dataclass
class Moments:
    """For each stratum (a group within a sample), its number of cells and its sums (quantities, genes).

    They add up, across batches and across machines.
    """

    cells: dict[int, int] = field(default_factory=dict)
    sums: dict[int, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, baseline: Tensor, steered: Tensor, strata: np.ndarray, totals: np.ndarray | None = None) -> Self:
        """The sums of some cells. With their observed `totals`, also of their predicted counts. Stratum -1 is none."""
        present, sizes = np.unique(strata[strata >= 0], return_counts=True)
        if not len(present):
            return cls()
        if baseline.device.type == "mps":  # which has no float64
            baseline, steered = baseline.cpu(), steered.cpu()
        members = torch.from_numpy(present[:, None] == strata).to(baseline.device, torch.float64)
        change = (steered - baseline).double()
        sums = [(members.float() @ baseline).double(), members @ change, members @ change.square_()]
        if totals is not None:
            weights = members * torch.from_numpy(totals).to(members)
            sums += [weights @ shares(baseline).double(), weights @ shares(steered).double()]
        keys = present.tolist()
        stacked = torch.stack(sums, dim=1).cpu().numpy()
        return cls(dict(zip(keys, sizes.tolist(), strict=True)), dict(zip(keys, stacked, strict=True)))

    def __iadd__(self, other: "Moments") -> Self:
        for stratum, sums in other.sums.items():
            self.cells[stratum] = self.cells.get(stratum, 0) + other.cells[stratum]
            if stratum in self.sums:
                self.sums[stratum] += sums
            else:
                self.sums[stratum] = sums.copy()
        return self

    def stacked(self, strata: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
        """The cells (strata) and sums (strata, quantities, genes) of those `strata` that have a cell."""
        present = [stratum for stratum in strata if stratum in self.cells]
        return np.array([self.cells[s] for s in present]), np.array([self.sums[s] for s in present])

    def effect(self, strata: Iterable[int]) -> np.ndarray | None:
        """The mean of steered minus baseline over the cells of some strata, or None if they have none."""
        cells, sums = self.stacked(strata)
        return sums[:, CHANGE].sum(0) / cells.sum() if len(cells) else None


def shares(log_expression: Tensor) -> Tensor:
    """Each gene's share of its cell."""
    expression = log_expression.clamp(0, 80).expm1_()
    return expression.div_(expression.sum(1, keepdim=True).clamp_min(1e-30))
