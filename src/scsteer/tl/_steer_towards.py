from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from scsteer._arguments import Compute, Data, Out, Rng, one_of, seed_of, whole_number
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.features.weights import resume
from scsteer.genesets import GeneSetsSpec
from scsteer.results.provenance import claim
from scsteer.results.result import TestSettings
from scsteer.results.steer import check_out, edit_settings, first_test, steer
from scsteer.results.towards import Groups, find_combination


@shared_parameters
def steer_towards(
    adata: Data,
    groupby: str,
    source: str | Sequence[str],
    target: str | Sequence[str],
    *,
    mode: Literal["add", "scale"] = "add",
    max_features: int = 20,
    objective: Literal["expression", "latent"] = "expression",
    sample_key: str | None = None,
    gene_sets: GeneSetsSpec | None = "auto",
    n_controls: int | None = None,
    out: Out = "memory",
    key_added: str = "steered",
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
    """Find a few features that move one group of cells to another, score them on held-out cells, and steer with them.

    It first tests whether the groups differ. If they do not, at 5%, the result has no features and changes no cell.

    Parameters
    ----------
    {adata}
    groupby
        The `obs` column that has the groups.
    source
        The group or groups to edit.
    target
        The group or groups to move them to.
    mode
        `"add"`, or the study's `"scale"`, which cannot switch on a feature that is silent in `source`.
    max_features
        The most features to use. It takes fewer if a validation part of the cells gains nothing from more.
    objective
        Where distance is measured: in the model's output, or in its hidden state. Scaling aims each cell at the
        target's centre, as the study did; adding aims to shift each by the difference of the two centres.
    sample_key
        The `obs` column of biological replicates. With it, whole samples are held out and tested, and not cells. Under
        four samples that hold both groups, or five in all, are too few to test the difference: it warns, and steers.
    {gene_sets}
        `"auto"` takes those that annotated the features.
    {n_controls}
    out
        Where the layers go, as in :func:`steer_feature`.
    {key_added, mod, layer, gene_symbols, model, device, batch_size, client, rng, copy}

    Returns
    -------
    Sets what :func:`steer_feature` sets, for the cells of `source`. :func:`scsteer.get.summary` gives the `pval` of the
    difference; the `features`, `alphas` and `mode` to pass to :func:`steer_feature` on other cells; and, on the 30%
    held out of the search, `fraction_closer`, `gap_closed` with its `gap_closed_interval`, and
    `gap_closed_mean_difference` for the plain difference of the mean hidden states.
    """
    one_of("mode", mode, ("add", "scale"))
    one_of("objective", objective, ("expression", "latent"))
    seed, most = seed_of(rng), whole_number("max_features", max_features)
    destination = Target.of(adata, mod, copy=copy)
    claim(destination, key_added)
    check_out(destination, out)
    groups = Groups.of(destination, groupby, (source, target), sample_key, np.random.default_rng(seed))
    fit, compute = Fit.of(destination.adata), Compute(model=model, device=device, batch_size=batch_size, client=client)
    runner = resume(destination, fit, layer, gene_symbols, compute)
    test = TestSettings(sample_key=sample_key if groups.has_replicates else None)
    test, terms = first_test(runner, fit, test, gene_sets, n_controls, seed)
    features, alphas, towards = find_combination(runner, fit, groups, mode, objective, most, seed)

    names = {"layer": layer, "gene_symbols": gene_symbols, "cells": f"{groupby} is {' or '.join(groups.names[0])}"}
    edit = edit_settings(fit, "steer_towards", features, alphas[None], mode=mode, at_genes=None, seed=seed, **names)
    result, changes = steer(
        runner, fit, key_added, edit, test, chosen=groups.source, gene_sets=terms, out=out, towards=towards
    )
    return destination.commit(changes, {"uns": {key_added: result.to_uns()}})
