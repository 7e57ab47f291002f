"""From a model and its autoencoder to the fit that `learn_features` and `load_features` store."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer import __version__
from scsteer._constants import FIT_KEY, MODELLED_KEY, SCORES_KEY
from scsteer._messages import hint, logger, warn
from scsteer.data.checksums import counts_record, digest
from scsteer.data.counts import Counts, find_counts
from scsteer.data.genes import GeneIndex, read_genes
from scsteer.data.genes.columns import check_orientation
from scsteer.data.proteins import protein_levels
from scsteer.data.target import Changes, Target, format_of, stored
from scsteer.features.activity import cell_names, grouping_key, groupings, is_cut, kept_rows
from scsteer.features.annotation import annotated
from scsteer.features.feature_genes import of_cell_features, of_token_features
from scsteer.features.fit import Activity, Fit, FitParams, GroupSums, Portable, unpadded
from scsteer.features.identity import carry_over, identity_of
from scsteer.features.model import trained_layer
from scsteer.features.profile import inspect
from scsteer.features.sample import Sample
from scsteer.features.scoring import Scores
from scsteer.features.weights import describe_model, describe_sae
from scsteer.genesets import GeneSetsSpec, load_gene_sets
from scsteer.models.backbone import LOG_EXPRESSION, Backbone
from scsteer.runner import Runner
from scsteer.sae.autoencoder import SAE
from scsteer.stats.features import STABLE, correlations, strongest_genes
from scsteer.stats.sampling import log_normalised

_POOR_FIT, _POOR_OUTPUT = 0.5, 0.1


def prepare(
    target: Target, model: Backbone | None, gene_sets: GeneSetsSpec | None, **params: object
) -> tuple[Counts, GeneIndex, FitParams]:
    """The inputs of a fit and its parameters, after all the checks that can come before the long work."""
    given: FitParams = params  # type: ignore[assignment]
    target.check_writable()
    if FIT_KEY in target.adata.uns:
        format_of(stored(target.adata, FIT_KEY), f"uns[{FIT_KEY!r}]")
    check_orientation(target.adata.obs_names, target.adata.var_names)
    given["layer"] = given["layer"] or trained_layer(target, model)
    counts = find_counts(target.adata, given["layer"])
    hint("Counts are from %s.", counts.origin)
    if len(counts.left_out):
        examples = ", ".join(map(str, counts.left_out[:: -(-len(counts.left_out) // 3)]))
        hint("%d columns are antibodies, controls or the like, and are left out: %s, …", len(counts.left_out), examples)
    genes = read_genes(counts.var, given["gene_symbols"])
    if gene_sets is not None:
        load_gene_sets(gene_sets, genes.species)
    if given["batch_key"] is not None:
        target.column(given["batch_key"])
    return counts, genes, {**given, "counts": counts.origin, "species": genes.species}


def has_unrecorded_scores(target: Target) -> bool:
    return SCORES_KEY in target.adata.obsm and FIT_KEY not in target.adata.uns


def unrecorded_scores() -> ValueError:
    return ValueError(
        f"obsm[{SCORES_KEY!r}] was not written by scsteer, or anndata.concat has dropped the record that it was. "
        f"Rename it, or remove it with del adata.obsm[{SCORES_KEY!r}]."
    )


def described(
    runner: Runner,
    sae: SAE,
    sample: Sample,
    gene_sets: GeneSetsSpec | None,
    params: FitParams,
    figures: dict[str, float],
    *,
    stability: np.ndarray | None = None,
    source: Portable | None = None,
) -> tuple[Fit, sparse.csr_matrix]:
    """Score every cell, measure the fit and annotate the features.

    They were learned here, with this `stability`, or come from a `source` that scsteer wrote, or from another project.
    """
    target, model, sae = runner.target, describe_model(runner.model), sae.to(runner.device)
    if runner.counts.is_completed:
        hint("Some cells have no counts there, as after an outer join: theirs are from X.")
    expressed = runner.genes.positions[sample.survey.gene_totals > 0]
    background = runner.modelled.take(np.flatnonzero(np.isin(runner.modelled.positions, expressed)))
    measured, reference = inspect(runner, sae, sample, background, trained_here=stability is not None)
    _report(runner.model, measured, stability)

    cut = is_cut(sae.n_features, gene_tokens=runner.model.gene_tokens)
    kept, groups = (kept_rows(target.adata), list(groupings(target))) if cut else (sample.rows[:0], [])
    scores = Scores.of(runner, sae, np.concatenate([sample.rows, kept]), groups)
    activations, totals = scores.kept[: len(sample.rows)], scores.totals
    typical = (totals.activation / np.maximum(totals.tokens, 1)).astype(np.float32)
    if source is not None:
        typical = np.where(source["sae"]["typical"] != 0, source["sae"]["typical"], typical)
        model["fingerprint"] = source["model"]["fingerprint"]

    if runner.model.gene_tokens:
        (lists, loadings), cells = of_token_features(runner, sae, sample, totals, background), None
    else:
        cells = (activations, log_normalised(sample.counts)[:, background.columns])
        lists, loadings = of_cell_features(runner, sae, sample, background, *cells)
    own, table = unpadded(lists["own"]), _measured_table(target, sample, activations).assign(n_cells=totals.cells)
    if source is None or (identity := source["identity"]) is None:
        identity = identity_of(own, background, stability, cells)
    else:
        table["carry_over"] = carry_over(identity, own, background, cells)

    sizes = {"n_cells": len(scores.marks), "n_cells_fitted": len(sample.rows), "n_dead": int((totals.cells == 0).sum())}
    fit = Fit(
        version=__version__,
        params=params,
        model=model,
        sae=describe_sae(sae, typical),
        identity=identity,
        fit={**measured, **figures, **sizes},
        cells=digest(np.sort(sample.survey.totals.round())),
        counts=counts_record(runner.gene_keys, scores.marks),
        background=background,
        reference=reference,
        feature_genes=lists,
        loadings=loadings,
        activity=_activity(scores, groups, cell_names(target.adata)[kept]) if cut else None,
        features=table,
        gene_sets=None,
        feature_terms=pd.DataFrame(),
        graph=pd.DataFrame(),
        inherited={},
    )
    # The study's 0.2 is for gene tokens. A cell-level model's features share more genes, and would form one lump.
    return annotated(fit, gene_sets, 0.2 if fit.gene_tokens else 0.5), sparse.csr_matrix(scores.shown)


def fit_changes(runner: Runner, fit: Fit, scores: sparse.csr_matrix, inherited: dict[str, np.ndarray]) -> Changes:
    modelled = np.isin(np.arange(runner.target.adata.n_vars), runner.modelled.in_var)
    entry = replace(fit, inherited=inherited).to_uns()
    return {"uns": {FIT_KEY: entry}, "obsm": {SCORES_KEY: scores}, "var": {MODELLED_KEY: modelled}}


def _activity(scores: Scores, groups: list[np.ndarray], names: np.ndarray) -> Activity:
    by_labels = {}
    for codes, sums in zip(groups, scores.groups, strict=True):
        key, rows = grouping_key(scores.shown, codes)
        by_labels[key] = GroupSums(sums=sums["sums"][rows], squares=sums["squares"][rows], firing=sums["firing"][rows])
    return {"by_labels": by_labels, "names": names, "values": scores.kept[len(scores.kept) - len(names) :].copy()}


def _report(model: Backbone, figures: dict[str, float], stability: np.ndarray | None) -> None:
    explained, agreement = figures["variance_explained"], figures["output_correlation"]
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


def _measured_table(target: Target, sample: Sample, activations: np.ndarray) -> pd.DataFrame:
    """What the sample's `activations` follow, other than genes."""
    survey, order = sample.survey, np.argsort(sample.rows)
    rows, activations = sample.rows[order], activations[order]
    technical = correlations(activations, np.column_stack([np.log(survey.totals[rows]), survey.mitochondrial[rows]]))
    table = pd.DataFrame(technical, columns=["r_depth", "r_mitochondrial"]).rename_axis("feature")
    if (proteins := protein_levels(target, rows)) is not None:
        agreement = correlations(activations[np.searchsorted(rows, proteins.index)], proteins.to_numpy())
        table["proteins"] = [",".join(proteins.columns[strongest_genes(row, 3)]) for row in agreement]
        table["r_protein"] = agreement.max(1)
    return table
