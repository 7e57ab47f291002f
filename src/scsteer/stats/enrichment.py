"""Enrichment of gene lists in terms, against one background of genes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer._messages import unknown

MIN_OVERLAP = 2


@dataclass(frozen=True)
class Terms:
    """Gene sets cut down to a background: `weights` is (terms, background genes)."""

    ids: np.ndarray
    names: np.ndarray
    weights: sparse.csr_array

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def members(self) -> sparse.csr_array:
        w = self.weights
        return sparse.csr_array((np.ones(w.nnz, np.float32), w.indices, w.indptr), shape=w.shape)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.weights.indptr)

    def take(self, rows: Sequence[int] | np.ndarray) -> "Terms":
        return Terms(self.ids[rows], self.names[rows], self.weights[rows])

    def genes_of(self, row: int) -> np.ndarray:
        return self.weights.indices[self.weights.indptr[row] : self.weights.indptr[row + 1]]

    def mean_effects(self, effects: np.ndarray) -> np.ndarray:
        """The mean over each term's genes: from (rows, genes) to (rows, terms)."""
        return (self.members @ effects.T).T / np.maximum(self.sizes, 1)

    def find(self, text: str) -> np.ndarray:
        """The term with this name or id, or else those whose names contain it, whatever the case."""
        wanted = " ".join(str(text).split()).casefold()
        names = [name.casefold() for name in self.names]
        for found in (
            np.flatnonzero(self.names == text),
            [row for row, name in enumerate(names) if wanted in (name, self.ids[row].casefold())],
            [row for row, name in enumerate(names) if wanted and wanted in name],
        ):
            if len(found):
                return np.asarray(found)
        raise unknown("term", text, self.names)

    def find_one(self, text: str) -> int:
        found = self.find(text)
        if len(found) > 1:
            shortest = sorted(self.names[found], key=len)[:5]
            raise ValueError(f"{len(found)} terms match {text!r}. Name one in full, such as one of {shortest}.")
        return int(found[0])


def as_matrix(lists: Sequence[np.ndarray], n_genes: int) -> sparse.csr_array:
    """Gene lists as rows of ones."""
    ends = np.cumsum([0, *map(len, lists)])
    genes = np.concatenate([np.zeros(0, np.int64), *lists])
    return sparse.csr_array((np.ones(len(genes), np.float32), genes, ends), shape=(len(lists), n_genes))


def over_representation(lists: Sequence[np.ndarray], terms: Terms, *, by_decoupler: bool = False) -> pd.DataFrame:
    """One-sided Fisher tests: a row for each `list` and `term` (both positions) that share two genes, best first.

    `pval_adj` is Benjamini–Hochberg's over all the terms, the rest counted at p = 1.
    """
    from scipy.stats import hypergeom

    n_genes = terms.weights.shape[1]
    shared = (as_matrix(lists, n_genes) @ terms.members.T).tocoo()
    kept = shared.data >= MIN_OVERLAP
    table = pd.DataFrame({"list": shared.row[kept], "term": shared.col[kept], "overlap": shared.data[kept]}, dtype=int)
    table["size"] = terms.sizes[table["term"]]

    # A p-value follows from three counts, and few combinations of them occur.
    lengths = np.array([len(genes) for genes in lists], dtype=int)[table["list"]]
    counts = np.ravel_multi_index((table["overlap"], table["size"], lengths), (n_genes + 1,) * 3)
    _, first, inverse = np.unique(counts, return_index=True, return_inverse=True)
    distinct = table.iloc[first]
    if by_decoupler:
        pvals = _query_set(distinct, lists, terms)
    else:
        pvals = hypergeom.sf(distinct["overlap"] - 1, n_genes, distinct["size"], lengths[first])
    table["pval"] = pvals[inverse]

    table = table.sort_values(["list", "pval", "term"], ignore_index=True)
    scaled = table["pval"] * len(terms) / (table.groupby("list").cumcount() + 1)
    table["pval_adj"] = scaled[::-1].groupby(table["list"]).cummin().clip(upper=1.0)
    return table


def _query_set(pairs: pd.DataFrame, lists: Sequence[np.ndarray], terms: Terms) -> np.ndarray:
    import decoupler as dc

    pvals = np.ones(len(pairs))
    for position, rows in pairs.groupby("list").indices.items():
        # query_set scans its whole net once a term, so it is given a few terms at a time.
        for part in np.array_split(rows, -(-len(rows) // 40)):
            net = terms.members[pairs["term"].to_numpy()[part]].tocoo()
            found = dc.mt.query_set(
                lists[position].astype(str).tolist(),
                pd.DataFrame({"source": net.row.astype(str), "target": net.col.astype(str)}),
                alternative="greater",
                n_bg=int(terms.weights.shape[1]),
                tmin=0,
            )
            pvals[part[found["source"].to_numpy().astype(int)]] = found["pval"]
    return pvals


def activities(effects: np.ndarray, terms: Terms, method: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A decoupler method's scores and adjusted p-values (rows, terms) for signed `effects` (rows, genes)."""
    import decoupler as dc

    edges = terms.weights.tocoo()
    net = pd.DataFrame({"source": edges.row.astype(str), "target": edges.col.astype(str), "weight": edges.data})
    data = pd.DataFrame(effects).rename(index=str, columns=str)
    run = getattr(dc.mt, method)
    seeded = {"seed": seed + 1} if method in ("gsea", "waggr") else {}
    try:
        scores, adjusted = run(data, net, tmin=0, empty=False, **seeded)
    except (np.linalg.LinAlgError, AssertionError) as error:
        raise ValueError(
            f'decoupler\'s {method!r} cannot fit these {len(terms):,} gene sets ({error}). "mlm" needs few sets that '
            'overlap little; for GO use "ulm".'
        ) from error
    columns = np.arange(len(terms)).astype(str)
    return scores.reindex(columns=columns).to_numpy(float), adjusted.reindex(columns=columns).to_numpy(float)


def overlap_genes(terms: Terms, rows: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Which of a list's `genes` each of some terms has (rows, genes)."""
    return terms.members[rows][:, genes].toarray() > 0


def themes(overlaps: np.ndarray) -> np.ndarray:
    """For terms in order, best first, the first term that rests on mostly the same genes: often the term itself."""
    shared = overlaps.astype(np.float32) @ overlaps.T.astype(np.float32)
    sizes = shared.diagonal()
    alike = 2 * shared > np.minimum(sizes[:, None], sizes) + 0.5 * np.abs(sizes[:, None] - sizes)
    leaders = np.full(len(overlaps), -1)
    for term in range(len(overlaps)):
        if leaders[term] < 0:
            leaders[(leaders < 0) & alike[term]] = term
            leaders[term] = term
    return leaders


def unrelated(overlaps: np.ndarray) -> list[int]:
    """Of terms in order, best first, those that open a programme: no better term shares a third of their genes."""
    shared = overlaps.astype(np.float32) @ overlaps.T.astype(np.float32)
    related = np.tril(3 * shared >= shared.diagonal()[:, None], -1)
    return np.flatnonzero(~related.any(1)).tolist()
