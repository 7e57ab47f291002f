from typing import Any

import numpy as np
import pandas as pd

from scsteer._docs import shared_parameters
from scsteer.data.fit import scores_of
from scsteer.data.results import Result
from scsteer.data.target import Data, Target
from scsteer.workflow.results.design import labels_of
from scsteer.workflow.results.observed import Contrast
from scsteer.workflow.results.redo import predictions, unchanged_inputs
from scsteer.workflow.session import Compute


@shared_parameters
def compare_observed(
    adata: Data,
    condition_key: str,
    reference: str,
    key: str = "steered",
    *,
    condition: str | None = None,
    sample_key: str | None = None,
    groupby: str | None = None,
    mod: str = "rna",
    model: Any = None,
    device: str | None = None,
    copy: bool = False,
) -> Data | None:
    """Set a result's predicted effects beside a contrast that was really measured in these cells.

    A model that was fitted to both conditions has seen the answer, so agreement then shows that a feature describes the
    response, not that it predicts it.

    Parameters
    ----------
    {adata}
    condition_key
        The `obs` column of the experiment's conditions.
    reference
        The control condition.
    {key}
    condition
        The condition to compare with it, if there are several.
    sample_key
        The `obs` column of biological replicates. With it, pydeseq2 tests the measured contrast on pseudobulk counts.
    groupby
        An `obs` column, such as the cell type, to compare within. By default the result's own.
    {mod, model, device, copy}

    Returns
    -------
    Adds the tables that :func:`scsteer.get.observed` reads. The observed change is in mean log1p of counts per 10,000.
    """
    target = Target.of(adata, mod, copy=copy)
    result = Result.read(target, key)
    if result.is_sweep:
        raise ValueError(f"{key!r} is a sweep, which has many alphas. Run ss.tl.steer_feature at the one to compare.")
    groupby = groupby or result.params["group_key"]
    groups = labels_of(target, groupby, np.ones(target.adata.n_obs, bool))
    contrast = Contrast.of(target, groups, condition_key, reference, condition, sample_key)
    inputs, symbols = unchanged_inputs(target, result), result["background"].index
    predicted = predictions(inputs, result, groupby, model, Compute(device))
    measured = contrast.changes(inputs, inputs.genes.match(symbols), list(predicted))

    tables = [
        pd.DataFrame({"group": group, "gene": symbols}).join([predicted[group], table])
        for group, table in measured.items()
    ]
    agreement = {
        column.replace("predicted", "correlation"): [table[column].corr(table["observed"]) for table in tables]
        for column in tables[0].filter(like="predicted")
    }
    result["observed"] = {
        "genes": pd.concat(tables, ignore_index=True).astype({"group": "category", "gene": "category"}),
        "groups": pd.DataFrame({"group": list(measured)} | agreement),
        "activity": contrast.activity(scores_of(target.adata), result.params["features"]),
        "params": {
            "condition_key": condition_key,
            "reference": str(reference),
            "condition": contrast.condition,
            "sample_key": sample_key,
            "groupby": groupby,
        },
    }
    return target.commit({"uns": {key: result.entry}})
