from typing import Any

from scsteer._arguments import Compute, Data, Rng, seed_of, whole_number
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.results.controls import DEFAULT_CONTROLS, check_controls_fit, with_controls
from scsteer.results.redo import lazy_runner
from scsteer.results.result import Result
from scsteer.results.terms import concluded


@shared_parameters
def test_specificity(
    adata: Data,
    key: str = "steered",
    *,
    n_controls: int = DEFAULT_CONTROLS,
    max_cells: int | None = None,
    mod: str = "rna",
    model: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    client: Any = None,
    rng: Rng = 0,
    copy: bool = False,
) -> Data | None:
    """Ask how often a random direction, on the same tokens and at the same size, does as much as the feature.

    Directions and sizes are taken in the whitened hidden states. `pval_control` is (1 + controls as extreme) /
    (1 + controls), two-sided, on a gene's effect or on the mean effect of a term's genes. It does not allow for a
    term having chosen the feature.

    Parameters
    ----------
    {adata, key}
    n_controls
        How many random directions. The smallest possible p-value is 1 / (1 + `n_controls`).
    max_cells
        How many of each group's reached cells to run. By default 48 over all groups, or 16 for a gene-token model.
    {mod, model, device, batch_size, client, rng, copy}

    Returns
    -------
    Adds `pval_control` to the gene and term tables, at every alpha of a sweep. Its parameters gain `control_rng` and
    `control_max_cells`.
    """
    target = Target.of(adata, mod, copy=copy)
    fit, compute = Fit.of(target.adata), Compute(model=model, device=device, batch_size=batch_size, client=client)
    result = Result.stored(target, key, fit).with_test(
        n_controls=whole_number("n_controls", n_controls),
        control_rng=seed_of(rng),
        control_max_cells=None if max_cells is None else whole_number("max_cells", max_cells),
        control_every_alpha=True,
    )
    n_genes = result.by_condition("effect").shape[1]
    result.check(target, every_cell=True)
    check_controls_fit(result.test, n_genes, result.conditions["group"].nunique(), len(result.edit.alphas))
    result = with_controls(result, lazy_runner(target, fit, result, compute)(), fit, result.provenance.sizes(target))
    return target.commit({"uns": {key: concluded(result).to_uns()}})


# Its name would otherwise make pytest collect it from any test module that imports it.
test_specificity.__test__ = False  # type: ignore[attr-defined]
