from collections.abc import Iterable, Sequence
from typing import Any, Literal

import numpy as np

from scsteer._arguments import Compute, Data, Features, Rng, as_list, finite_number, one_of, seed_of
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.features.weights import resume
from scsteer.genesets import GeneSetsSpec
from scsteer.results.chosen import chosen_cells
from scsteer.results.result import METHODS, TestSettings
from scsteer.results.run import tested_genes
from scsteer.results.steer import edit_settings, first_test, named_features, steer
from scsteer.results.tables import checked
from scsteer.results.terms import programme_of
from scsteer.steering.edits import Mode


@shared_parameters
def sweep(
    adata: Data,
    feature: Features,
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
        A number, label or term as in :func:`steer_feature`, or several that share each alpha.
    alphas
        The strengths. A verdict other than mixed or inert needs some on each side of the one that changes nothing.
    term
        The programme that the verdict is about; of several that hold these words, the (first) feature's best match. By
        default the term that named the feature, else its best term, else its own genes.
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
    strengths = np.unique([finite_number("alpha", alpha) for alpha in as_list(alphas)])
    if out is not None:
        raise ValueError(f"A sweep stores no layers, so out={out!r} cannot be. Run ss.tl.steer_feature at one alpha.")
    if not len(strengths):
        raise ValueError("alphas is empty: give some strengths, such as range(-5, 6).")
    test = checked(TestSettings(one_of("DE method", de, METHODS), groupby, sample_key, min_effect, lfc_null))
    target, seed = Target.of(adata, mod, copy=copy), seed_of(rng)
    fit, compute = Fit.of(target.adata), Compute(model=model, device=device, batch_size=batch_size, client=client)
    features, terms_taken = named_features(target, fit, as_list(feature), mask, mode, compute)
    chosen, cells = chosen_cells(target, mask, max_cells, seed)
    names = {
        "layer": layer,
        "gene_symbols": gene_symbols,
        "cells": cells,
        "term": term or (terms_taken[0] if terms_taken else None),
    }
    grid = np.outer(strengths, [1] * len(features))
    edit = edit_settings(fit, "sweep", features, grid, mode=mode, at_genes=at_genes, seed=seed, **names)
    runner = resume(target, fit, layer, gene_symbols, compute)
    test, terms = first_test(runner, fit, test, gene_sets, n_controls, seed)
    programme = programme_of(
        fit, features[0], edit.term, fit.gene_sets if term is None else terms, tested_genes(runner, fit)
    )
    result, changes = steer(
        runner, fit, key_added, edit, test, chosen=chosen, gene_sets=terms, out=None, programme=programme
    )
    return target.commit(changes, {"uns": {key_added: result.to_uns()}})
