from typing import Any

import numpy as np

from scsteer._arguments import Compute, Data, Rng, seed_of
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.activity import activations_of
from scsteer.features.fit import Fit
from scsteer.features.weights import resume
from scsteer.models.devices import check_memory
from scsteer.results.explained import explained
from scsteer.results.provenance import claim
from scsteer.results.ranking import Comparisons, Ranking, RankingParams


@shared_parameters
def rank_features(
    adata: Data,
    condition_key: str,
    reference: str,
    *,
    groupby: str | None = None,
    sample_key: str | None = None,
    explain: bool | None = None,
    key_added: str = "ranked_features",
    mod: str = "rna",
    model: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    client: Any = None,
    rng: Rng = 0,
    copy: bool = False,
) -> Data | None:
    """Find the features that differ between each condition and a reference, and how much of the difference each is.

    Parameters
    ----------
    {adata}
    condition_key
        The `obs` column of conditions, treatments or knock-outs. There may be hundreds.
    reference
        The condition that each of the others is compared with.
    groupby
        An `obs` column, such as the cell type, to compare within.
    sample_key
        The `obs` column of biological replicates. With it, the test is a t-test of the samples' mean activations,
        paired where they hold both conditions. Without it, it is a rank-sum test of cells, which takes any difference
        between donors for one between conditions.
    explain
        Whether to steer each contrast's 20 strongest features back to the reference's level, for `explained`. By
        default only for a cell-level model.
    {key_added, mod, model, device, batch_size, client, rng, copy}

    Returns
    -------
    Sets `uns[key_added]`, which :func:`scsteer.get.ranked_features` reads.
    """
    target, seed = Target.of(adata, mod, copy=copy), seed_of(rng)
    target.check_writable()
    fit, compute = Fit.of(target.adata), Compute(model=model, device=device, batch_size=batch_size, client=client)
    cleared = claim(target, key_added)
    params = RankingParams(
        verb="rank_features",
        condition_key=condition_key,
        reference=str(reference),
        group_key=groupby,
        sample_key=sample_key,
        explain=not fit.gene_tokens if explain is None else bool(explain),
        rng=seed,
        model=fit.model["name"],
        block=fit.model["block"],
        output=fit.model["output"],
    )
    comparisons = Comparisons.of(target, params)
    what = f"{len(comparisons.contrasts):,} contrasts of {fit.n_features:,} features"
    check_memory(200 * len(comparisons.contrasts) * fit.n_features, what, "Use columns with fewer values.")
    runner = resume(target, fit, None, None, compute) if params["explain"] else None

    activations = activations_of(target, fit, comparisons.rows, compute)
    found = comparisons.tested(activations)
    shares = np.full(found.pval.shape, np.nan, np.float32)
    if runner is not None:
        shares = explained(runner, fit, comparisons, activations, found, seed)
    ranking = Ranking.made(target, fit, key_added, params, comparisons, found, shares)
    return target.commit(cleared, {"uns": {key_added: ranking.to_uns()}})
