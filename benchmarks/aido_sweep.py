"""An 11-alpha sweep on 18 random AIDO.Cell blocks, beside the study's loop, and its memory. Runs on a CPU.

python benchmarks/aido_sweep.py [time | memory]
"""

import argparse
import copy
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import torch
from torch.nn.functional import normalize

import scsteer as ss
from scsteer.models.aido import AidoCell
from scsteer.models.aido_network import Config
from scsteer.models.backbone import Batch
from scsteer.models.devices import Batcher
from scsteer.sae.autoencoder import SAE
from scsteer.steering.edits import Edit
from scsteer.steering.engine import Steering

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tiny_aido import random_checkpoint

ALPHAS = range(-5, 6)


class Experiment:
    """A random model, cells that express two thirds of its genes, and a feature on about `share` of the tokens."""

    def __init__(self, n_genes, n_cells, width, *, mlp=None, share=0.01, device="cpu"):
        config, weights = random_checkpoint(n_genes, width=width, blocks=18, heads=width // 32, mlp=mlp)
        self.model = AidoCell(Config.of(config), weights, [f"G{gene}" for gene in range(n_genes)]).to(device)
        generator = torch.Generator().manual_seed(0)
        expressed = torch.arange(n_genes) % 3 > 0
        self.counts = (expressed * (1 + torch.poisson(torch.ones(n_cells, n_genes), generator))).to(device)
        self.expressed = expressed.nonzero()[:, 0].to(device)

        hidden = self.model.encode(self.batch(slice(1))).hidden[0]
        directions = normalize(torch.randn(8 * width, width, generator=generator)).to(device)
        self.sae = SAE(directions, -directions @ hidden.mean(0), directions, hidden.mean(0), k=width // 20)
        shares = self.sae.encode(hidden).features.flatten().bincount(minlength=8 * width) / len(hidden)
        self.feature = (shares - share).abs().argmin()[None]
        self.share = float(shares[self.feature])

    def batch(self, rows):
        return Batch(self.counts[rows], torch.arange(len(self.counts))[rows])

    def study_loop(self):
        """Each alpha's mean effect on the expressed genes, from a hook and a whole forward pass for each alpha."""

        def steer(alpha, _block, _inputs, hidden):
            activations = self.sae.encode(hidden).of(self.feature, self.sae.n_features)
            return hidden + (alpha - 1) * activations @ self.sae.decoder[self.feature]

        means = {}
        for alpha in ALPHAS:
            with self.model.blocks[self.model.block].register_forward_hook(partial(steer, alpha)):
                means[alpha] = self.model.decode(self.model.encode(self.batch(slice(None)))).mean(0)
        return torch.stack([means[alpha] - means[1] for alpha in ALPHAS])[:, self.expressed]

    def sweep(self, *, first_block=True, last_block=True):
        """The same from the engine, with either attention shortcut or without."""

        def decoder(state, genes, touched):
            decode = self.model.decoder(state, genes if last_block else None, touched if first_block else None)
            return decode if last_block else lambda rows, hidden: decode(rows, hidden)[:, genes]

        def summed_effects(rows):
            steering = Steering(model, self.sae, model.encode(self.batch(rows)), edits, genes=self.expressed)
            return torch.stack([(outcome.steered - outcome.baseline).sum(0) for outcome in steering.outcomes()])

        model, device = copy.copy(self.model), self.counts.device
        model.decoder = decoder
        edits = [Edit(self.feature, torch.tensor([float(alpha)], device=device)) for alpha in ALPHAS]
        return sum(Batcher(model, device).map(summed_effects, len(self.counts))) / len(self.counts)

    def public_sweep(self):
        """A function that gives the same through `ss.tl.sweep`, which also tests every gene at every alpha."""
        import anndata as ad

        def sweep():
            ss.tl.sweep(adata, int(self.feature), ALPHAS, gene_sets=None, model=self.model, device="cpu")
            effects = ss.get.genes(adata, "sweep").pivot(index="alpha", columns="gene", values="effect")
            return torch.tensor(effects.reindex(ALPHAS, fill_value=0)[adata.var_names[self.expressed]].to_numpy())

        adata, sae = ad.AnnData(self.counts.numpy()), self.sae
        adata.var_names = self.model.genes
        weights = {"encoder.weight": sae.encoder, "encoder.bias": sae.encoder_bias}
        weights |= {"decoder.weight": sae.decoder.T, "decoder.bias": sae.decoder_bias}
        with tempfile.TemporaryDirectory() as folder:
            torch.save({"model_state_dict": weights, "k": sae.k}, Path(folder, "topk_sae.pt"))
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # a random SAE fits badly
                ss.tl.load_features(adata, folder, model=self.model, block=12, gene_sets=None, device="cpu")
        return sweep


def fastest(works, repeats):
    """Each work's least seconds and its result. They take turns, so a busy spell hits them all."""
    seconds, results = dict.fromkeys(works, float("inf")), {}
    for _ in range(repeats):
        for name, work in works.items():
            start = time.perf_counter()
            results[name] = work().cpu()  # the copy waits for a GPU to finish
            seconds[name] = min(seconds[name], time.perf_counter() - start)
    return seconds, results


def compare_with_the_study(experiment, repeats, more=None):
    works = {
        "the study's loop": experiment.study_loop,
        "encoding once": partial(experiment.sweep, first_block=False, last_block=False),
        "+ first-block shortcut": partial(experiment.sweep, last_block=False),
        "+ last-block shortcut": partial(experiment.sweep, first_block=False),
        "+ both": experiment.sweep,
    }
    seconds, effects = fastest(works | (more or {}), repeats)
    n_cells, reference = len(experiment.counts), effects["the study's loop"]
    print(f"{experiment.model.name}, {n_cells} cells, a feature on {experiment.share:.1%} of the tokens")
    for name, taken in seconds.items():
        speed, error = seconds["the study's loop"] / taken, (effects[name] - reference).abs().max()
        print(f"  {name:24}{taken / n_cells:7.3f} s a cell{speed:6.2f}x   effects differ by {error:.0e} at most")


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["time", "memory", "peak"], default="time")
    for name, default in {"genes": 3000, "cells": 3, "width": 64, "repeats": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if options.part == "memory":  # a process's peak never falls, so each size gets a process
        for genes, cells in [(2000, 1), (4000, 1), (8000, 1), (1000, 4), (1000, 16)]:
            sizes = [f"--genes={genes}", f"--cells={cells}", f"--width={options.width}"]
            subprocess.run([sys.executable, __file__, "peak", *sizes], check=True)
        return
    before = peak_megabytes()
    experiment = Experiment(options.genes, options.cells, options.width)
    if options.part == "time":
        compare_with_the_study(experiment, options.repeats, {"ss.tl.sweep": experiment.public_sweep()})
    else:
        experiment.model.batch_size = 4
        experiment.sweep()
        print(
            f"{options.genes:6} genes, {options.cells:3} cells: {peak_megabytes() - before:5.0f} MB above the imports"
        )


if __name__ == "__main__":
    main()
