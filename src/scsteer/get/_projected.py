import numpy as np
import pandas as pd

from scsteer._arguments import Data, whole_number
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.get._cells import embedding
from scsteer.results.layers import layer_columns, stored_values
from scsteer.results.result import Result
from scsteer.stats.sampling import at_most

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
    target = Target.of(adata, mod)
    result = Result.stored(target, key, Fit.of(target.adata))
    result.check(target, every_cell=False)
    n_neighbors, max_cells = whole_number("n_neighbors", n_neighbors), whole_number("max_cells", max_cells)

    def values(genes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if (found := stored_values(target, result.provenance, result.background.take(genes), rows)) is None:
            raise ValueError(
                f"The result {key!r} has no unchanged layers to project: run ss.tl.steer_feature or "
                'ss.tl.steer_towards with out="memory" first.'
            )
        return found

    shown = np.flatnonzero(layer_columns(target, result.background) >= 0)
    values(shown, np.zeros(0, int))
    places = embedding(adata, basis, mod=mod).to_numpy()
    if not places.shape[1]:
        raise ValueError("This object has no embedding: run sc.tl.umap first, or name your own with basis=.")
    rng, placed = np.random.default_rng(result.edit.rng), np.isfinite(places).all(1)
    real = at_most(np.flatnonzero(placed), _REAL_CELLS, rng)
    rows = at_most(np.flatnonzero(placed & (result.provenance.sizes(target) > 0)), max_cells, rng)
    if not len(rows):
        raise ValueError(f"The edit of {key!r} changed no cell on the embedding, so there is nothing to show.")

    variable = shown[np.argsort(-values(shown, at_most(real, 500, rng))[0].var(0))[:_GENES]]
    reference = values(variable, real)[0]
    before, after = (
        places[real[_nearest(outputs, reference, n_neighbors)]].mean(1) for outputs in values(variable, rows)
    )
    table = pd.DataFrame(np.c_[places[rows], after - before], target.adata.obs_names[rows], ["x", "y", "dx", "dy"])
    return table.assign(row=rows)


def _nearest(outputs: np.ndarray, reference: np.ndarray, n: int) -> np.ndarray:
    centre = reference.mean(0)
    reference = reference - centre
    distances = np.square(reference).sum(1) - 2 * (outputs - centre) @ reference.T
    return np.sort(np.argpartition(distances, min(n, len(reference)) - 1, axis=1)[:, :n], axis=1)
