"""What is measured once the autoencoder stands: how well it fits, and what later verbs compare with."""

import numpy as np
import torch
from torch import Tensor
from torch.linalg import vecdot

from scsteer.data.genes import GeneIndex
from scsteer.features.fit import Reference
from scsteer.features.sample import Sample
from scsteer.models.backbone import State
from scsteer.runner import Chunk, Runner
from scsteer.sae.autoencoder import SAE
from scsteer.sae.products import product
from scsteer.sae.whitening import covariance_of, ordinary
from scsteer.stats.sampling import log_normalised
from scsteer.steering.nearness import sketch_matrix

INSPECTED_TOKEN_CELLS = 128
_INSPECTED_CELLS, _INSPECTED_TOKENS = 2048, 2**16


def inspect(
    runner: Runner, sae: SAE, sample: Sample, background: GeneIndex, *, trained_here: bool
) -> tuple[dict[str, float], Reference]:
    """The fit's figures, and the hidden states' covariance and real cells' outputs for later verbs to compare with."""
    model, positions = runner.model, background.positions.astype(np.int64)
    rows = np.sort(sample.rows[: INSPECTED_TOKEN_CELLS if model.gene_tokens else _INSPECTED_CELLS])
    checked = sample.held_out if trained_here and model.gene_tokens else rows
    genes, sketch = torch.from_numpy(positions).to(runner.device), sketch_matrix(positions).to(runner.device)

    def measure(state: State, cells: Chunk) -> tuple[Tensor, ...]:
        output = model.decoder(state, genes)(torch.arange(len(cells), device=runner.device), state.hidden)
        observed = (
            cells.with_counts(log_normalised(cells.counts).data).batch(runner.device).counts.index_select(1, genes)
        )
        predicted, observed = (side - side.mean(1, keepdim=True) for side in (output, observed))
        agreement = vecdot(predicted, observed) / (predicted.norm(dim=1) * observed.norm(dim=1)).clamp_min(1e-16)
        tokens, owners = _some_tokens(state, cells.seeds, _INSPECTED_TOKENS // len(rows))
        is_checked = torch.from_numpy(np.isin(cells.rows, checked))[owners]
        return tokens, is_checked, torch.from_numpy(cells.seeds), product(output, sketch.T).cpu(), agreement.cpu()

    batches = runner.each(measure, rows, "Checking the fit")
    tokens, is_checked, seeds, sketches, agreement = (torch.cat(parts) for parts in zip(*batches, strict=True))
    if not tokens.isfinite().all():
        raise ValueError(f"{model.name} gave hidden states that are not finite. Test it with ss.tl.check_model.")
    kept = ordinary(tokens)
    covariance = covariance_of(tokens[kept])
    missed = _squared_error(sae, tokens[kept & is_checked].to(runner.device))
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
