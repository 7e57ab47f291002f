"""What is measured once the autoencoder stands: how well it fits, and each feature's genes."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from scsteer.data.cells import Chunk
from scsteer.data.fit import padded
from scsteer.data.terms import gene_frame
from scsteer.models.backbone import State
from scsteer.stats.features import correlations, participating_genes, strongest_genes
from scsteer.stats.sampling import log_normalised
from scsteer.steering.edits import Edit
from scsteer.steering.engine import Steering
from scsteer.steering.nearness import sketch_matrix
from scsteer.steering.screen import own_gene_slopes
from scsteer.workflow.fitting.learning import Sample
from scsteer.workflow.fitting.scoring import GeneSums, Scores, real_genes
from scsteer.workflow.session import Session

_INSPECTED_CELLS, _INSPECTED_TOKEN_CELLS = 2048, 256
_CORRELATED_GENES = 50
_MOVED_CELLS = 24


def background_of(session: Session, sample: Sample) -> pd.DataFrame:
    """The genes that the model covers and the data expresses, in the model's order."""
    cells = session.cells
    positions = np.unique(cells.positions[(cells.positions >= 0) & (sample.survey.gene_totals > 0)])
    return gene_frame(session.inputs.genes, cells.columns[positions]).assign(position=positions)


def inspect(session: Session, sample: Sample, positions: np.ndarray, *, trained_here: bool) -> tuple[dict, dict]:
    """The fit's figures, and the hidden states' covariance and real cells' outputs for later verbs to compare with."""
    machine, model = session.machine, session.model
    rows = np.sort(sample.rows[: _INSPECTED_TOKEN_CELLS if model.gene_tokens else _INSPECTED_CELLS])
    unseen = sample.rows[sample.held_out] if trained_here else rows
    genes, sketch = torch.from_numpy(positions).to(machine.device), sketch_matrix(positions).to(machine.device)

    def measure(state: State, cells: Chunk, _: np.ndarray) -> tuple[list[torch.Tensor], tuple[np.ndarray, ...]]:
        missed = state.hidden - machine.sae.reconstruct(state.hidden, machine.sae.encode(state.hidden))
        checked = ~state.padding & torch.from_numpy(np.isin(cells.rows, unseen)).to(machine.device)[:, None]
        sums = [
            *_moments(state.hidden[~state.padding]),
            *_moments(state.hidden[checked]),
            missed[checked].square().sum(),
        ]
        output = model.decoder(state, genes)(torch.arange(len(cells), device=machine.device), state.hidden)
        observed = cells.with_counts(log_normalised(cells.counts).data).batch(machine.device).counts[:, genes]
        agreement = torch.cosine_similarity(
            output - output.mean(1, keepdim=True), observed - observed.mean(1, keepdim=True)
        )
        return [s.cpu().double() for s in sums], (cells.seeds, (output @ sketch).cpu().numpy(), agreement.cpu().numpy())

    totals: list[Any] = [0] * 7
    per_cell = []
    for sums, values in session.each(measure, rows, "Checking the fit"):
        totals = [total + more for total, more in zip(totals, sums, strict=True)]
        per_cell.append(values)
    seeds, sketches, agreement = (np.concatenate(parts) for parts in zip(*per_cell, strict=True))
    covariance, n_checked, missed = _covariance(*totals[:3]), totals[3], totals[6]
    # One held-out cell has no variance of its own, so it is measured against all the cells'.
    variance = (_covariance(*totals[3:6]) if n_checked > 1 else covariance).trace()
    figures = {
        "variance_explained": float(1 - missed / (n_checked * variance).clamp_min(1e-30)),
        "output_correlation": float(np.median(agreement)),
    }
    return figures, {"covariance": covariance.float().numpy(), "sketches": sketches, "seeds": seeds}


def _moments(tokens: torch.Tensor) -> tuple[torch.Tensor, ...]:
    centre = tokens.mean(0) if len(tokens) else tokens.sum(0)
    # Centred in float32, then put back in float64: a large mean would otherwise swamp the spread.
    scatter, mean = ((tokens - centre).T @ (tokens - centre)).cpu().double(), centre.cpu().double()
    return torch.tensor(len(tokens)), len(tokens) * mean, scatter + len(tokens) * mean.outer(mean)


def _covariance(n: torch.Tensor, sums: torch.Tensor, products: torch.Tensor) -> torch.Tensor:
    return products / n - sums.outer(sums) / n**2


def feature_genes(session: Session, sample: Sample, scores: Scores, positions: np.ndarray) -> dict[str, np.ndarray]:
    """Each feature's own genes, and those that amplifying it `raises` and inverting it `lowers`."""
    find = _token_genes if session.model.gene_tokens else _cell_genes
    return dict(zip(("own", "raises", "lowers"), map(padded, find(session, sample, scores, positions)), strict=True))


def _cell_genes(session: Session, sample: Sample, scores: Scores, positions: np.ndarray) -> tuple[list, list, list]:
    """Own genes are those whose expression follows the feature. What it moves is found by steering its cells."""
    machine, activations = session.machine, scores.cells[sample.rows]
    expression = log_normalised(sample.counts)[:, session.cells.columns[positions]]
    own = [strongest_genes(row, _CORRELATED_GENES) for row in correlations(activations, expression)]

    picks = []
    for column in sparse.csc_array(activations).T:
        strongest_first = sample.rows[column.indices[np.argsort(-column.data, kind="stable")]]
        picks.append(strongest_first[:: max(1, column.nnz // _MOVED_CELLS)][:_MOVED_CELLS])
    rows = np.unique(np.concatenate(picks))
    state = State.joined(list(session.each(lambda state, *_: state, rows, "Annotating")))
    genes = torch.from_numpy(positions).to(machine.device)
    raises, lowers = [], []
    with torch.no_grad():
        for feature, cells in enumerate(picks):
            edits = [Edit(torch.tensor([feature]), torch.tensor([alpha])).to(machine.device) for alpha in (2.0, -2.0)]
            part = state.take(torch.from_numpy(np.searchsorted(rows, cells)).to(machine.device))
            outcomes = Steering(machine.model, machine.sae, part, edits, genes=genes).outcomes()
            amplified, inverted = ((o.steered - o.baseline).sum(0).cpu().numpy() for o in outcomes)
            raises.append(strongest_genes(amplified))
            lowers.append(strongest_genes(-inverted))
    return own, raises, lowers


def _token_genes(session: Session, sample: Sample, scores: Scores, positions: np.ndarray) -> tuple[list, list, list]:
    """Own genes are those on whose tokens the feature is strongest. Steering thousands of features one by one would
    cost more than the fit, so what each moves is taken to first order, on its own tokens.
    """  # noqa: D205
    machine, totals = session.machine, scores.totals
    # A gene that seldom has a token is averaged as if it had one more often, or chance would put it first.
    often = np.maximum(totals.gene_tokens[positions], max(1.0, 0.05 * totals.gene_tokens.max()))
    own = [participating_genes(row.toarray() / often) for row in totals.by_gene[:, positions]]

    peaks, n_features = np.unique(totals.peak_row[totals.peak > 0], return_counts=True)
    telling = peaks[np.argsort(-n_features, kind="stable")]
    rows = np.sort(pd.unique(np.concatenate([telling, sample.rows]))[:_INSPECTED_TOKEN_CELLS])
    slopes = GeneSums(machine)

    def measure(state: State, cells: Chunk, _: np.ndarray) -> tuple:
        values, features = own_gene_slopes(machine.model, machine.sae, state, int(cells.seeds[0]))
        return real_genes(state), features, values

    for found in session.each(measure, rows, "Annotating"):
        slopes.add(*found)
    moved = [
        strongest_genes(row.toarray(), max(len(genes), 1))
        for row, genes in zip(slopes.as_sparse()[:, positions], own, strict=True)
    ]
    return own, moved, moved
