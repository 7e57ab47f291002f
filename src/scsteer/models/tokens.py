"""What the transformers whose tokens differ from cell to cell have in common."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def padded(rows: Sequence[np.ndarray], fill: float, device: torch.device) -> Tensor:
    """Each cell's row, filled on the right to the longest. There is always at least one column."""
    table = np.full((len(rows), max(1, *map(len, rows))), fill, dtype=rows[0].dtype)
    for padded_row, row in zip(table, rows, strict=True):
        padded_row[: len(row)] = row
    return torch.from_numpy(table).to(device)


def attention_bias(padding: Tensor) -> Tensor:
    """What hides padding when added to attention scores (cells, heads, queries, keys)."""
    bias = torch.zeros_like(padding, dtype=torch.float32).masked_fill(padding, -torch.inf)
    bias[:, 0] = 0  # so that a cell with no token has something to attend to
    return bias[:, None, None]


def two_thirds_up(n_blocks: int) -> int:
    """The block that leaves a third of the network to run."""
    return max(0, round(2 * n_blocks / 3) - 1)


def working_bytes(tokens: int, width: int, feed_forward: int, n_genes: int) -> int:
    """Roughly what one cell needs in a block with fused attention, and for its counts and output."""
    return 4 * tokens * (16 * width + 3 * feed_forward) + 64 * n_genes
