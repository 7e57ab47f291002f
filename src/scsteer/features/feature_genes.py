"""Each feature's genes: those that it fires with, and what it does to them."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from scsteer.data.genes import GeneIndex
from scsteer.features.fit import GeneLists
from scsteer.features.profile import INSPECTED_TOKEN_CELLS
from scsteer.features.sample import Sample
from scsteer.features.scoring import GeneSums, Totals
from scsteer.models.backbone import State
from scsteer.runner import Chunk, Runner
from scsteer.sae.autoencoder import SAE
from scsteer.stats.features import MAX_GENES, correlations, own_genes, participating_genes, strongest_genes
from scsteer.stats.sampling import evenly_by_size
from scsteer.steering.edits import Edit
from scsteer.steering.engine import Steering
from scsteer.steering.screen import own_gene_slopes

_MOVED_CELLS = 32
_TOKEN_LOADINGS = 200


def of_cell_features(
    runner: Runner,
    sae: SAE,
    sample: Sample,
    background: GeneIndex,
    activations: np.ndarray,
    expression: sparse.csr_array,
) -> tuple[GeneLists, np.ndarray]:
    """The lists and the loadings (features, genes), found by steering some of each feature's cells in the sample."""
    positions = background.positions.astype(np.int64)
    picks = [sample.rows[evenly_by_size(column, _MOVED_CELLS)] for column in activations.T]
    rows = np.unique(np.concatenate([sample.rows[:1], *picks]))
    state = State.joined(list(runner.each(lambda state, _: state, rows, "Annotating")))
    genes = torch.from_numpy(positions).to(runner.device)
    raises, lowers, loadings = [], [], np.zeros((len(picks), len(positions)), np.float32)
    with torch.no_grad():
        for feature, cells in enumerate(picks):
            edits = [Edit(torch.tensor([feature]), torch.tensor([a])).to(runner.device) for a in (2.0, -2.0, 0.0)]
            part = state.take(torch.from_numpy(np.searchsorted(rows, cells)).to(runner.device))
            outcomes = Steering(runner.model, sae, part, edits, genes=genes).outcomes()
            amplified, inverted, removed = ((o.steered - o.baseline).sum(0).cpu().numpy() for o in outcomes)
            raises.append(strongest_genes(amplified))
            lowers.append(strongest_genes(-inverted))
            loadings[feature] = -removed / max(1, len(cells))
    own = own_genes(correlations(expression, activations).T, loadings)
    return _padded(own, raises, lowers), loadings


def of_token_features(
    runner: Runner, sae: SAE, sample: Sample, totals: Totals, background: GeneIndex
) -> tuple[GeneLists, sparse.csr_matrix]:
    """Own genes are those on whose tokens the feature is strongest.

    Steering thousands of features one by one would cost more than the fit, so what each does is taken to first order,
    on its own tokens.
    """
    positions = background.positions
    # A gene that seldom has a token is averaged as if it had one more often, or chance would put it first.
    often = np.maximum(totals.gene_tokens[positions], max(1.0, 0.05 * totals.gene_tokens.max()))
    own = [participating_genes(row.toarray() / often) for row in totals.by_gene[:, positions]]

    peaks, n_features = np.unique(totals.peak_row[totals.peak > 0], return_counts=True)
    telling = peaks[np.argsort(-n_features, kind="stable")]
    rows = np.sort(pd.unique(np.concatenate([telling, sample.rows]))[:INSPECTED_TOKEN_CELLS])
    slopes, n_cells = GeneSums(runner.model, sae), np.zeros(sae.n_features, np.float32)

    def measure(state: State, cells: Chunk) -> tuple:
        values, features = own_gene_slopes(runner.model, sae, state, int(cells.seeds[0]))
        return state.genes.masked_fill(state.padding, -1), features, values

    for genes, features, values in runner.each(measure, rows, "Annotating"):
        slopes.add(genes, features, values)
        for of_cell, fired in zip(features.cpu().numpy(), (values != 0).cpu().numpy(), strict=True):
            n_cells += np.bincount(of_cell[fired], minlength=len(n_cells)) > 0
    moved, loadings = [], sparse.lil_matrix((len(own), len(positions)), dtype=np.float32)
    for feature, row in enumerate(slopes.as_sparse()[:, positions]):
        effects = row.toarray() / max(1, n_cells[feature])
        moved.append(strongest_genes(effects, max(len(own[feature]), 1)))
        largest = np.sort(strongest_genes(np.abs(effects), _TOKEN_LOADINGS))
        loadings[feature, largest] = effects[largest]
    return _padded(own, moved, moved), loadings.tocsr()


def _padded(*kinds: list[np.ndarray]) -> GeneLists:
    tables = np.full((len(kinds), len(kinds[0]), MAX_GENES), -1, np.int32)
    for table, lists in zip(tables, kinds, strict=True):
        for row, genes in zip(table, lists, strict=True):
            row[: len(genes)] = genes
    return {"own": tables[0], "raises": tables[1], "lowers": tables[2]}
