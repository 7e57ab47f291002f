from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from scsteer._docs import shared_parameters
from scsteer.data.target import Data, Target
from scsteer.genesets import GeneSetsSpec
from scsteer.steering.edits import Mode
from scsteer.workflow.arguments import Rng, as_list, finite_number, one_of
from scsteer.workflow.results.design import METHODS, de_params
from scsteer.workflow.results.steer import chosen_cells, edit_params, steer
from scsteer.workflow.session import Compute, Inputs, Session


@shared_parameters
def sweep(
    adata: Data,
    feature: int | Sequence[int],
    alphas: Iterable[float] = range(-5, 6),
    *,
    term: str | None = None,
    mode: Mode = "scale",
    mask: Any = None,
    at_genes: str | Sequence[str] | None = None,
    groupby: str | None = None,
    sample_key: str | None = None,
    de: Literal["paired", "wilcoxon", "t-test", "deseq2"] = "paired",
    min_effect: float = 0.01,
    lfc_null: float = 0.1,
    gene_sets: GeneSetsSpec | None = "auto",
    n_controls: int | None = None,
    out: None = None,
    max_cells: int | None = None,
    key_added: str = "sweep",
    mod: str = "rna",
    layer: str | None = None,
    gene_symbols: str | None = None,
    model: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    client: Any = None,
    rng: Rng = 0,
    copy: bool = False,
) -> Data | None:
    """Steer a feature at many strengths in one pass, and say whether it activates or represses a programme.

    Parameters
    ----------
    {adata}
    feature
        A feature's number, or several that share each alpha.
    alphas
        The strengths. A verdict other than mixed or inert needs some on each side of the one that changes nothing.
    term
        The programme that the verdict is about. By default the (first) feature's best term, or else its own genes.
    {mode, mask, at_genes, groupby, sample_key, de, min_effect, lfc_null, gene_sets}
        `"auto"` takes those that annotated the features.
    {n_controls}
        They run at the alpha nearest to one step above neutral; :func:`test_specificity` runs them at all.
    out
        Always None: a sweep stores no layers.
    {max_cells, key_added, mod, layer, gene_symbols, model, device, batch_size, client, rng, copy}

    Returns
    -------
    Sets `uns[key_added]`, and `obs[key_added + "_edit"]` to the largest edit. It stores no layers. The tables have an
    `alpha` column, and :func:`scsteer.get.summary` gives `behaviour`, `symmetry` and `usable_alphas`.
    """
    features, strengths = as_list(feature), np.unique([finite_number("alpha", alpha) for alpha in as_list(alphas)])
    if out is not None:
        raise ValueError(f"A sweep stores no layers, so out={out!r} cannot be. Run ss.tl.steer_feature at one alpha.")
    if not len(strengths):
        raise ValueError("alphas is empty: give some strengths, such as range(-5, 6).")
    params = de_params(one_of("DE method", de, METHODS), groupby, sample_key, min_effect, lfc_null)
    target = Target.of(adata, mod, copy=copy)
    session = Session.resume(Inputs.as_fitted(target, layer, gene_symbols), model, Compute(device, batch_size, client))
    params |= edit_params(
        session, features, np.outer(strengths, np.ones(len(features))), mode, at_genes, n_controls, rng
    )
    params |= {"verb": "sweep", "term": term}
    chosen = chosen_cells(session, mask, max_cells, params["rng"])
    return target.commit(steer(session, key_added, params, chosen, gene_sets, None))
