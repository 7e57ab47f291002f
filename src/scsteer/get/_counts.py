from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scsteer._arguments import Compute, Data, Rng, seed_of
from scsteer._constants import MODELLED_KEY
from scsteer._docs import shared_parameters
from scsteer._messages import warn
from scsteer.data.counts import Counts
from scsteer.data.genes import read_genes
from scsteer.data.target import Target, in_memory
from scsteer.features.fit import Fit
from scsteer.results.provenance import inherited_by
from scsteer.results.result import Result


@shared_parameters
def counts(
    adata: Data,
    key: str = "steered",
    *,
    rng: Rng = 0,
    mod: str = "rna",
    model: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    client: Any = None,
) -> AnnData:
    """The cells' own counts as they would be after the edit, to recluster, integrate or classify with any tool.

    With the model's proportions p before the edit and p′ after it, a falling gene's count x becomes Binomial(x, p′/p),
    and a rising one's x + Poisson(depth · (p′ − p)). So a cell keeps its own noise, and gets none of the model's
    smoothing. These counts share most of their molecules with the originals: **they are not replicates of them**, and
    a test between the two means nothing.

    Parameters
    ----------
    {adata, key, rng, mod, model, device, batch_size, client}

    Returns
    -------
    All the cells and genes in order, with their `obs` and `var` less scsteer's columns. `X` is sparse, and unchanged
    for cells that the edit did not reach and genes that the model does not cover. Whole counts stay whole.
    """
    from scsteer.models.backbone import LOG_EXPRESSION
    from scsteer.results.counts import steered_counts
    from scsteer.results.redo import lazy_runner, values_in_parts

    target, seed = Target.of(adata, mod), seed_of(rng)
    fit = Fit.of(target.adata)
    result = Result.stored(target, key, fit)
    if result.is_sweep:
        raise ValueError(f"{key!r} is a sweep, which has many alphas. Run ss.tl.steer_feature at the one you want.")
    if result.edit.output != LOG_EXPRESSION:
        raise ValueError(f"Counts need a model of expression, and {result.edit.model} gives a {result.edit.output}.")
    compute = Compute(model=model, device=device, batch_size=batch_size, client=client)
    runner = lazy_runner(target, fit, result, compute)
    own = result.check(target, every_cell=True) or runner().counts
    columns = read_genes(own.var, result.edit.gene_symbols).find(result.background.symbols)
    outputs = values_in_parts(target, fit, result, runner, np.flatnonzero(result.provenance.sizes(target)))
    return _as_object(target, own, steered_counts(own, columns, outputs, seed))


def _as_object(target: Target, own: Counts, steered: sparse.csr_array) -> AnnData:
    """In the order of `var`, with the antibodies and the like that stand beside the genes."""
    adata, matrix, in_var = target.adata, steered, own.in_var
    if (others := own.others()) is not None:
        beside = sparse.vstack([part for _, part in others.blocks(np.arange(adata.n_obs))], format="csr")
        matrix, in_var = sparse.hstack([matrix, beside], format="csr"), np.concatenate([in_var, others.in_var])
    order = np.argsort(in_var)[(in_var < 0).sum() :]
    if not np.array_equal(order, np.arange(matrix.shape[1])):
        matrix = matrix[:, order]
        matrix.sort_indices()
    if len(lacking := adata.var_names.delete(in_var[order])):
        warn(f"{len(lacking):,} columns, such as {lacking[0]!r}, have no counts in {own.origin} and are left out.")
    ours = [*inherited_by(target).get("obs", []), *inherited_by(target, adata.uns).get("obs", [])]
    obs = pd.DataFrame(in_memory(adata.obs)).drop(columns=ours)
    var = pd.DataFrame(in_memory(adata.var)).iloc[in_var[order]].drop(columns=MODELLED_KEY, errors="ignore")
    return AnnData(sparse.csr_matrix(matrix), obs=obs, var=var)
