"""Enrichment of gene lists in terms, against one background of genes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer.genesets.sets import GeneSets

MIN_OVERLAP = 2


def as_matrix(lists: Sequence[np.ndarray], n_genes: int) -> sparse.csr_array:
    """Gene lists as rows of ones."""
    ends = np.cumsum([0, *map(len, lists)])
    genes = np.concatenate([np.zeros(0, np.int64), *lists])
    return sparse.csr_array((np.ones(len(genes), np.float32), genes, ends), shape=(len(lists), n_genes))


def over_representation(lists: Sequence[np.ndarray], terms: GeneSets, *, n_by_decoupler: int = 0) -> pd.DataFrame:
    """One-sided Fisher tests: a row for each `list` and `term` (both positions) that share two genes, best first.

    `pval_adj` is Benjamini–Hochberg's over all the terms, the rest counted at p = 1. decoupler tests each list's
    leading terms. It would take minutes over all of GO, so the others get the same test as a hypergeometric tail.
    """
    from scipy.stats import hypergeom

    n_genes = len(terms.genes)
    shared = (as_matrix(lists, n_genes) @ terms.unweighted.T).tocoo()
    kept = shared.data >= MIN_OVERLAP
    table = pd.DataFrame({"list": shared.row[kept], "term": shared.col[kept], "overlap": shared.data[kept]}, dtype=int)
    table["size"] = terms.sizes[table["term"]]

    # A p-value follows from three counts, and few combinations of them occur.
    lengths = np.array([len(genes) for genes in lists], dtype=int)[table["list"]]
    counts = np.ravel_multi_index((table["overlap"], table["size"], lengths), (n_genes + 1,) * 3)
    _, first, inverse = np.unique(counts, return_index=True, return_inverse=True)
    distinct = table.iloc[first]
    table["pval"] = hypergeom.sf(distinct["overlap"] - 1, n_genes, distinct["size"], lengths[first])[inverse]

    table = table.sort_values(["list", "pval", "term"], ignore_index=True)
    for position, leading in table.groupby("list").head(n_by_decoupler).groupby("list"):
        table.loc[leading.index, "pval"] = _query_set(lists[position], terms, leading["term"].to_numpy())
    scaled = table["pval"] * len(terms) / (table.groupby("list").cumcount() + 1)
    table["pval_adj"] = scaled[::-1].groupby(table["list"]).cummin().clip(upper=1.0)
    return table


def _query_set(genes: np.ndarray, terms: GeneSets, rows: np.ndarray) -> np.ndarray:
    import decoupler as dc

    members = terms.unweighted[rows].tocoo()
    net = pd.DataFrame({"source": members.row.astype(str), "target": members.col.astype(str)})
    found = dc.mt.query_set(genes.astype(str).tolist(), net, alternative="greater", n_bg=len(terms.genes), tmin=0)
    return found.set_index("source").loc[np.arange(len(rows)).astype(str), "pval"].to_numpy()


def activities(effects: np.ndarray, terms: GeneSets, method: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """A decoupler method's scores and adjusted p-values (rows, terms) for signed `effects` (rows, genes)."""
    import decoupler as dc

    edges = terms.members.tocoo()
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


def overlap_genes(terms: GeneSets, rows: np.ndarray, genes: np.ndarray) -> np.ndarray:
    """Which of a list's `genes` each of some terms has (rows, genes)."""
    return terms.unweighted[rows][:, genes].toarray() > 0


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
