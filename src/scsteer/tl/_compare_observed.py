from dataclasses import replace
from typing import Any

from scsteer._arguments import Compute, Data
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.results.redo import compared
from scsteer.results.result import Contrasted, Result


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
    target.check_writable()
    fit = Fit.of(target.adata)
    result = Result.stored(target, key, fit)
    if result.is_sweep:
        raise ValueError(f"{key!r} is a sweep, which has many alphas. Run ss.tl.steer_feature at the one to compare.")
    params = Contrasted(
        condition_key=condition_key,
        reference=str(reference),
        condition=condition,
        sample_key=sample_key,
        groupby=groupby or result.test.group_key,
    )
    observed = compared(target, fit, result, params, Compute(model=model, device=device))
    return target.commit({"uns": {key: replace(result, observed=observed).to_uns()}})
