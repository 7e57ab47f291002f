"""Each feature's genes: those that it fires with, and what it does to them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from scsteer.data.cells import Chunk
from scsteer.models.backbone import State
from scsteer.stats.features import correlations, own_genes, participating_genes, strongest_genes
from scsteer.steering.edits import Edit
from scsteer.steering.engine import Steering
from scsteer.steering.screen import own_gene_slopes
from scsteer.workflow.fitting.profile import INSPECTED_TOKEN_CELLS
from scsteer.workflow.fitting.sample import Sample
from scsteer.workflow.fitting.scoring import GeneSums, Scores, real_genes
from scsteer.workflow.session import Session

_MOVED_CELLS = 32
_TOKEN_LOADINGS = 200


class FeatureGenes(NamedTuple):
    """For each feature, best first: its own genes, and those that amplifying it raises and inverting it lowers."""

    own: list[np.ndarray]
    raises: list[np.ndarray]
    lowers: list[np.ndarray]
    loadings: np.ndarray | sparse.csr_matrix
    """What its activation adds to each gene's output (features, genes), in the cells where it fires."""


def of_cell_features(
    session: Session, sample: Sample, scores: Scores, positions: np.ndarray, expression: sparse.csr_array
) -> FeatureGenes:
    """Found by steering some of each feature's cells. `expression` is the sample's, for the genes at `positions`."""
    machine, activations = session.machine, scores.cells[sample.rows].toarray()
    picks = [sample.rows[_spread_over(column)] for column in activations.T]
    rows = np.unique(np.concatenate([sample.rows[:1], *picks]))
    state = State.joined(list(session.each(lambda state, *_: state, rows, "Annotating")))
    genes = torch.from_numpy(positions).to(machine.device)
    raises, lowers, loadings = [], [], np.zeros((len(picks), len(positions)), np.float32)
    with torch.no_grad():
        for feature, cells in enumerate(picks):
            edits = [Edit(torch.tensor([feature]), torch.tensor([a])).to(machine.device) for a in (2.0, -2.0, 0.0)]
            part = state.take(torch.from_numpy(np.searchsorted(rows, cells)).to(machine.device))
            outcomes = Steering(machine.model, machine.sae, part, edits, genes=genes).outcomes()
            amplified, inverted, removed = ((o.steered - o.baseline).sum(0).cpu().numpy() for o in outcomes)
            raises.append(strongest_genes(amplified))
            lowers.append(strongest_genes(-inverted))
            loadings[feature] = -removed / max(1, len(cells))
    own = own_genes(correlations(expression, activations).T, loadings)
    return FeatureGenes(own, raises, lowers, loadings)


def _spread_over(activations: np.ndarray) -> np.ndarray:
    """A few of the cells where a feature fires, at even steps from its weakest activation to its strongest."""
    firing = np.flatnonzero(activations)
    count = min(len(firing), _MOVED_CELLS)
    ranks = ((np.arange(count) + 0.5) * len(firing) / max(1, count)).astype(int)
    return firing[np.argsort(activations[firing], kind="stable")[ranks]]


def of_token_features(session: Session, sample: Sample, scores: Scores, positions: np.ndarray) -> FeatureGenes:
    """Own genes are those on whose tokens the feature is strongest.

    Steering thousands of features one by one would cost more than the fit, so what each does is taken to first order,
    on its own tokens.
    """
    machine, totals = session.machine, scores.totals
    # A gene that seldom has a token is averaged as if it had one more often, or chance would put it first.
    often = np.maximum(totals.gene_tokens[positions], max(1.0, 0.05 * totals.gene_tokens.max()))
    own = [participating_genes(row.toarray() / often) for row in totals.by_gene[:, positions]]

    peaks, n_features = np.unique(totals.peak_row[totals.peak > 0], return_counts=True)
    telling = peaks[np.argsort(-n_features, kind="stable")]
    rows = np.sort(pd.unique(np.concatenate([telling, sample.rows]))[:INSPECTED_TOKEN_CELLS])
    slopes, n_cells = GeneSums(machine), np.zeros(machine.sae.n_features, np.float32)

    def measure(state: State, cells: Chunk, _: np.ndarray) -> tuple:
        values, features = own_gene_slopes(machine.model, machine.sae, state, int(cells.seeds[0]))
        return real_genes(state), features, values

    for genes, features, values in session.each(measure, rows, "Annotating"):
        slopes.add(genes, features, values)
        for of_cell, fired in zip(features.cpu().numpy(), (values != 0).cpu().numpy(), strict=True):
            n_cells += np.bincount(of_cell[fired], minlength=len(n_cells)) > 0
    moved, loadings = [], sparse.lil_matrix((len(own), len(positions)), dtype=np.float32)
    for feature, row in enumerate(slopes.as_sparse()[:, positions]):
        effects = row.toarray() / max(1, n_cells[feature])
        moved.append(strongest_genes(effects, max(len(own[feature]), 1)))
        largest = np.sort(strongest_genes(np.abs(effects), _TOKEN_LOADINGS))
        loadings[feature, largest] = effects[largest]
    return FeatureGenes(own, moved, moved, loadings.tocsr())
