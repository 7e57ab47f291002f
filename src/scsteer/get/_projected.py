from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from scsteer._docs import shared_parameters
from scsteer.data.results import Result
from scsteer.data.target import Data, Target
from scsteer.get._cells import embedding
from scsteer.stats.sampling import at_most
from scsteer.workflow.arguments import whole_number

if TYPE_CHECKING:
    from scsteer.workflow.results.layers import StoredLayers

_REAL_CELLS, _GENES = 5000, 2000


@shared_parameters
def projected(
    adata: Data,
    key: str = "steered",
    *,
    basis: str | None = None,
    n_neighbors: int = 15,
    max_cells: int = 2000,
    mod: str = "rna",
) -> pd.DataFrame:
    """Roughly where the steered cells move on an embedding that the object already has.

    The embedding is not redone. A cell moves as the mean place of its nearest real cells does: those whose unsteered
    output is nearest to its own, before and after the edit, among up to 5,000 cells and in their 2,000 most variable
    genes. So a move towards a state that no real cell has cannot show, and a cell whose neighbours are split lands
    between them.

    Parameters
    ----------
    {adata, key}
    basis
        The embedding, as in :func:`embedding`.
    n_neighbors
        How many nearest real cells are averaged.
    max_cells
        Project a random sample of at most this many of the edited cells.
    {mod}

    Returns
    -------
    For each of those cells its `row` in the object, its place `x` and `y`, and its move `dx` and `dy`.
    """
    from scsteer.workflow.results.layers import StoredLayers

    target = Target.of(adata, mod)
    result = Result.read(target, key)
    n_neighbors, max_cells = whole_number("n_neighbors", n_neighbors), whole_number("max_cells", max_cells)
    if (layers := StoredLayers.of(target, result)) is None:
        raise ValueError(
            f"The result {key!r} has no unchanged layers to project: run ss.tl.steer_feature or "
            "ss.tl.steer_towards with "
            'out="memory" first.'
        )
    places = embedding(adata, basis, mod=mod).to_numpy()
    if not places.shape[1]:
        raise ValueError("This object has no embedding: run sc.tl.umap first, or name your own with basis=.")
    rng, placed = np.random.default_rng(result.params["rng"]), np.isfinite(places).all(1)
    real = at_most(np.flatnonzero(placed), _REAL_CELLS, rng)
    rows = at_most(np.flatnonzero(placed & (result.edit_sizes(target) > 0)), max_cells, rng)
    if not len(rows):
        raise ValueError(f"The edit of {key!r} changed no cell on the embedding, so there is nothing to show.")

    sample, _ = layers.values(0, at_most(real, 500, rng))
    variable = StoredLayers(layers.steered, layers.baseline, layers.columns[np.argsort(-sample.var(0))[:_GENES]])
    reference = _values(variable, real)[0]
    before, after = (
        places[real[_nearest(outputs, reference, n_neighbors)]].mean(1) for outputs in _values(variable, rows)
    )
    table = pd.DataFrame(np.c_[places[rows], after - before], target.adata.obs_names[rows], ["x", "y", "dx", "dy"])
    return table.assign(row=rows)


def _values(layers: "StoredLayers", rows: np.ndarray) -> np.ndarray:
    """Baseline and steered (2, cells, genes), read in parts so that all the genes are never copied at once."""
    return np.concatenate([layers.values(0, rows[i : i + 256]) for i in range(0, len(rows), 256)], axis=1)


def _nearest(outputs: np.ndarray, reference: np.ndarray, n: int) -> np.ndarray:
    centre = reference.mean(0)
    reference = reference - centre
    distances = np.square(reference).sum(1) - 2 * (outputs - centre) @ reference.T
    return np.sort(np.argpartition(distances, min(n, len(reference)) - 1, axis=1)[:, :n], axis=1)
