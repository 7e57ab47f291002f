"""The model of a fit: the local one, fitted to a sample of the cells, or a given one, matched to their genes."""

import numpy as np
import torch

from scsteer._messages import logger, warn
from scsteer.data.counts import find_counts
from scsteer.data.genes import GeneIndex
from scsteer.data.target import Target
from scsteer.features.sample import Sample
from scsteer.features.survey import Survey, canonical_genes
from scsteer.models.backbone import Backbone
from scsteer.models.local_training import LocalFit, fit_local
from scsteer.runner import Runner

MIN_LOCAL_CELLS, MIN_LOCAL_GENES = 20, 20


def learn_local_model(
    target: Target, index: GeneIndex, sample: Sample, batch_key: str | None, seed: int, device: torch.device
) -> LocalFit:
    genes = canonical_genes(sample.counts, min_cells=3)
    if len(sample.rows) < MIN_LOCAL_CELLS or len(genes) < MIN_LOCAL_GENES:
        raise ValueError(
            f"The local model needs at least {MIN_LOCAL_CELLS} cells with counts and {MIN_LOCAL_GENES} genes "
            "detected in "
            f"three cells; there are {len(sample.rows)} cells and {len(genes)} such genes."
        )
    covariates = {} if batch_key is None else {batch_key: sorted(target.labels(batch_key).categories)}
    batches = next(iter(target.covariates(covariates).values()), np.zeros(target.adata.n_obs, np.int64))
    counts = sample.counts[:, genes]
    counts.sort_indices()
    return fit_local(
        counts,
        index.symbols[genes].tolist(),
        batches=batches[sample.rows],
        covariates=covariates,
        seed=seed,
        device=device,
    )


def trained_layer(target: Target, model: Backbone | None) -> str | None:
    """The matrix that a model was trained on, if the object has it and it still gives counts."""
    if model is None or model.layer is None:
        return None
    try:
        return None if find_counts(target.adata, model.layer).doubtful and model.layer == "X" else model.layer
    except ValueError:
        return None


def gene_match(runner: Runner, survey: Survey) -> dict[str, float]:
    """The shares of the model's genes and of the counts that matched. Few is a warning, and hardly any an error."""
    model, n_matched = runner.model, len(runner.modelled)
    genes = n_matched / len(model.genes)
    counts = float(survey.gene_totals[runner.genes.positions >= 0].sum() / survey.gene_totals.sum())
    found = (
        f"{n_matched} of the {len(model.genes)} genes of {model.name} ({genes:.0%}) are here, with {counts:.0%} "
        "of the counts."
    )
    advice = ' Check the species and gene_symbols=, or use model="local".'
    if not counts or (genes < 0.1 and n_matched < 100):
        raise ValueError(f"Only {found}{advice}")
    if genes < 0.5 and (n_matched < 2000 or counts < 0.5):
        warn(f"Only {found} The model has never seen such cells.{advice}")
    logger.info(found)
    return {"genes_matched": genes, "counts_matched": counts}
