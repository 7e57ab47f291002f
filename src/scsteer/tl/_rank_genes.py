from dataclasses import replace
from typing import Any, Literal

from scsteer._arguments import Compute, Data, one_of
from scsteer._docs import shared_parameters
from scsteer._messages import warn
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.results.redo import retested
from scsteer.results.result import METHODS, TESTS_OF_CELLS, Result
from scsteer.results.tables import checked


@shared_parameters
def rank_genes(
    adata: Data,
    key: str = "steered",
    *,
    method: Literal["paired", "wilcoxon", "t-test", "deseq2"] | None = None,
    groupby: str | Literal[False] | None = None,
    sample_key: str | Literal[False] | None = None,
    min_effect: float | None = None,
    lfc_null: float | None = None,
    mod: str = "rna",
    model: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    client: Any = None,
    copy: bool = False,
) -> Data | None:
    """Redo a result's test of steered against baseline, and its enrichment with it.

    What a call does not name stays as it was. The tables come from the result's stored sums, so the model runs again
    only for other cells, counts or groups, and for a test of cells where there are no unchanged layers.

    Parameters
    ----------
    {adata, key}
    method
        `"paired"` is a paired t-test of cells, or of sample means. `"wilcoxon"` and `"t-test"` are scanpy's unpaired
        tests of cells. `"deseq2"` is pydeseq2 on predicted counts summed by sample, and needs `sample_key`. By default
        the result's own, or `"paired"` if that would ignore its samples, or needs some that it lacks.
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
    target.check_writable()
    fit = Fit.of(target.adata)
    result = Result.stored(target, key, fit)
    old = result.test
    samples = old.sample_key if sample_key is None else sample_key or None
    if method is None:
        unsuited = TESTS_OF_CELLS if samples else ("deseq2",)
        method = "paired" if old.method is None or old.method in unsuited else old.method
    if sample_key and method in TESTS_OF_CELLS:
        warn(f'{method!r} tests cells and ignores sample_key. Use "paired" or "deseq2" to test samples.')
    test = replace(
        old,
        method=one_of("DE method", method, METHODS),
        group_key=old.group_key if groupby is None else groupby or None,
        sample_key=samples,
        min_effect=old.min_effect if min_effect is None else min_effect,
        lfc_null=old.lfc_null if lfc_null is None else lfc_null,
    )
    compute = Compute(model=model, device=device, batch_size=batch_size, client=client)
    return target.commit(retested(target, fit, result, checked(test), compute))
