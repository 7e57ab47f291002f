"""From a model and its autoencoder to all that `learn_features` and `load_features` store."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer import __version__
from scsteer._messages import logger, warn
from scsteer.data.fit import FIT_KEY, FORMAT, MODELLED_KEY, SCORES_KEY, Fit, check_format, padded
from scsteer.data.proteins import protein_levels
from scsteer.data.results import digest
from scsteer.data.target import Changes, Target, stored
from scsteer.data.terms import stored_genes
from scsteer.genesets import GeneSetsSpec, load_gene_sets
from scsteer.models.backbone import LOG_EXPRESSION, Backbone
from scsteer.stats.features import STABLE, correlations, strongest_genes
from scsteer.stats.sampling import log_normalised
from scsteer.workflow.fitting.annotation import annotated
from scsteer.workflow.fitting.feature_genes import of_cell_features, of_token_features
from scsteer.workflow.fitting.identity import carry_over, identity_of
from scsteer.workflow.fitting.profile import background_of, inspect
from scsteer.workflow.fitting.sample import Sample
from scsteer.workflow.fitting.scoring import Scores
from scsteer.workflow.session import Inputs, Session
from scsteer.workflow.weights import describe_model, describe_sae

_NAMES = ("label", "signature")
_POOR_FIT, _POOR_OUTPUT = 0.5, 0.1


def prepare(
    target: Target,
    model: Backbone | None,
    layer: str | None,
    gene_symbols: str | None,
    gene_sets: GeneSetsSpec | None,
    batch_key: str | None,
) -> tuple[Inputs, dict[str, Any]]:
    """The inputs of a fit and its parameters, after all the checks that can come before the long work."""
    _check_room(target)
    if layer is None and model is not None and model.layer is not None and model.layer in target.adata.layers:
        layer = model.layer
    inputs = Inputs.of(target, layer, gene_symbols)
    if gene_sets is not None:
        load_gene_sets(gene_sets, inputs.genes.species)
    if batch_key is not None:
        target.column(batch_key)
    return inputs, {"layer": layer, "gene_symbols": gene_symbols, "batch_key": batch_key}


def _check_room(target: Target) -> None:
    """Refuse to overwrite an entry of the user's own that has one of our names."""
    adata = target.adata
    if FIT_KEY in adata.uns:
        check_format(stored(adata, FIT_KEY), f"uns[{FIT_KEY!r}]")
    # anndata.concat keeps our scores and drops the uns that vouches for them, and ours are sparse.
    elif SCORES_KEY in adata.obsm and not sparse.issparse(adata.obsm[SCORES_KEY]):
        raise ValueError(f"obsm[{SCORES_KEY!r}] was not written by scsteer. Rename it, or remove it.")


def modelled(session: Session) -> np.ndarray:
    """Which of `var`'s genes the model covers."""
    in_var = session.inputs.counts.in_var[session.cells.columns[session.cells.columns >= 0]]
    return np.isin(np.arange(session.target.adata.n_vars), in_var)


def fitted(
    session: Session,
    sample: Sample,
    gene_sets: GeneSetsSpec | None,
    params: dict[str, Any],
    figures: dict[str, float],
    *,
    stability: np.ndarray | None = None,
    source: Mapping[str, Any] | None = None,
) -> Changes:
    """Score every cell, measure the fit and annotate the features.

    They were learned here, with this `stability`, or come from a `source` that scsteer wrote, or from another project.
    """
    model, sae = describe_model(session.model), describe_sae(session.machine.sae)
    if source is not None:
        model["fingerprint"] = source["model"]["fingerprint"]
    background = background_of(session, sample)
    positions = background["position"].to_numpy(np.int64, copy=True)
    measured, reference = inspect(session, sample, positions, trained_here=stability is not None)
    _report(session, measured, stability)
    scores = Scores.of(session)
    totals = scores.totals
    here = (totals.activation / np.maximum(totals.tokens, 1)).astype(np.float32)
    sae["typical"] = here if source is None else np.where(source["sae"]["typical"] != 0, source["sae"]["typical"], here)

    if session.model.gene_tokens:
        found, cells = of_token_features(session, sample, scores, positions), None
    else:
        expression = log_normalised(sample.counts)[:, session.cells.columns[positions]]
        found = of_cell_features(session, sample, scores, positions, expression)
        cells = (scores.cells[sample.rows], expression)
    table, genes = (
        _measured_table(session.target, sample, scores),
        stored_genes(background, session.inputs.genes.species),
    )
    if source is None or source["identity"] is None:
        identity = identity_of(found.own, genes, stability, cells)
    else:
        identity = {
            name: np.array(part, object if name in _NAMES else None) for name, part in source["identity"].items()
        }
        table["carry_over"] = carry_over(identity, found.own, genes, cells)

    entry = {
        "format": FORMAT,
        "id": digest(model["fingerprint"], int(model["block"]), sae["encoder"], sae["decoder"], positions),
        "version": __version__,
        "params": params | {"counts": session.inputs.counts.origin, "species": session.inputs.genes.species},
        "model": model,
        "sae": sae,
        "fit": measured
        | figures
        | {
            "n_cells": scores.cells.shape[0],
            "n_cells_fitted": len(sample.rows),
            "n_dead": int((totals.cells == 0).sum()),
        },
        "cells": digest(np.sort(sample.survey.totals.round())),
        "background": background,
        "reference": reference,
        "identity": identity,
        "feature_genes": {"own": padded(found.own), "raises": padded(found.raises), "lowers": padded(found.lowers)},
        "loadings": found.loadings,
        "features": table,
    }
    return {
        "uns": {FIT_KEY: annotated(Fit(entry), gene_sets)},
        "obsm": {SCORES_KEY: sparse.csr_matrix(scores.cells)},
        "var": {MODELLED_KEY: modelled(session)},
    }


def _report(session: Session, figures: dict[str, float], stability: np.ndarray | None) -> None:
    model, explained, agreement = session.model, figures["variance_explained"], figures["output_correlation"]
    logger.info("The features explain %.0f%% of the hidden states' variance.", 100 * explained)
    logger.info("The output of %s correlates %.2f with a cell's observed expression.", model.name, agreement)
    if stability is not None:
        logger.info("%d of the %d features are stable.", (stability >= STABLE).sum(), len(stability))
        if not (stability >= STABLE).any():
            warn("No feature is stable: other cells would give other features. These may be too few, or too alike.")
    elif explained < _POOR_FIT:
        warn(
            f"The autoencoder explains only {explained:.0%} of the variance of these cells' hidden states. Check "
            f"that it belongs to block {model.block} of {model.name}, or learn features on these cells."
        )
    if model.output == LOG_EXPRESSION and model.source and agreement < _POOR_OUTPUT:
        warn(
            f"The output of {model.name} correlates only {agreement:.2f} with the observed expression. Check its "
            "weights and genes."
        )


def _measured_table(target: Target, sample: Sample, scores: Scores) -> pd.DataFrame:
    """The columns of the feature table that owe nothing to gene sets."""
    survey, rows = sample.survey, np.sort(sample.rows)
    technical = correlations(
        scores.cells[rows], np.column_stack([np.log(survey.totals[rows]), survey.mitochondrial[rows]])
    )
    columns: dict[str, Any] = {
        "n_cells": scores.totals.cells,
        "r_depth": technical[:, 0],
        "r_mitochondrial": technical[:, 1],
    }
    if (proteins := protein_levels(target, rows)) is not None:
        agreement = correlations(scores.cells[proteins.index.to_numpy()], proteins.to_numpy())
        columns["proteins"] = [",".join(proteins.columns[strongest_genes(row, 3)]) for row in agreement]
        columns["r_protein"] = agreement.max(1)
    return pd.DataFrame(columns, index=pd.Index(np.arange(len(technical)), name="feature"))
