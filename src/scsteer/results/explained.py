"""How much of the difference between two conditions goes when one feature is steered back."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from scsteer._constants import NEUTRAL
from scsteer.features.fit import Fit
from scsteer.features.weights import restore_sae
from scsteer.models.backbone import Backbone, State
from scsteer.models.devices import Batcher
from scsteer.results.ranking import Comparisons, strongest_first
from scsteer.results.run import tested_genes
from scsteer.runner import Chunk, Runner
from scsteer.sae.autoencoder import SAE
from scsteer.stats.contrasts import Contrasts
from scsteer.stats.sampling import at_most, evenly_by_size
from scsteer.steering.edits import Edit, Mode
from scsteer.steering.engine import Steering

N_EXPLAINED = 20
# The cells of each side, and those of them that are steered for each feature.
_BUDGET, _TOKEN_BUDGET = (1000, 32), (32, 8)


@dataclass(frozen=True)
class _Plan:
    """One condition's edits, each of one feature and on its own few `cells`."""

    edits: list[Edit]
    cells: list[np.ndarray]
    weights: np.ndarray
    """From each edit's summed effect to its mean effect on all the condition's cells."""


def explained(
    runner: Runner, fit: Fit, comparisons: Comparisons, activations: sparse.csr_array, found: Contrasts, seed: int
) -> np.ndarray:
    """(contrasts, features), NaN but for each contrast's strongest. `activations` are of the comparisons' rows."""
    n_cells, n_steered = _TOKEN_BUDGET if fit.gene_tokens else _BUDGET
    rng, members = np.random.default_rng(seed), pd.Series(comparisons.strata).groupby(comparisons.strata).indices
    samples = [at_most(members[stratum], n_cells, rng) for stratum in comparisons.table.index]
    strongest = strongest_first(found)[:, :N_EXPLAINED]
    plans = {}
    for row, (stratum, features) in enumerate(zip(comparisons.contrasts.index, strongest, strict=True)):
        cells, sizes = samples[stratum], (found.level[row, features], found.difference[row, features])
        values = activations[cells][:, features].toarray()
        plans[stratum] = _plan(fit, features, *sizes, comparisons.rows[cells], values, n_steered)

    strata = np.full(runner.counts.n_cells, -1)
    strata[comparisons.rows] = comparisons.strata
    parts = [comparisons.rows[cells] for cells in samples]
    runner.announce(sum(map(len, parts)), sum(map(len, parts)) + strongest.size * n_steered)
    job = partial(_means, plans, tested_genes(runner, fit).positions)
    shares, row = np.full(found.pval.shape, np.nan, np.float32), 0
    for stratum, (mean, *effects) in enumerate(runner.map(job, restore_sae(fit.sae), parts, "Steering back", strata)):
        if stratum not in plans:
            reference = mean
            continue
        difference = mean - reference
        removed = -plans[stratum].weights * (np.array(effects) @ difference)
        shares[row, strongest[row]] = removed / max(difference @ difference, 1e-30)
        row += 1
    return shares


def _plan(
    fit: Fit,
    features: np.ndarray,
    levels: np.ndarray,
    differences: np.ndarray,
    rows: np.ndarray,
    activations: np.ndarray,
    n_steered: int,
) -> _Plan:
    """A feature that rose is scaled down. One that fell is added to every cell, since it is silent in some.

    On gene tokens a feature has no place where it is silent, so there it is always scaled.
    """
    edits, cells, weights = [], [], []
    for place, (level, difference, values) in enumerate(zip(levels, differences, activations.T, strict=True)):
        ratio = 1 - difference / level if level else np.nan
        mode: Mode = "scale" if fit.gene_tokens or 0 <= ratio < 1 else "add"
        alphas = torch.full((len(features),), NEUTRAL[mode])
        if mode == "scale":
            picks = evenly_by_size(values, n_steered)
            alphas[place] = float(np.nan_to_num(ratio, nan=1.0))
            weights.append(level / total if (total := values[picks].sum()) else np.nan)
        else:
            picks = np.unique(np.linspace(0, len(rows) - 1, n_steered).astype(int))
            alphas[place] = -float(difference)
            weights.append(1 / len(picks))
        edits.append(Edit(torch.tensor(features), alphas, mode, torch.ones(len(features))))
        cells.append(rows[picks])
    return _Plan(edits, cells, np.array(weights))


def _means(
    plans: Mapping[int, _Plan], positions: np.ndarray, model: Backbone, sae: SAE, batcher: Batcher, chunk: Chunk
) -> np.ndarray:
    """One side's mean output, and then each of its edits' summed effect."""
    plan, genes = plans.get(int(chunk.strata[0])), torch.tensor(positions, dtype=torch.int64, device=batcher.device)
    edits = [] if plan is None else [edit.to(batcher.device) for edit in plan.edits]

    def sums(state: State, cells: Chunk) -> Tensor:
        if plan is None:
            return model.decoder(state, genes)(torch.arange(len(cells), device=genes.device), state.hidden).sum(0)[None]
        chosen = torch.tensor(np.array([np.isin(cells.rows, own) for own in plan.cells]), device=genes.device)
        steering = Steering(model, sae, state, edits, chosen=chosen, genes=genes, everyone=True)
        effects = [(outcome.steered - outcome.baseline).sum(0) for outcome in steering.outcomes()]
        return torch.stack([steering.baseline.sum(0), *effects])

    totals = torch.stack(list(chunk.encoded(model, batcher, sums))).cpu().double().sum(0).numpy()
    totals[0] /= len(chunk)
    return totals
