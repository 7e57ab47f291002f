"""Finding the counts among an AnnData's matrices."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scsteer._messages import unknown
from scsteer.data.counts.scale import Transform, Verdict, judge
from scsteer.data.counts.source import Source, layer_source, raw_source

_COUNT_LAYERS = ("counts", "count", "raw_counts", "counts_raw", "rawcounts", "umi_counts", "umis", "umi", "raw")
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
    origin
        Where the counts come from, and what is undone to get them.
    n_cells
        The number of cells.
    doubtful
        Whether they count as counts only because the user said so.
    """

    def __init__(
        self, source: Source, transform: Transform | None, obs_names: pd.Index, *, doubtful: bool = False
    ) -> None:
        self.doubtful = doubtful
        self.var: pd.DataFrame = source.var
        self.in_var: np.ndarray = source.in_var
        self.origin: str = f"{source.label}, with {transform} undone" if transform else source.label
        self.n_cells: int = len(obs_names)
        self._source, self._transform, self._obs_names = source, transform, obs_names

    def read(self, rows: np.ndarray) -> sparse.csr_array:
        """The counts of these cells (sorted, unique positions): float32, sorted indices, no duplicates or zeros."""
        rows = np.asarray(rows, dtype=np.int64)
        if not len(rows):
            return sparse.csr_array((0, len(self.var)), dtype=np.float32)
        if rows[0] < 0 or rows[-1] >= self.n_cells or (np.diff(rows) <= 0).any():
            raise IndexError(f"Rows must be sorted, unique and below {self.n_cells}.")
        cells = self._source.read(rows)
        self._check(cells, rows)
        if self._transform:
            self._undo(self._transform, cells, rows)
        cells.data = cells.data.astype(np.float32, copy=False)
        return cells

    def blocks(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, sparse.csr_array]]:
        """Any number of cells, a part of `rows` and its counts at a time."""
        for part in np.split(rows, range(_READ_SIZE, len(rows), _READ_SIZE)):
            yield part, self.read(part)

    def others(self) -> "Counts | None":
        """The columns beside the genes, such as antibodies, if there are any and they hold counts."""
        if (source := self._source.others) is None or (verdict := _judge(source, _sample(self.n_cells))).problem:
            return None
        return Counts(source, verdict.transform, self._obs_names)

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


def find_counts(adata: AnnData, layer: str | None = None) -> Counts:
    """Find the counts, judging by a sample of cells.

    Parameters
    ----------
    adata
        In memory, backed or lazy, or a view of any of those. It is never changed.
    layer
        The layer that holds the counts, or ``"X"`` or ``"raw"``. By default the best of ``layers["counts"]``, `X`
        and `.raw`: the one with the most genes, then the one that needs the least undoing.
    """
    if not adata.n_obs or not adata.n_vars:
        raise ValueError(f"There is nothing to work on: the object has {adata.n_obs} cells and {adata.n_vars} genes.")
    sample = _sample(adata.n_obs)
    if layer is not None:
        source = _named_source(adata, layer)
        verdict = _judge(source, sample)
        if verdict.problem and not verdict.doubtful:
            raise _no_counts(adata, [(source, verdict)], sample)
        return Counts(source, verdict.transform, adata.obs_names, doubtful=bool(verdict.problem))

    judged = []
    for group in _candidates(adata):
        usable = []
        for source in group:
            verdict = _judge(source, sample)
            judged.append((source, verdict))
            if not verdict.problem and not verdict.empty:
                usable.append((source, verdict))
                if not verdict.transform and (not verdict.fractional or source.label.startswith("layers")):
                    return Counts(source, None, adata.obs_names)
        if usable:
            source, verdict = min(usable, key=lambda pair: pair[1].fractional)
            return Counts(source, verdict.transform, adata.obs_names)
    if judged and all(verdict.empty for _, verdict in judged):  # unfiltered droplets can fill the whole sample
        return Counts(judged[0][0], None, adata.obs_names)
    raise _no_counts(adata, judged, sample)


def _sample(n_cells: int) -> np.ndarray:
    starts = np.linspace(0, max(n_cells - _RUN_LENGTH, 0), _SAMPLE_RUNS).astype(np.int64)
    rows = np.unique(starts[:, None] + np.arange(_RUN_LENGTH))
    return rows[rows < n_cells]


def _judge(source: Source, sample: np.ndarray) -> Verdict:
    if (source.in_var < 0).all():
        return Verdict(problem="has none of the genes of var (give both the same gene names)")
    return judge(source.read(sample))


def _users_layers(adata: AnnData) -> list[str]:
    """The layers without scsteer's own, which are model output."""
    names = [name for name in adata.layers if name is not None]
    keys = [key for key in adata.uns if f"{key}_baseline" in names]
    return [name for name in names if name not in keys and name.removesuffix("_baseline") not in keys]


def _candidates(adata: AnnData) -> Iterator[list[Source]]:
    """The places where counts are kept, in groups with the same genes, the group with the most genes first."""
    by_lower = {name.lower(): name for name in sorted(_users_layers(adata))}
    names = [*(by_lower[name] for name in _COUNT_LAYERS if name in by_lower), None]
    sources = [source for name in names if (source := layer_source(adata, name))]
    raw = raw_source(adata)
    if raw is None:
        yield sources
        return
    n_genes = len(sources[0].var) if sources else 0
    n_shared = (raw.in_var >= 0).sum()
    if n_shared < 0.9 * n_genes or len(raw.var) < n_genes:
        yield from (sources, [raw])
    elif len(raw.var) > n_genes:
        yield from ([raw], sources)
    else:
        yield [*sources, raw]


def _named_source(adata: AnnData, layer: str) -> Source:
    layers = _users_layers(adata)
    if layer in layers:
        source = layer_source(adata, layer)
    elif layer in adata.layers:
        raise ValueError(f"The layer {layer!r} is scsteer's own model output, not counts. Leave layer= out.")
    else:
        source = layer_source(adata, None) if layer == "X" else raw_source(adata) if layer == "raw" else None
    if source is None:
        places = {"X": layer_source(adata, None), "raw": adata.raw}
        raise unknown("layer", layer, [*layers, *(name for name, place in places.items() if place is not None)])
    return source


def _no_counts(adata: AnnData, judged: list[tuple[Source, Verdict]], sample: np.ndarray) -> ValueError:
    """Says what each matrix holds instead, and which argument would help."""
    reasons = "; ".join(f"{source.label} {verdict.problem or 'holds only zeros'}" for source, verdict in judged)
    seen = {source.label: verdict for source, verdict in judged}
    places = {name: layer_source(adata, name) for name in _users_layers(adata)}
    places = {"X": layer_source(adata, None), "raw": raw_source(adata)} | places
    verdicts = {name: seen.get(place.label) or _judge(place, sample) for name, place in places.items() if place}
    likely = [f"layer={name!r}" for name, verdict in verdicts.items() if not verdict.problem and not verdict.empty]
    possible = [f"layer={name!r}" for name, verdict in verdicts.items() if verdict.doubtful]
    if likely:
        advice = f"Pass {' or '.join(likely)}, which looks like counts."
    elif possible:
        advice = f"If those are counts, pass {' or '.join(possible)}. If not, put the counts in layers['counts']."
    else:
        advice = "Put the original counts in layers['counts']."
    return ValueError(f"Found no counts: {reasons or 'the object has no X'}. {advice}")
