from collections.abc import Mapping, Sequence
from typing import Any, Literal

from scsteer._arguments import Compute, Data, Features, Out, Rng, features_and_alphas, seed_of
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.features.weights import resume
from scsteer.genesets import GeneSetsSpec
from scsteer.results.chosen import chosen_cells
from scsteer.results.result import TestSettings
from scsteer.results.steer import edit_settings, first_test, named_features, steer
from scsteer.results.tables import checked
from scsteer.steering.edits import Mode


@shared_parameters
def steer_feature(
    adata: Data,
    feature: Features | Mapping[Any, float],
    alpha: float | Sequence[float] | None = None,
    *,
    mode: Mode = "scale",
    mask: Any = None,
    at_genes: str | Sequence[str] | None = None,
    groupby: str | None = None,
    sample_key: str | None = None,
    de: Literal["paired", "wilcoxon", "t-test", "deseq2"] | None = "paired",
    min_effect: float = 0.01,
    lfc_null: float = 0.1,
    gene_sets: GeneSetsSpec | None = "auto",
    n_controls: int | None = None,
    out: Out = "memory",
    max_cells: int | None = None,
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
    """Turn a feature up or down, run the rest of the model, and compare the result with the model's unsteered output.

    Parameters
    ----------
    {adata}
    feature
        A feature's number or label, or a term; several to edit together; or a dict of feature to alpha. A term takes
        the first row of :func:`scsteer.get.features`: in the cells of `mask` if the mode is `"scale"`, which needs the
        feature to fire there.
    alpha
        The strength: one number, or one for each feature. In the default mode 1 changes nothing and 0 removes the
        feature.
    {mode, mask, at_genes, groupby, sample_key, de}
        None skips the tables.
    {min_effect, lfc_null, gene_sets}
        `"auto"` takes those that annotated the features.
    {n_controls}
    out
        `"memory"` stores two layers. None stores none, and runs only the cells to be edited. A path that ends in
        `.zarr` gets the layers chunk by chunk, and the same call resumes a run that was killed.
    {max_cells, key_added, mod, layer, gene_symbols, model, device, batch_size, client, rng, copy}

    Returns
    -------
    Sets `layers[key_added]`, `layers[key_added + "_baseline"]`, `obs[key_added + "_edit"]`, `obs[key_added + "_mask"]`
    if only some cells were chosen, and `uns[key_added]` in the layout of scanpy's `rank_genes_groups`. Read the tables
    with :func:`scsteer.get.genes`, :func:`scsteer.get.terms` and :func:`scsteer.get.summary`.
    """
    wanted, alphas = features_and_alphas(feature, alpha)
    test = checked(TestSettings(de, groupby, sample_key, min_effect, lfc_null))
    target, seed = Target.of(adata, mod, copy=copy), seed_of(rng)
    fit, compute = Fit.of(target.adata), Compute(model=model, device=device, batch_size=batch_size, client=client)
    features, terms_taken = named_features(target, fit, wanted, mask, mode, compute)
    chosen, cells = chosen_cells(target, mask, max_cells, seed)
    names = {
        "layer": layer,
        "gene_symbols": gene_symbols,
        "cells": cells,
        "term": terms_taken[0] if terms_taken else None,
    }
    edit = edit_settings(fit, "steer_feature", features, alphas[None], mode=mode, at_genes=at_genes, seed=seed, **names)
    runner = resume(target, fit, layer, gene_symbols, compute)
    test, terms = first_test(runner, fit, test, gene_sets, n_controls, seed)
    result, changes = steer(runner, fit, key_added, edit, test, chosen=chosen, gene_sets=terms, out=out)
    return target.commit(changes, {"uns": {key_added: result.to_uns()}})
