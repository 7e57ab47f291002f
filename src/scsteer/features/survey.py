"""One pass over all the counts before a fit: what is expressed, and which cells to fit on."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from scsteer._messages import progress
from scsteer.data.counts import Counts
from scsteer.data.genes import GeneIndex
from scsteer.stats.sampling import at_most, leverage_scorer, weighted_sample

_PILOT_CELLS = 10_000
_DROPLET_COUNTS = 300


@dataclass(frozen=True)
class Survey:
    totals: np.ndarray
    mitochondrial: np.ndarray
    """Each cell's share of mitochondrial counts."""
    gene_totals: np.ndarray
    sample: np.ndarray
    """The sorted rows to fit on: never an empty cell, and rare states beyond their share."""

    @classmethod
    def of(cls, counts: Counts, genes: GeneIndex, max_cells: int, rng: np.random.Generator) -> Self:
        everyone = np.arange(counts.n_cells)
        leverage = None
        if counts.n_cells > max_cells:
            leverage = leverage_scorer(counts.read(at_most(everyone, _PILOT_CELLS, rng)), int(rng.integers(2**31)))
        is_mitochondrial = np.array([name[:3].upper() == "MT-" for name in genes.symbols], np.float32)
        totals, mitochondrial, weights = (np.zeros(counts.n_cells) for _ in range(3))
        gene_totals = np.zeros(len(genes.symbols))
        for rows, part in progress(counts.blocks(everyone), "Reading counts"):
            totals[rows], mitochondrial[rows] = part.sum(1), part @ is_mitochondrial
            gene_totals += part.sum(0)
            if leverage is not None:
                weights[rows] = leverage(part)
        sample = np.flatnonzero(totals > 0)
        if not len(sample):
            raise ValueError(f"Every count in {counts.origin} is zero.")
        _check_filtered(totals[sample])
        if len(sample) > max_cells:
            sample = sample[weighted_sample(weights[sample] + weights.mean(), max_cells, rng)]
        return cls(totals, mitochondrial / np.maximum(totals, 1e-30), gene_totals, sample)


def _check_filtered(totals: np.ndarray) -> None:
    """Shallow cells are cells. Droplets are known by lying far below the barcodes that hold the counts."""
    ordered = np.sort(totals)
    typical = ordered[np.searchsorted(np.cumsum(ordered), 0.75 * ordered.sum())]
    limit = min(typical / 10, _DROPLET_COUNTS)
    if (n_empty := int((totals < limit).sum())) > len(totals) / 3:
        raise ValueError(
            f"{n_empty:,} of the {len(totals):,} barcodes with counts have under {limit:.0f}, where a cell has about "
            f"{typical:,.0f}: they look like empty droplets. Use the filtered matrix, or run "
            f"sc.pp.filter_cells(adata, min_counts={max(limit, typical / 10):.0f}) first."
        )


def canonical_cells(counts: sparse.csr_array) -> np.ndarray:
    """An order of cells that follows from their counts alone, so that a fit does not depend on how a file is sorted."""
    values = counts.astype(np.float64)
    gene_totals = values.sum(0)
    return np.lexsort((np.round(values @ np.round(gene_totals), 3), np.diff(counts.indptr)))


def canonical_genes(counts: sparse.csr_array, min_cells: int) -> np.ndarray:
    """The genes detected in `min_cells` cells, in an order that owes nothing to their names or columns."""
    weights = np.random.default_rng(0).integers(2**20, size=counts.shape[0]).astype(np.float64)
    order = np.argsort(-(counts.T @ weights), kind="stable")
    return order[np.bincount(counts.indices, minlength=counts.shape[1])[order] >= min_cells]
