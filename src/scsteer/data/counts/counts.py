"""Reading counts, and checking every cell as it is read."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer.data.counts.scale import Verdict, judge, odd_cells
from scsteer.data.counts.source import Source
from scsteer.data.counts.transforms import Transform

_SAMPLE_RUNS, _RUN_LENGTH = 16, 16  # runs of neighbours, because a file gives up a whole chunk for any one cell
_READ_SIZE = 4096
_UNDO_BLOCK = 2**16  # values undone at a time, few enough to stay in the processor's cache


class Counts:
    """The counts of an AnnData's cells, wherever and however they are stored.

    Attributes
    ----------
    var
        The genes, RNA only. From `.raw` there may be more than in `adata.var`.
    in_var
        Each of those genes' position in `adata.var`, or -1.
    left_out
        The names of the columns that are no genes.
    origin
        Where the counts come from, and what is undone to get them.
    n_cells
        The number of cells.
    is_completed
        Whether some of the cells that were read had no counts in their layer, and took them from `X`.
    doubtful
        Whether they count as counts only because the user said so.
    """

    def __init__(self, source: Source, verdict: Verdict, obs_names: pd.Index, spare: Source | None = None) -> None:
        """`spare` has the same genes, and stands in for the cells that `source` lacks."""
        self.doubtful = bool(verdict.problem)
        self.is_completed = False
        self.var: pd.DataFrame = source.var
        self.in_var: np.ndarray = source.in_var
        self.left_out: pd.Index = source.var.index[:0] if source.others is None else source.others.var.index
        self.origin: str = f"{source.label}, with {verdict.transform} undone" if verdict.transform else source.label
        self.n_cells: int = len(obs_names)
        self._source, self._verdict, self._obs_names, self._spare = source, verdict, obs_names, spare

    def read(self, rows: np.ndarray) -> sparse.csr_array:
        """The counts of these cells (sorted, unique positions): float32, sorted indices, no duplicates or zeros."""
        rows = np.asarray(rows, dtype=np.int64)
        if not len(rows):
            return sparse.csr_array((0, len(self.var)), dtype=np.float32)
        if rows[0] < 0 or rows[-1] >= self.n_cells or (np.diff(rows) <= 0).any():
            raise IndexError(f"Rows must be sorted, unique and below {self.n_cells}.")
        cells = self._source.read(rows)
        if self._spare is not None:
            _clear_missing(cells)
        self._check(cells, rows)
        if self._verdict.transform:
            self._undo(self._verdict.transform, cells, rows)
        elif not self.doubtful and (odd := odd_cells(cells, mostly_whole=self._verdict.mostly_whole)):
            raise ValueError(
                f"{self._source.label} mixes cells that are counts with cells that are not: "
                f"{self._obs_names[rows[odd[0]]]!r} {odd[1]}. Put all the cells' original counts in layers['counts'], "
                "or leave such cells out."
            )
        cells.data = cells.data.astype(np.float32, copy=False)
        return cells if self._spare is None else self._completed(self._spare, cells, rows)

    def blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, sparse.csr_array]]:
        """Any number of cells, a part of `rows` and its counts at a time."""
        for part in np.split(rows, range(_READ_SIZE, len(rows), _READ_SIZE)):
            yield part, self.read(part)

    def others(self) -> "Counts | None":
        """The columns beside the genes, such as antibodies, if there are any and they hold counts."""
        if (source := self._source.others) is None:
            return None
        verdict = judge(source.read(sample_rows(self.n_cells)))
        return None if verdict.problem else Counts(source, verdict, self._obs_names)

    def _completed(self, spare: Source, cells: sparse.csr_array, rows: np.ndarray) -> sparse.csr_array:
        """An outer join leaves a layer empty for the samples that did not have it."""
        empty = np.flatnonzero(np.diff(cells.indptr) == 0)
        if not len(empty) or not (values := spare.read(rows[empty])).nnz:
            return cells
        if not (verdict := judge(values)).problem:
            found = Counts(spare, verdict, self._obs_names).read(rows[empty]).tocoo()
            self.is_completed = True
            return cells + sparse.csr_array((found.data, (empty[found.row], found.col)), cells.shape)
        # Scaling gives truly empty cells values too, but all the same ones.
        if np.ptp(values.power(2).sum(1)) > 0:
            raise ValueError(
                f"{self._source.label} is empty for cells such as {self._obs_names[rows[empty[0]]]!r}, as after an "
                f"outer join, and their {spare.label} {verdict.problem}. Put all the cells' original counts in "
                "layers['counts']."
            )
        return cells

    def _check(self, cells: sparse.csr_array, rows: np.ndarray) -> None:
        if cells.nnz and not (cells.data.min() > 0 and cells.data.max() < np.inf):
            first = np.argmin((cells.data > 0) & (cells.data < np.inf))
            cell = self._obs_names[rows[np.searchsorted(cells.indptr, first, side="right") - 1]]
            raise ValueError(
                f"{self._source.label} has {cells.data[first]:g} for cell {cell!r} and gene "
                f"{self.var.index[cells.indices[first]]!r}. Counts must be finite and not negative: "
                "correct the value, or name the layer that holds the counts with layer=."
            )

    def _undo(self, transform: Transform, cells: sparse.csr_array, rows: np.ndarray) -> None:
        edges = [0, *(np.flatnonzero(np.diff(cells.indptr[:-1] // _UNDO_BLOCK)) + 1), len(rows)]
        for start, stop in pairwise(edges):
            counts, recovered = transform.undo(cells[start:stop])
            if not recovered.all():
                cell = self._obs_names[rows[start + recovered.argmin()]]
                raise ValueError(
                    f"Undoing {transform} in {self._source.label} gives whole numbers for other cells but not for "
                    f"{cell!r}. Put the original counts in layers['counts'], or leave that cell out."
                )
            cells.data[cells.indptr[start] : cells.indptr[stop]] = counts


def _clear_missing(cells: sparse.csr_array) -> None:
    """An outer join fills a dense layer with NaN."""
    for row in np.flatnonzero(np.diff(cells.indptr) == cells.shape[1]):
        values = cells.data[cells.indptr[row] : cells.indptr[row + 1]]
        if np.isnan(values).all():
            values[:] = 0
    if not cells.data.all():
        cells.eliminate_zeros()


def sample_rows(n_cells: int) -> np.ndarray:
    """The cells by which a matrix is first judged."""
    starts = np.linspace(0, max(n_cells - _RUN_LENGTH, 0), _SAMPLE_RUNS).astype(np.int64)
    rows = np.unique(starts[:, None] + np.arange(_RUN_LENGTH))
    return rows[rows < n_cells]
