"""Whether a steered cell is still a cell: its distance to the nearest real one, in a sketch of the model's output."""

import numpy as np
import torch
from torch import Tensor

SKETCH_WIDTH = 48


def sketch_matrix(genes: np.ndarray) -> Tensor:
    """Random signs (genes, width) that keep distances roughly as they are. A row depends only on its model position."""
    # A fixed integer hash, since stored sketches have to outlive any library's random number generator.
    bits = (genes.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    signs = (bits[:, None] >> np.arange(SKETCH_WIDTH, dtype=np.uint64)) & np.uint64(1)
    return torch.from_numpy((2 * signs.astype(np.float32) - 1) / SKETCH_WIDTH**0.5)


def nearest(sketches: Tensor, reference: Tensor, itself: Tensor) -> Tensor:
    """Each cell's distance to the nearest `reference` cell, leaving out those marked as `itself` (cells, reference)."""
    centre = reference.mean(0)
    return torch.cdist(sketches - centre, reference - centre).masked_fill_(itself, torch.inf).amin(1)
