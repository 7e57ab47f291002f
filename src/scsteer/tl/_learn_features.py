from typing import Any

from scsteer._arguments import Compute, Data, Rng, seed_of, whole_number
from scsteer._cluster import device_here
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.describe import described, fit_changes, has_unrecorded_scores, prepare, unrecorded_scores
from scsteer.features.dictionary import learn_dictionary
from scsteer.features.model import gene_match, learn_local_model
from scsteer.features.profile import INSPECTED_TOKEN_CELLS
from scsteer.features.sample import Sample
from scsteer.genesets import GeneSetsSpec
from scsteer.models.backbone import check_block
from scsteer.models.local_training import Recipe
from scsteer.models.registry import as_backbone
from scsteer.results.provenance import inherited_by
from scsteer.runner import Runner


@shared_parameters
def learn_features(
    adata: Data,
    model: Any = "local",
    *,
    block: int | None = None,
    n_features: int | None = None,
    k: int | None = None,
    gene_sets: GeneSetsSpec | None = "GO_BP",
    batch_key: str | None = None,
    max_cells: int | None = None,
    mod: str = "rna",
    layer: str | None = None,
    gene_symbols: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    client: Any = None,
    rng: Rng = 0,
    copy: bool = False,
) -> Data | None:
    """Split a model's hidden state into features, measure their stability, score every cell, and annotate them.

    Parameters
    ----------
    {adata}
    model
        `"local"` fits a small network to these cells. Otherwise a pretrained model's name such as `"aido-cell-100m"`,
        a trained `scvi.model.SCVI`, or a :class:`~scsteer.models.Backbone`.
    block
        The block, counted from 0, whose output is split. By default the model's own choice.
    n_features
        The size of the dictionary. By default as many as the cells support, or 8 × width for a gene-token model.
    k
        The most features that may be active on a token. By default a cell has all that pass their thresholds, and
        a gene token 32, or a quarter of a narrow model's width.
    {gene_sets}
    batch_key
        The `obs` column of technical batches. The local model is given it, so that features need not describe it, and
        features that still follow it are flagged.
    max_cells
        Fit on a sample of at most this many cells, which keeps rare states; all cells are scored. By default 20,000,
        or 4,000 for a gene-token model.
    {mod, layer, gene_symbols, device, batch_size, client, rng, copy}

    Returns
    -------
    Sets `uns["scsteer"]`, `obsm["X_sae"]` and `var["scsteer_modelled"]`. Read the features with
    :func:`scsteer.get.features`, and the fit in `uns["scsteer"]["fit"]`.
    """
    for name, value in {"n_features": n_features, "k": k, "max_cells": max_cells, "batch_size": batch_size}.items():
        if value is not None:
            whole_number(name, value)
    if k is not None and n_features is not None and k > n_features:
        raise ValueError(f"k={k} is more than n_features={n_features}.")
    target, seed = Target.of(adata, mod, copy=copy), seed_of(rng)
    compute = Compute(device=device, batch_size=batch_size, client=client)
    here = device_here(compute)
    backbone = None if isinstance(model, str) and model == "local" else as_backbone(model).cut(block)
    if has_unrecorded_scores(target):
        raise unrecorded_scores()
    names = {"layer": layer, "gene_symbols": gene_symbols, "batch_key": batch_key}
    counts, genes, params = prepare(target, backbone, gene_sets, verb="learn_features", rng=seed, **names)
    if backbone is None:
        check_block(block, Recipe.n_blocks, "local")
        sample = Sample.of(counts, genes, max_cells, seed, gene_tokens=False)
        local = learn_local_model(target, genes, sample, batch_key, seed, here)
        runner, figures = Runner.of(target, counts, genes, local.model.cut(block), compute), {}
    else:
        runner = Runner.of(target, counts, genes, backbone, compute)
        sample = Sample.of(counts, genes, max_cells, seed, gene_tokens=backbone.gene_tokens)
        local, figures = None, gene_match(runner, sample.survey)
        inspected = min(INSPECTED_TOKEN_CELLS, len(sample.rows))
        runner.announce(len(sample.rows) + counts.n_cells + 2 * inspected, 5 * inspected)
    sae, stability = learn_dictionary(runner, sample, local, n_features, k, seed)
    fit, scores = described(runner, sae, sample, gene_sets, params, figures, stability=stability.numpy())
    return target.commit(fit_changes(runner, fit, scores, inherited_by(target)))
