"""What a feature takes with it to other cells, and how well it carries over to them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from scsteer.data.genes import Genes
from scsteer.stats.features import SIGNATURE_GENES, coherence, identity, similarity


def identity_of(
    own: Sequence[np.ndarray], genes: Genes, stability: np.ndarray | None, cells: tuple[sparse.csr_array, ...] | None
) -> dict[str, np.ndarray]:
    """`cells` is a cell-level model's activations and expression."""
    found = identity([genes.symbols[row] for row in own])
    if stability is not None:
        found["stability"] = stability
    if cells is not None:
        found["coherence"] = coherence(cells[0], cells[1], [row[:SIGNATURE_GENES] for row in own])
    return found


def carry_over(
    source: Mapping[str, Any], own: Sequence[np.ndarray], genes: Genes, cells: tuple[sparse.csr_array, ...] | None
) -> np.ndarray:
    """From 0 to 1, how far each feature still goes with the genes that it had in the `source`."""
    names = np.asarray(source["signature"], object)
    vocabulary = sorted(set(names.flat) - {""})
    columns = dict(zip(vocabulary, genes.match(vocabulary), strict=True))
    signatures = [np.array([columns[name] for name in row if columns.get(name, -1) >= 0], int) for row in names]
    if cells is None:
        return similarity(signatures, [row[:SIGNATURE_GENES] for row in own], len(genes.symbols)).diagonal()
    before = np.asarray(source["coherence"])
    return np.clip(coherence(cells[0], cells[1], signatures) / np.maximum(before, 1e-6), 0, 1)
