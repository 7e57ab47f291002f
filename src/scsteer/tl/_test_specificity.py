from typing import Any

from scsteer._docs import shared_parameters
from scsteer.data.results import Result
from scsteer.data.target import Data, Target
from scsteer.workflow.arguments import Rng, seed_of, whole_number
from scsteer.workflow.results.conclusions import conclude
from scsteer.workflow.results.controls import DEFAULT_CONTROLS, add_controls, check_controls_fit
from scsteer.workflow.results.redo import resumed
from scsteer.workflow.session import Compute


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

    The directions are drawn from the hidden states' own covariance. `pval_control` is (1 + controls as extreme) /
    (1 + controls), two-sided, on a gene's effect or on the mean effect of a term's genes.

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
    Adds `pval_control` to the gene and term tables, at every alpha of a sweep.
    """
    target = Target.of(adata, mod, copy=copy)
    result = Result.read(target, key)
    result.check_gene_table()
    result.check_groups(target)
    result.set_params(n_controls=whole_number("n_controls", n_controls))
    size = None if max_cells is None else whole_number("max_cells", max_cells)
    experiment = resumed(target, result, model, Compute(device, batch_size, client))
    check_controls_fit(result, experiment.design, len(experiment.edits))
    add_controls(result, experiment, result.edit_sizes(target) > 0, range(len(experiment.edits)), seed_of(rng), size)
    conclude(result, enrich=False)
    return target.commit({"uns": {key: result.entry}})


# Its name would otherwise make pytest collect it from any test module that imports it.
test_specificity.__test__ = False  # type: ignore[attr-defined]
