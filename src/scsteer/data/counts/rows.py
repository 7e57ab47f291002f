"""Reading rows from every kind of matrix that AnnData holds, in memory that follows the rows asked for."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from anndata.abc import CSCDataset, CSRDataset
from scipy import sparse

RowReader = Callable[[np.ndarray], sparse.csr_array]
"""From sorted, unique row numbers (at least one) to a fresh matrix that shares no memory with its source."""

BLOCK = 2**22  # values handled at a time
COLUMN_BLOCK = 2**24  # values turned from columns to rows at a time
_MIN_GAP = 2**12  # reading this many unwanted values costs about as much as another call to the file
_TALL = 20_000  # a Dask chunk with more rows than this is too large to load again for every read


def row_reader(matrix: Any) -> RowReader:
    """A reader for a NumPy, SciPy, Dask, HDF5 or zarr matrix."""
    if isinstance(matrix, CSRDataset):
        return _csr_on_disk(matrix)
    if isinstance(matrix, CSCDataset):
        return _Transposed(_column_blocks(matrix, matrix.group["indptr"][...]))
    if sparse.issparse(matrix):
        if matrix.format == "csc":
            return _Transposed(_column_blocks(matrix, matrix.indptr))
        by_row = matrix.tocsr()
        return lambda rows: sparse.csr_array(by_row[rows])
    if hasattr(matrix, "to_delayed"):
        return _dask(matrix)
    return _dense(matrix.to_numpy() if hasattr(matrix, "to_numpy") else matrix)


def stack(blocks: list[sparse.csr_array]) -> sparse.csr_array:
    return blocks[0] if len(blocks) == 1 else sparse.vstack(blocks, format="csr")


def _as_csr(block: Any) -> sparse.csr_array:
    if sparse.issparse(block):
        return sparse.csr_array(block)
    block = np.asarray(block)
    present = block != 0
    values = block[present].astype(np.result_type(block.dtype, np.float32), copy=False)
    columns = np.broadcast_to(np.arange(block.shape[1], dtype=np.int32), block.shape)[present]
    starts = np.r_[0, np.cumsum(np.count_nonzero(present, axis=1))]
    return sparse.csr_array(
        (values, columns, starts.astype(np.int32 if block.size < 2**31 else int)), shape=block.shape
    )


def _runs(rows: np.ndarray, starts: np.ndarray, stops: np.ndarray, max_gap: int) -> list[np.ndarray]:
    """The rows in groups that one bounded read covers, given where each row's values start and stop."""
    apart = (starts[1:] - stops[:-1] > max(max_gap, _MIN_GAP)) | (np.diff(starts // BLOCK) > 0)
    return np.split(rows, np.flatnonzero(apart) + 1)


def _chunk_length(stored: Any) -> int:
    """How much of the first axis has to be decompressed to get at any of it."""
    compressed = getattr(stored, "compression", "zarr") is not None
    return stored.chunks[0] if compressed and getattr(stored, "chunks", None) else 0


def _dense(matrix: Any) -> RowReader:
    width = matrix.shape[1]

    def read(rows: np.ndarray) -> sparse.csr_array:
        if isinstance(matrix, np.ndarray):
            parts = np.array_split(rows, len(rows) * width // BLOCK + 1)
            return stack([_as_csr(matrix[part]) for part in parts])
        runs = _runs(rows, rows * width, (rows + 1) * width, _chunk_length(matrix) * width)
        return stack([_as_csr(matrix[run[0] : run[-1] + 1][run - run[0]]) for run in runs])

    return read


def _csr_on_disk(matrix: CSRDataset) -> RowReader:
    data, indices = matrix.group["data"], matrix.group["indices"]
    indptr = matrix.group["indptr"][...].astype(np.int64)

    def read(rows: np.ndarray) -> sparse.csr_array:
        values, columns = [], []
        for run in _runs(rows, indptr[rows], indptr[rows + 1], _chunk_length(data)):
            start, stop = indptr[run[0]], indptr[run[-1] + 1]
            wanted: Any = slice(None)
            if len(run) <= run[-1] - run[0]:
                is_wanted = np.zeros(run[-1] - run[0] + 1, dtype=bool)
                is_wanted[run - run[0]] = True
                wanted = np.repeat(is_wanted, np.diff(indptr[run[0] : run[-1] + 2]))
            values.append(data[start:stop][wanted])
            columns.append(indices[start:stop][wanted])
        starts = np.r_[0, np.cumsum(indptr[rows + 1] - indptr[rows])]
        starts = starts.astype(np.int32 if starts[-1] < 2**31 else int)
        parts = (np.concatenate(values), np.concatenate(columns, dtype=starts.dtype), starts)
        return sparse.csr_array(parts, shape=(len(rows), matrix.shape[1]))

    return read


def _dask(matrix: Any) -> RowReader:
    chunks = matrix.to_delayed()
    if max(matrix.chunks[0]) > _TALL and chunks.shape[1] > 1:
        return _Transposed(stack([_as_csr(chunk.compute()) for chunk in column]) for column in chunks.T)
    edges = np.cumsum([0, *matrix.chunks[0]])

    def read(rows: np.ndarray) -> sparse.csr_array:
        bands = []
        for band, start, wanted in zip(chunks, edges, np.split(rows, np.searchsorted(rows, edges[1:-1])), strict=False):
            if len(wanted):
                parts = [_as_csr(chunk.compute()[wanted - start]) for chunk in band]
                bands.append(sparse.hstack(parts, format="csr"))
        return stack(bands)

    return read


def _column_blocks(matrix: Any, indptr: np.ndarray) -> Iterator[sparse.csr_array]:
    edges = [0, *(np.flatnonzero(np.diff(indptr[:-1] // COLUMN_BLOCK)) + 1).tolist(), matrix.shape[1]]
    for start, stop in pairwise(edges):
        yield sparse.csr_array(matrix[:, start:stop])


class _Transposed:
    """Reads rows of a matrix that is stored by column, where any one row costs a pass over all of it.

    So it makes that pass once. Each block of columns is turned to rows, and all but the last go to a temporary file.
    """

    def __init__(self, blocks: Iterable[sparse.csr_array]) -> None:
        self._spilled: list[tuple[tuple[int, int], list[dict[str, Any]]]] = []
        remaining = iter(blocks)
        self._last = next(remaining)
        for block in remaining:
            self._spill(self._last)
            self._last = block

    def _spill(self, block: sparse.csr_array) -> None:
        if not self._spilled:
            self._file = tempfile.TemporaryFile(prefix="scsteer-")  # noqa: SIM115 (it lives as long as the reader)
            weakref.finalize(self, self._file.close)
        places = []
        try:
            for array in (block.data, block.indices, block.indptr):
                self._file.write(bytes(-self._file.tell() % 8))  # keeps the arrays aligned
                places.append({"offset": self._file.tell(), "dtype": array.dtype, "shape": array.shape})
                self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"The counts are stored by column (CSC), and a copy by row could not be written to "
                f"{tempfile.gettempdir()}: {error}. Set TMPDIR to a larger disk, or save the counts as CSR."
            ) from error
        self._spilled.append((block.shape, places))

    def __call__(self, rows: np.ndarray) -> sparse.csr_array:
        # Mapped anew each time, so that only one block's pages count as this process's memory.
        parts = [
            sparse.csr_array(tuple(np.memmap(self._file, mode="r", **place) for place in places), shape=shape)[rows]
            for shape, places in self._spilled
        ]
        return sparse.hstack([*parts, self._last[rows]], format="csr")
