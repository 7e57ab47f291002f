from typing import Any

import numpy as np
import pandas as pd

from scsteer._arguments import Compute, Data, whole_number
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.get._cells import embedding
from scsteer.results.result import Result
from scsteer.stats.sampling import at_most


@shared_parameters
def projected(
    adata: Data,
    key: str = "steered",
    *,
    basis: str | None = None,
    n_neighbors: int = 15,
    max_cells: int = 2000,
    mod: str = "rna",
    model: Any = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Roughly where the steered cells move on an embedding that the object already has.

    The embedding is not redone. A cell moves as the mean place of its nearest real cells does: those whose unsteered
    output is nearest to its own, before and after the edit, among up to 5,000 other cells (1,000 for a gene-token
    model) and in their 2,000 most variable genes. So a move towards a state that no real cell has cannot show, and a
    cell whose neighbours are split lands between them. Without layers, the model runs on those cells.

    Parameters
    ----------
    {adata, key}
    basis
        The embedding, as in :func:`embedding`.
    n_neighbors
        How many nearest real cells are averaged.
    max_cells
        Project a random sample of at most this many of the edited cells.
    {mod, model, device}

    Returns
    -------
    For each of those cells its `row` in the object, its place `x` and `y`, and its move `dx` and `dy`.
    """
    from scsteer.results.neighbours import Neighbours
    from scsteer.results.redo import lazy_runner

    n_neighbors, max_cells = whole_number("n_neighbors", n_neighbors), whole_number("max_cells", max_cells)
    target = Target.of(adata, mod)
    fit = Fit.of(target.adata)
    result = Result.stored(target, key, fit)
    result.check(target, every_cell=False)
    if result.is_sweep:
        raise ValueError(f"{key!r} is a sweep, which has many alphas. Run ss.tl.steer_feature at the one to show.")
    places = embedding(adata, basis, mod=mod).to_numpy()
    if not places.shape[1]:
        raise ValueError("This object has no embedding: run sc.tl.umap first, or name your own with basis=.")
    rng, placed = np.random.default_rng(result.edit.rng), np.isfinite(places).all(1)
    rows = at_most(np.flatnonzero(placed & (result.provenance.sizes(target) > 0)), max_cells, rng)
    if not len(rows):
        raise ValueError(f"The edit of {key!r} changed no cell on the embedding, so there is nothing to show.")

    runner = lazy_runner(target, fit, result, Compute(model=model, device=device), checked=False)
    neighbours = Neighbours.among(target, fit, result, runner, np.flatnonzero(placed))
    before, after = (places[np.sort(nearest)].mean(1) for nearest in neighbours.nearest(rows, n_neighbors))
    table = pd.DataFrame(np.c_[places[rows], after - before], target.adata.obs_names[rows], ["x", "y", "dx", "dy"])
    return table.assign(row=rows)
