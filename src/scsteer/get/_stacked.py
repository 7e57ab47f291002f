from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scsteer._arguments import Compute, Data, whole_number
from scsteer._docs import shared_parameters
from scsteer.data.target import Target, in_memory
from scsteer.features.fit import Fit
from scsteer.get._tables import TESTED
from scsteer.results.result import SCANPY_PARAMS, Result, scanpy_layout
from scsteer.stats.sampling import at_most


@shared_parameters
def stacked(
    adata: Data,
    key: str = "steered",
    *,
    genes: str | Sequence[str] | None = None,
    max_cells: int | None = 5000,
    mod: str = "rna",
    model: Any = None,
    device: str | None = None,
) -> AnnData:
    """The edited cells, before and after, as one AnnData on which every scanpy plot shows the steered values.

    The values come from the layers, or from the model where the layers are missing, changed or lack a gene.

    Parameters
    ----------
    {adata, key}
    genes
        The genes to keep, by symbol. By default all that were tested.
    max_cells
        Keep a random sample of at most this many of the edited cells.
    {mod, model, device}

    Returns
    -------
    Each cell twice, with its own `obs`, its row in `adata` as `obs["steering_row"]`, and `obs["steering"]`:
    `"baseline"` or `"steered"`. A grouped result also has `obs["steering_group"]`. `uns[key]` is ready for
    `sc.pl.rank_genes_groups_dotplot` and its like.
    """
    from scsteer.models.devices import check_memory
    from scsteer.results.redo import lazy_runner, values_of

    target = Target.of(adata, mod)
    fit = Fit.of(target.adata)
    result = Result.stored(target, key, fit)
    result.check(target, every_cell=False)
    if result.is_sweep:
        raise ValueError(f"{key!r} is a sweep, which has many alphas. Run ss.tl.steer_feature at the one to show.")
    background = result.background
    columns = np.arange(len(background)) if genes is None else background.rows_of(genes, TESTED)
    reached = np.flatnonzero(result.provenance.sizes(target))
    if not len(reached):
        raise ValueError(f"The edit of {key!r} changed no cell, so there is nothing to show.")
    size = None if max_cells is None else whole_number("max_cells", max_cells)
    rows = at_most(reached, size, np.random.default_rng(result.edit.rng))
    check_memory(16 * len(rows) * len(columns), f"{len(rows):,} cells twice", "Pass genes=, or a smaller max_cells.")
    runner = lazy_runner(target, fit, result, Compute(model=model, device=device), checked=False)
    values = np.concatenate(values_of(target, fit, result, runner, rows, columns))

    sides = np.repeat(["baseline", "steered"], len(rows))
    obs = (
        in_memory(target.adata.obs)
        .iloc[np.tile(rows, 2)]
        .assign(steering=pd.Categorical(sides), steering_row=np.tile(rows, 2))
    )
    obs.index = pd.Index(_numbered(obs.index[: len(rows)], rows) * 2, dtype=object) + "-" + sides
    both = AnnData(values, obs=obs, var=background.take(columns).to_uns().drop(columns="position"))
    if result.own is not None:
        both.var["own"] = result.own[columns]
    if result.genes is not None:
        _add_ranking(both, result, columns, target)
    return both


def _numbered(names: pd.Index, rows: np.ndarray) -> list[str]:
    return names.tolist() if names.is_unique else [f"{name}-{row}" for name, row in zip(names, rows, strict=True)]


def _add_ranking(both: AnnData, result: Result, columns: np.ndarray, target: Target) -> None:
    """Plots want a ranking of exactly these genes for every category, so each baseline gets the mirror image."""
    group_key, mirrored = result.test.group_key, {}
    steered = dict(
        zip(result.conditions["group"], result.ranked(both.var_names.to_numpy(object), columns), strict=True)
    )
    for group, table in steered.items():
        opposite = table[::-1].assign(scores=lambda t: -t["scores"], logfoldchanges=lambda t: -t["logfoldchanges"])
        mirrored["baseline" if group_key is None else f"{group} (baseline)"] = opposite
    column = "steering"
    if group_key is not None:
        column, groups = (
            "steering_group",
            pd.Series(target.labels(group_key)[both.obs["steering_row"].to_numpy()], dtype=object),
        )
        labels = groups.where(both.obs["steering"].to_numpy() == "steered", groups + " (baseline)")
        order = [name for pair in zip(mirrored, steered, strict=True) for name in pair if name in set(labels)]
        both.obs[column] = pd.Categorical(labels.where(labels.isin(order)), order)
    tables = {name: table for name, table in (steered | mirrored).items() if name in both.obs[column].cat.categories}
    params = SCANPY_PARAMS | {"method": result.test.method, "model": result.edit.model}
    both.uns[result.key] = scanpy_layout(tables) | {
        "params": params | {"groupby": column, "reference": "baseline" if group_key is None else "rest"}
    }
