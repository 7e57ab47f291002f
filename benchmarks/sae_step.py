"""One SAE training step beside sparsify's and SAELens's (width 640, 5,120 features, k = 32, batch 4,096), and the
variance that each explains after the same tokens.

    pip install eai-sparsify sae-lens

The tokens are sparse mixtures of 8,000 planted directions of very unequal frequency, plus noise. Each peer runs its own
module with Adam, as its trainer does, at its default rate and at ours; the better result counts.
"""

import argparse
from statistics import median

import torch
from common import seconds
from torch.nn.functional import embedding_bag, normalize

from scsteer.sae.train import Trainer

WIDTH, FEATURES, K, BATCH = 640, 5120, 32, 4096


def planted_tokens(n_batches):
    random = torch.Generator().manual_seed(0)
    atoms, frequency = normalize(torch.randn(8000, WIDTH, generator=random)), 1 / torch.arange(10.0, 8010)
    for _ in range(n_batches):
        picks = torch.multinomial(frequency, BATCH * 20, replacement=True, generator=random).view(BATCH, 20)
        weights = torch.rand(BATCH, 20, generator=random) + 0.5
        mixed = embedding_bag(picks, atoms, per_sample_weights=weights, mode="sum")
        yield mixed + 0.03 * torch.randn(BATCH, WIDTH, generator=random)


def scsteer(first, steps, rate, n_features=FEATURES, k=K):
    trainer = Trainer(first, n_features, k, steps, torch.Generator().manual_seed(0))

    def reconstruct(tokens):
        sae = trainer.result()
        return sae.reconstruct(tokens, sae.encode(tokens))

    return trainer.step, reconstruct


def sparsify(first, steps, rate, n_features=FEATURES, k=K):
    from sparsify import SparseCoder, SparseCoderConfig

    sae = SparseCoder(first.shape[1], SparseCoderConfig(num_latents=n_features, k=k), device=first.device)
    sae.b_dec.data = first.mean(0)
    optimiser = torch.optim.Adam(sae.parameters(), rate or 2e-4 * (16384 / n_features) ** 0.5)

    def step(tokens):
        sae.set_decoder_norm_to_unit_norm()
        sae(tokens).fvu.backward()
        sae.remove_gradient_parallel_to_decoder_directions()
        optimiser.step()
        optimiser.zero_grad()

    return step, lambda tokens: sae(tokens).sae_out


def saelens(first, steps, rate):
    from sae_lens import TopKTrainingSAE, TopKTrainingSAEConfig
    from sae_lens.saes.sae import TrainStepInput

    sae = TopKTrainingSAE(TopKTrainingSAEConfig(d_in=WIDTH, d_sae=FEATURES, k=K, device=str(first.device)))
    optimiser = torch.optim.Adam(sae.parameters(), rate or 3e-4)

    def step(tokens):
        sae.training_forward_pass(TrainStepInput(tokens, {}, None, 0, is_logging_step=False)).loss.backward()
        torch.nn.utils.clip_grad_norm_(sae.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()

    return step, sae


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=30)
    steps = parser.parse_args().steps
    held_out, *batches = planted_tokens(1 + steps)
    torch.manual_seed(0)
    our_rate = Trainer(held_out, 8, 2, 1, torch.Generator()).rate
    for library in (scsteer, sparsify, saelens):
        for rate in [our_rate] if library is scsteer else [None, our_rate]:
            step, reconstruct = library(batches[0], steps, rate)
            time = median(seconds(step, tokens) for tokens in batches)
            with torch.no_grad():
                explained = (
                    1 - (held_out - reconstruct(held_out)).square().sum() / (held_out - held_out.mean(0)).square().sum()
                )
            print(
                f"{library.__name__}, rate {rate or 'default'}: {time:.3f} s a step, {explained:.3f} of the variance",
                flush=True,
            )
