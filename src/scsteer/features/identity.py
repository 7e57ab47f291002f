"""What a feature takes with it to other cells, and how well it carries over to them."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from scsteer.data.genes import GeneIndex
from scsteer.features.fit import Identity
from scsteer.stats.features import SIGNATURE_GENES, coherence, labels_of, signatures_of, similarity

Cells = tuple[np.ndarray, sparse.csr_array]
"""A cell-level model's activations, and the same cells' expression."""


def identity_of(
    own: Sequence[np.ndarray], genes: GeneIndex, stability: np.ndarray | None, cells: Cells | None
) -> Identity:
    names, unmeasured = [genes.symbols[row].tolist() for row in own], np.full(len(own), np.nan, np.float32)
    return {
        "label": labels_of(names),
        "signature": signatures_of(names),
        "stability": unmeasured if stability is None else stability,
        "coherence": unmeasured if cells is None else coherence(*cells, [row[:SIGNATURE_GENES] for row in own]),
    }


def carry_over(source: Identity, own: Sequence[np.ndarray], genes: GeneIndex, cells: Cells | None) -> np.ndarray:
    """From 0 to 1, how far each feature still goes with the genes that it had in the `source`."""
    vocabulary = sorted(set(source["signature"].flat) - {""})
    rows = dict(zip(vocabulary, genes.find(vocabulary), strict=True))
    signatures = [np.array([rows[n] for n in names if rows.get(n, -1) >= 0], int) for names in source["signature"]]
    if cells is None:
        return similarity(signatures, [row[:SIGNATURE_GENES] for row in own], len(genes)).diagonal()
    return np.clip(coherence(*cells, signatures) / np.maximum(source["coherence"], 1e-6), 0, 1)
