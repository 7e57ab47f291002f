"""Finding the counts among an AnnData's matrices."""

from collections.abc import Iterator

import numpy as np
from anndata import AnnData
from scipy import sparse

from scsteer._messages import unknown
from scsteer.data.counts.counts import Counts, sample_rows
from scsteer.data.counts.scale import Verdict, judge
from scsteer.data.counts.source import Source, layer_source, raw_source
from scsteer.data.counts.transforms import LOGS, with_data

_COUNT_LAYERS = ("counts", "count", "raw_counts", "counts_raw", "rawcounts", "umi_counts", "umis", "umi", "raw")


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
    sample = sample_rows(adata.n_obs)
    if layer is not None:
        source = _named_source(adata, layer)
        verdict = _judge(source, sample)
        if verdict.problem and not verdict.doubtful:
            raise _no_counts(adata, [(source, verdict)], sample)
        return _counts(adata, source, verdict)

    judged = []
    for group in _candidates(adata):
        usable = []
        for source in group:
            verdict = _judge(source, sample)
            judged.append((source, verdict))
            if not verdict.problem and not verdict.empty:
                usable.append((source, verdict))
                if not verdict.transform and (not verdict.fractional or source.label.startswith("layers")):
                    return _counts(adata, source, verdict)
        if usable:
            return _counts(adata, *min(usable, key=lambda pair: pair[1].fractional))
    if judged and all(verdict.empty for _, verdict in judged):  # unfiltered droplets can fill the whole sample
        return _counts(adata, *judged[0])
    raise _no_counts(adata, judged, sample)


def own_totals(adata: AnnData, counts: Counts, columns: np.ndarray) -> np.ndarray | None:
    """Each cell's sum over some `columns` of `var` on the scale of a log-normalised `X`, if it was cut to some genes.

    None for any other `X`, and where the counts have the genes that were cut.
    """
    source = layer_source(adata, None)
    if source is None or (counts.in_var < 0).any():
        return None
    sample = source.read(sample_rows(adata.n_obs))
    if (transform := judge(sample).transform) is None or not (transform.log and transform.size_factors):
        return None
    weights = np.isin(source.in_var, columns).astype(np.float32)

    def totals(cells: sparse.csr_array, weights: np.ndarray) -> np.ndarray:
        return with_data(cells, np.expm1(cells.data * LOGS[transform.log or ""])) @ weights

    low, high = np.quantile(totals(sample[np.diff(sample.indptr) > 0], np.ones_like(weights)), [0.1, 0.9])
    if high < 1.05 * low:
        return None
    parts = np.array_split(np.arange(adata.n_obs), adata.n_obs // 4096 + 1)
    return np.concatenate([totals(source.read(rows), weights) for rows in parts]).astype(np.float32)


def _counts(adata: AnnData, source: Source, verdict: Verdict) -> Counts:
    is_count_layer = source.label.lower() in [f'layers["{name}"]' for name in _COUNT_LAYERS]
    return Counts(source, verdict, adata.obs_names, layer_source(adata, None) if is_count_layer else None)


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
