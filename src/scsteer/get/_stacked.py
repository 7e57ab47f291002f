from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scsteer._docs import shared_parameters
from scsteer._messages import unknown
from scsteer.data.results import Result, ranked, scanpy_layout
from scsteer.data.target import Data, Target, in_memory
from scsteer.data.terms import stored_genes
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

    The values come from the layers, or from the model where the layers are missing or lack a gene.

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
    from scsteer.workflow.arguments import as_list, whole_number
    from scsteer.workflow.results.layers import StoredLayers
    from scsteer.workflow.results.redo import resumed
    from scsteer.workflow.session import Compute

    target = Target.of(adata, mod)
    result = Result.read(target, key)
    if result.is_sweep:
        raise ValueError(f"{key!r} is a sweep, which has many alphas. Run ss.tl.steer_feature at the one to show.")
    result.check_groups(target)
    background, columns = result["background"], np.arange(len(result["background"]))
    if genes is not None:
        names = list(dict.fromkeys(as_list(genes)))
        columns = stored_genes(background, None).match(names)
        columns = np.where(columns >= 0, columns, [_position(background["var_name"], name) for name in names]).astype(
            int
        )
        if (columns < 0).any():
            raise unknown("gene (among those that were tested)", names[columns.argmin()], background.index)
    reached = np.flatnonzero(result.edit_sizes(target))
    if not len(reached):
        raise ValueError(f"The edit of {key!r} changed no cell, so there is nothing to show.")
    size = None if max_cells is None else whole_number("max_cells", max_cells)
    rows = at_most(reached, size, np.random.default_rng(result.params["rng"]))
    check_memory(16 * len(rows) * len(columns), f"{len(rows):,} cells twice", "Pass genes=, or a smaller max_cells.")
    if (layers := StoredLayers.of(target, result, columns)) is not None:
        values = np.concatenate(layers.values(0, rows))
    else:
        values = np.concatenate(resumed(target, result, model, Compute(device)).values(0, rows))[:, columns]

    sides = np.repeat(["baseline", "steered"], len(rows))
    obs = (
        in_memory(target.adata.obs)
        .iloc[np.tile(rows, 2)]
        .assign(steering=pd.Categorical(sides), steering_row=np.tile(rows, 2))
    )
    obs.index = pd.Index(_numbered(obs.index[: len(rows)], rows) * 2, dtype=object) + "-" + sides
    both = AnnData(values, obs=obs, var=background.iloc[columns].drop(columns=["baseline", "steered"], errors="ignore"))
    if result["genes"] is not None:
        _add_ranking(both, result, columns, target)
    return both


def _position(values: pd.Series, name: str) -> int:
    return int(next(iter(np.flatnonzero(values.to_numpy(object) == name)), -1))


def _numbered(names: pd.Index, rows: np.ndarray) -> list[str]:
    return names.tolist() if names.is_unique else [f"{name}-{row}" for name, row in zip(names, rows, strict=True)]


def _add_ranking(both: AnnData, result: Result, columns: np.ndarray, target: Target) -> None:
    """Plots want a ranking of exactly these genes for every category, so each baseline gets the mirror image."""
    group_key, n_genes = result.params["group_key"], len(result["background"])
    steered, mirrored = {}, {}
    for number, group in enumerate(result.conditions["group"]):
        table = steered[group] = ranked(
            result.genes.iloc[number * n_genes + columns], both.var_names.to_numpy(object), result.params["method"]
        )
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
    params = {name: result.params[name] for name in ("method", "use_raw", "layer", "corr_method", "model")}
    both.uns[result.key] = scanpy_layout(tables) | {
        "params": params | {"groupby": column, "reference": "baseline" if group_key is None else "rest"}
    }
