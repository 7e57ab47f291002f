from typing import Any, Literal

from scsteer._docs import shared_parameters
from scsteer.data.results import Result
from scsteer.data.target import Data, Target
from scsteer.workflow.arguments import one_of
from scsteer.workflow.results.design import METHODS, de_params
from scsteer.workflow.results.redo import retested
from scsteer.workflow.session import Compute


@shared_parameters
def rank_genes(
    adata: Data,
    key: str = "steered",
    *,
    method: Literal["paired", "wilcoxon", "t-test", "deseq2"] = "paired",
    groupby: str | Literal[False] | None = None,
    sample_key: str | Literal[False] | None = None,
    min_effect: float = 0.01,
    lfc_null: float = 0.1,
    mod: str = "rna",
    model: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    client: Any = None,
    copy: bool = False,
) -> Data | None:
    """Redo a result's test of steered against baseline, and its enrichment with it.

    It reads the layers where they hold all that is needed. Otherwise, or if the cells or counts have changed, it steers
    again.

    Parameters
    ----------
    {adata, key}
    method
        `"paired"` is a paired t-test of cells, or of sample means. `"wilcoxon"` and `"t-test"` are scanpy's unpaired
        tests of cells. `"deseq2"` is pydeseq2 on predicted counts summed by sample, and needs `sample_key`.
    {groupby}
        By default the result's own; False for none.
    {sample_key}
        By default the result's own; False for none.
    {min_effect, lfc_null, mod, model, device, batch_size, client, copy}

    Returns
    -------
    Replaces the tables in `uns[key]`.
    """
    target = Target.of(adata, mod, copy=copy)
    result = Result.read(target, key, any_cells=True)
    inherited = None if method in ("wilcoxon", "t-test") else result.params["sample_key"]
    groups = result.params["group_key"] if groupby is None else groupby or None
    samples = inherited if sample_key is None else sample_key or None
    params = de_params(one_of("DE method", method, METHODS), groups, samples, min_effect, lfc_null)
    return target.commit(retested(target, result, params, model, Compute(device, batch_size, client)))
