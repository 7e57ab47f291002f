from typing import Any

from scsteer._docs import shared_parameters
from scsteer.data.target import Data, Target
from scsteer.genesets import GeneSetsSpec
from scsteer.models.backbone import check_block
from scsteer.models.local_training import Recipe
from scsteer.models.registry import as_backbone
from scsteer.workflow.arguments import Rng, seed_of, whole_number
from scsteer.workflow.fitting.dictionary import learn_dictionary
from scsteer.workflow.fitting.fit import fitted, prepare
from scsteer.workflow.fitting.model import gene_match, learn_local_model
from scsteer.workflow.fitting.sample import Sample
from scsteer.workflow.session import Compute, Session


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
    for name, value in {"n_features": n_features, "k": k, "max_cells": max_cells}.items():
        if value is not None:
            whole_number(name, value)
    if k is not None and n_features is not None and k > n_features:
        raise ValueError(f"k={k} is more than n_features={n_features}.")
    target, seed, compute = Target.of(adata, mod, copy=copy), seed_of(rng), Compute(device, batch_size, client)
    backbone = None if isinstance(model, str) and model == "local" else as_backbone(model).cut(block)
    inputs, params = prepare(target, backbone, layer, gene_symbols, gene_sets, batch_key)
    params |= {"verb": "learn_features", "rng": seed}
    if backbone is None:
        check_block(block, Recipe.n_blocks, "local")
        sample = Sample.of(inputs, max_cells, seed, gene_tokens=False)
        local = learn_local_model(inputs, sample, batch_key, seed, compute)
        session, figures = Session(inputs, local.model.cut(block), None, compute), {}
    else:
        session = Session(inputs, backbone, None, compute)
        sample = Sample.of(inputs, max_cells, seed, gene_tokens=backbone.gene_tokens)
        local, figures = None, gene_match(session, sample.survey)
        session.announce(len(sample.rows) + target.adata.n_obs, 5 * min(256, len(sample.rows)))
    sae, stability = learn_dictionary(session, sample, local, n_features, k, seed)
    session.machine.sae = sae.to(session.machine.device)
    return target.commit(fitted(session, sample, gene_sets, params, figures, stability=stability.numpy()))
