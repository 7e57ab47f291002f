"""From activations to each feature's genes, and from those to the feature graph."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scsteer.stats.enrichment import as_matrix

MAX_GENES = 100
MIN_COMPONENT = 3
LABEL_GENES, SIGNATURE_GENES = 3, 20
STABLE = 0.75
_FEWEST_OWN, _MOST_OWN, _WEAKEST_OWN = 10, 50, 0.1


def correlations(left: sparse.csr_array | np.ndarray, right: sparse.csr_array | np.ndarray) -> np.ndarray:
    """Pearson's r between the columns of two matrices of the same cells; 0 for a constant column."""
    n = left.shape[0]
    left, right = left.astype(np.float64), right.astype(np.float64)
    products = left.T @ right
    means = [np.asarray(matrix.sum(0)) / n for matrix in (left, right)]
    spreads = [
        np.sqrt(np.maximum((matrix * matrix).sum(0) / n - mean**2, 0))
        for matrix, mean in zip((left, right), means, strict=True)
    ]
    covariance = (products.toarray() if sparse.issparse(products) else products) / n - np.outer(*means)
    scale = np.outer(*spreads)
    return np.divide(covariance, scale, out=np.zeros_like(covariance), where=scale > 1e-9)


def strongest_genes(scores: np.ndarray, limit: int = MAX_GENES) -> np.ndarray:
    """The genes with a positive score, best first, at most `limit` of them."""
    genes = np.flatnonzero(scores > 0)
    if len(genes) > limit:
        genes = np.sort(genes[np.argpartition(-scores[genes], limit)[:limit]])
    return genes[np.argsort(-scores[genes], kind="stable")]


def own_genes(correlations: np.ndarray, loadings: np.ndarray) -> list[np.ndarray]:
    """For each cell-level feature (row), the genes that both follow it and are raised by it, and others less so.

    By correlation alone, abundant genes such as the ribosome's would lead everywhere: they are measured best.
    """
    # The floor leaves a feature that raises nothing with the genes that follow it.
    floor = 0.02 * np.abs(loadings).max(1, keepdims=True) + 1e-12
    scores = np.maximum(correlations, 0) * (np.maximum(loadings, 0) + floor)
    scores /= np.maximum(scores.max(1, keepdims=True), 1e-300)
    sizes = np.clip((scores >= _WEAKEST_OWN).sum(1), _FEWEST_OWN, _MOST_OWN)
    squares = np.square(scores)
    scores /= np.sqrt(1 + squares.sum(0) - squares)
    return [strongest_genes(row, size) for row, size in zip(scores, sizes, strict=True)]


def labels_of(genes: Sequence[Sequence[str]]) -> np.ndarray:
    """Each feature's leading genes. Two that have the same are told apart by a further gene, or by a number."""
    labels: dict[str, None] = {}
    for feature, names in enumerate(genes):
        choices = [" ".join(names[:count]) for count in range(LABEL_GENES, LABEL_GENES + 3)]
        choices.append(f"{choices[0] or 'no genes'} ({feature})")
        labels[next(label for label in choices if label and label not in labels)] = None
    return np.array(list(labels), object)


def signatures_of(genes: Sequence[Sequence[str]]) -> np.ndarray:
    """Each feature's first genes, as a row filled up with empty text."""
    signatures = np.full((len(genes), SIGNATURE_GENES), "", object)
    for row, names in zip(signatures, genes, strict=True):
        row[: len(names)] = names[:SIGNATURE_GENES]
    return signatures


def coherence(activations: np.ndarray, expression: sparse.csr_array, lists: Sequence[np.ndarray]) -> np.ndarray:
    """Each feature's correlation with its genes' score, times Cronbach's alpha of that score.

    A feature is computed from its genes, so it follows them even in noise. But there alpha is 0.
    """
    columns, found = sparse.csc_array(expression), np.zeros(len(lists), np.float32)
    for feature, (genes, activation) in enumerate(zip(lists, activations.T, strict=True)):
        values = columns[:, genes].toarray()
        spreads = values.std(0)
        n_varying, score = (spreads > 0).sum(), values @ (1 / np.maximum(spreads, 1e-6))
        if n_varying > 1 and score.std() > 0 and activation.std() > 0:
            alpha = n_varying / (n_varying - 1) * (1 - n_varying / score.var())
            found[feature] = max(0, alpha) * max(0, np.corrcoef(activation, score)[0, 1])
    return found


def participating_genes(activations: np.ndarray) -> np.ndarray:
    """The study's choice: the top (ΣF²)² / ΣF⁴ genes by mean activation F, at least 10 and at most 100."""
    squares = activations.astype(np.float64) ** 2
    ratio = squares.sum() ** 2 / max((squares**2).sum(), 1e-300)
    return strongest_genes(activations, int(np.clip(round(ratio), 10, MAX_GENES)))


def similarity(left: Sequence[np.ndarray], right: Sequence[np.ndarray], n_genes: int) -> sparse.coo_array:
    """|A ∩ B| / √(|A|·|B|) between two collections of gene lists."""
    shared = (as_matrix(left, n_genes) @ as_matrix(right, n_genes).T).tocoo()
    sizes = [np.array([len(genes) for genes in lists]) for lists in (left, right)]
    shared.data = shared.data / np.sqrt(sizes[0][shared.row] * sizes[1][shared.col])
    return shared


def feature_graph(lists: Sequence[np.ndarray], n_genes: int, threshold: float) -> tuple[pd.DataFrame, np.ndarray]:
    """The edges between features with like genes, and each feature's component, largest first; -1 for none."""
    alike = similarity(lists, lists, n_genes)
    kept = (alike.data >= threshold - 1e-9) & (alike.row < alike.col)
    edges = pd.DataFrame({"source": alike.row[kept], "target": alike.col[kept], "weight": alike.data[kept]})
    graph = sparse.coo_array((edges["weight"], (edges["source"], edges["target"])), shape=alike.shape)
    _, labels = connected_components(graph, directed=False)
    sizes = np.bincount(labels)
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    return edges, np.where(sizes[labels] >= MIN_COMPONENT, ranks[labels], -1)


def representatives(components: np.ndarray, n_terms: np.ndarray, pvals: np.ndarray) -> np.ndarray:
    """Whether each feature is its component's annotated feature with the fewest terms; the best p breaks a tie."""
    order = np.lexsort((pvals, n_terms))
    order = order[(components[order] >= 0) & (n_terms[order] > 0)]
    _, first = np.unique(components[order], return_index=True)
    return np.isin(np.arange(len(components)), order[first])


def group_sums(values: sparse.csr_array | np.ndarray, codes: np.ndarray, n_groups: int) -> np.ndarray:
    """Each group's sum of each column. A cell with code -1 is in no group."""
    cells = np.flatnonzero(codes >= 0)
    sums = sparse.csr_array((np.ones(len(cells)), (codes[cells], cells)), shape=(n_groups, len(codes))) @ values
    return sums.toarray() if sparse.issparse(sums) else sums


def group_totals(activations: sparse.csr_array | np.ndarray, codes: np.ndarray, n_groups: int) -> np.ndarray:
    """Each group's sums of the activations, of their squares, and of the cells where they are not 0."""
    quantities = (activations, activations * activations, (activations != 0).astype(np.float32))
    return np.array([group_sums(values, codes, n_groups) for values in quantities])


def correlation_ratio(sums: np.ndarray, squares: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The square root of the share of each column's variance that lies between groups, from their sums."""
    means, weights = sums / np.maximum(sizes, 1)[:, None], sizes / max(sizes.sum(), 1)
    overall = weights @ means
    variance = squares.sum(0, dtype=np.float64) / max(sizes.sum(), 1) - overall**2
    return np.sqrt(weights @ (means - overall) ** 2 / np.maximum(variance, 1e-30))
