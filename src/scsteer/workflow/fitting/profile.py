"""What is measured once the autoencoder stands: how well it fits, and what later verbs compare with."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from scsteer.data.cells import Chunk
from scsteer.data.terms import gene_frame
from scsteer.models.backbone import State
from scsteer.sae.autoencoder import SAE
from scsteer.sae.whitening import covariance_of, ordinary
from scsteer.stats.sampling import log_normalised
from scsteer.steering.nearness import sketch_matrix
from scsteer.workflow.fitting.sample import Sample
from scsteer.workflow.session import Session

INSPECTED_TOKEN_CELLS = 256
_INSPECTED_CELLS, _INSPECTED_TOKENS = 2048, 2**16


def background_of(session: Session, sample: Sample) -> pd.DataFrame:
    """The genes that the model covers and the data expresses, in the model's order."""
    cells = session.cells
    positions = np.unique(cells.positions[(cells.positions >= 0) & (sample.survey.gene_totals > 0)])
    return gene_frame(session.inputs.genes, cells.columns[positions]).assign(position=positions)


def inspect(session: Session, sample: Sample, positions: np.ndarray, *, trained_here: bool) -> tuple[dict, dict]:
    """The fit's figures, and the hidden states' covariance and real cells' outputs for later verbs to compare with."""
    machine, model = session.machine, session.model
    rows = np.sort(sample.rows[: INSPECTED_TOKEN_CELLS if model.gene_tokens else _INSPECTED_CELLS])
    checked = sample.held_out if trained_here and model.gene_tokens else rows
    genes, sketch = torch.from_numpy(positions).to(machine.device), sketch_matrix(positions).to(machine.device)

    def measure(state: State, cells: Chunk, _: np.ndarray) -> tuple[Tensor, ...]:
        output = model.decoder(state, genes)(torch.arange(len(cells), device=machine.device), state.hidden)
        observed = cells.with_counts(log_normalised(cells.counts).data).batch(machine.device).counts[:, genes]
        agreement = torch.cosine_similarity(
            output - output.mean(1, keepdim=True), observed - observed.mean(1, keepdim=True)
        )
        tokens, owners = _some_tokens(state, cells.seeds, _INSPECTED_TOKENS // len(rows))
        is_checked = torch.from_numpy(np.isin(cells.rows, checked))[owners]
        return tokens, is_checked, torch.from_numpy(cells.seeds), (output @ sketch).cpu(), agreement.cpu()

    batches = session.each(measure, rows, "Checking the fit")
    tokens, is_checked, seeds, sketches, agreement = (torch.cat(parts) for parts in zip(*batches, strict=True))
    if not tokens.isfinite().all():
        raise ValueError(f"{model.name} gave hidden states that are not finite. Test it with ss.tl.check_model.")
    kept = ordinary(tokens)
    covariance = covariance_of(tokens[kept])
    missed = _squared_error(machine.sae, tokens[kept & is_checked].to(machine.device))
    figures = {
        "variance_explained": 1 - missed / max(float(covariance.trace()), 1e-30),
        "output_correlation": float(np.median(agreement)),
    }
    return figures, {"covariance": covariance.float().numpy(), "sketches": sketches.numpy(), "seeds": seeds.numpy()}


def _some_tokens(state: State, seeds: np.ndarray, limit: int) -> tuple[Tensor, Tensor]:
    """At most `limit` of each cell's tokens, and the cell that each is from."""
    real = ~state.padding.cpu().numpy()
    for cell in np.flatnonzero(real.sum(1) > limit):
        real[cell, np.random.default_rng(seeds[cell]).permutation(np.flatnonzero(real[cell]))[limit:]] = False
    kept = torch.from_numpy(real)
    return state.hidden[kept.to(state.hidden.device)].cpu(), kept.nonzero()[:, 0]


def _squared_error(sae: SAE, tokens: Tensor) -> float:
    return float((tokens - sae.reconstruct(tokens, sae.encode(tokens))).square().sum(1).mean())
