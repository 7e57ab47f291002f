"""The cells that a fit is made on."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from scsteer.data.counts import Counts
from scsteer.data.genes import GeneIndex
from scsteer.features.survey import Survey, canonical_cells


@dataclass(frozen=True)
class Sample:
    """Cells in a random order that follows from their counts alone."""

    survey: Survey
    rows: np.ndarray
    counts: sparse.csr_array

    @classmethod
    def of(cls, counts: Counts, genes: GeneIndex, max_cells: int | None, seed: int, *, gene_tokens: bool) -> Self:
        rng = np.random.default_rng(seed)
        survey = Survey.of(counts, genes, max_cells or (4000 if gene_tokens else 20_000), rng)
        cells = counts.read(survey.sample)
        order = canonical_cells(cells)
        order = order[rng.permutation(len(order))]
        return cls(survey, survey.sample[order], cells[order])

    @property
    def held_out(self) -> np.ndarray:
        """The tenth of the rows that a gene-token model's dictionary is not trained on."""
        return self.rows[: -(-len(self.rows) // 10)]
