from typing import Any

import numpy as np
import pandas as pd

from scsteer._arguments import Compute, Data, whole_number
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.results.result import Result
from scsteer.stats.sampling import at_most


@shared_parameters
def transitions(
    adata: Data,
    groupby: str,
    key: str = "steered",
    *,
    n_neighbors: int = 15,
    max_cells: int = 500,
    mod: str = "rna",
    model: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    client: Any = None,
) -> pd.DataFrame:
    """What the edited cells become: the labels that their nearest real cells would give them, before and after.

    A cell gets the commonest label of its nearest other cells, found as in :func:`projected`. It always gets one, even
    where the edit has taken it far from any real cell: read `usable` in :func:`summary` beside it.

    Parameters
    ----------
    {adata}
    groupby
        The `obs` column of labels, such as the cell type.
    {key}
    n_neighbors
        How many nearest real cells vote.
    max_cells
        Take a random sample of at most this many of each group's edited cells.
    {mod, model, device, batch_size, client}

    Returns
    -------
    For each `source` group that has edited cells and each `label`, the share of those `n_cells` that get the label
    `before` and `after` the edit. A sweep has them for each `alpha`.
    """
    from scsteer.results.neighbours import Neighbours
    from scsteer.results.redo import lazy_runner

    n_neighbors, max_cells = whole_number("n_neighbors", n_neighbors), whole_number("max_cells", max_cells)
    target = Target.of(adata, mod)
    fit, labels = Fit.of(target.adata), target.labels(groupby)
    result = Result.stored(target, key, fit)
    result.check(target, every_cell=False)
    sizes, rng = result.provenance.sizes(target), np.random.default_rng(result.edit.rng)
    # An edit that changes nothing leaves its chosen cells where they are.
    edited = (sizes > 0 if sizes.any() else result.provenance.chosen(target)) & (labels.codes >= 0)
    if not edited.any():
        raise ValueError(f"No cell that {key!r} edited has a value in obs[{groupby!r}].")
    sources = np.unique(labels.codes[edited])
    samples = [at_most(np.flatnonzero(edited & (labels.codes == source)), max_cells, rng) for source in sources]
    rows, names = np.sort(np.concatenate(samples)), labels.categories.to_numpy(object)

    compute = Compute(model=model, device=device, batch_size=batch_size, client=client)
    runner = lazy_runner(target, fit, result, compute, checked=False)
    neighbours = Neighbours.among(target, fit, result, runner, np.flatnonzero(labels.codes >= 0))
    n_cells, tables = np.array([len(sample) for sample in samples]), []
    for edit, alphas in enumerate(result.edit.alphas):
        table = {"alpha": alphas[0]} if result.is_sweep else {}
        table |= {"source": np.repeat(names[sources], len(names)), "label": np.tile(names, len(sources))}
        for when, nearest in zip(("before", "after"), neighbours.nearest(rows, n_neighbors, edit), strict=True):
            given = np.zeros((len(names), len(names)))
            np.add.at(given, (labels.codes[rows], _commonest(labels.codes[nearest])), 1)
            table[when] = (given[sources] / n_cells[:, None]).ravel()
        tables.append(pd.DataFrame(table).assign(n_cells=np.repeat(n_cells, len(names))))
    return pd.concat(tables, ignore_index=True)


def _commonest(labels: np.ndarray) -> np.ndarray:
    """Of each row. In a tie the nearest, which comes first, decides."""
    votes = sum(labels == labels[:, [neighbour]] for neighbour in range(labels.shape[1]))
    return labels[np.arange(len(labels)), np.argmax(votes, axis=1)]
