"""AIDO.Cell-100M's shape with random weights on a CUDA GPU. Needs only torch and numpy.

PYTHONPATH=src python benchmarks/gpu.py
"""

import torch
from aido_sweep import ALPHAS, Experiment, compare_with_the_study, fastest

from scsteer.models.devices import Batcher
from scsteer.sae.train import Trainer
from scsteer.steering.screen import screen

GB = 1e9


def measure(name, work, count=1, unit="cell"):
    torch.cuda.reset_peak_memory_stats()
    seconds, results = fastest({name: work}, repeats=2)
    each, peak = seconds[name] / count, torch.cuda.max_memory_allocated() / GB
    print(f"{name:26}{1000 * each:8.1f} ms a {unit}{1 / each:8.1f} a second   peak {peak:.2f} GB")
    return results[name]


def agreement(name, half, full):
    correlation = torch.corrcoef(torch.stack([half.flatten(), full.flatten()]).double())[0, 1]
    print(f"{name}, float16 against float32: r = {correlation:.4f}, error {(half - full).norm() / full.norm():.1%}")


def precisions(experiment):
    model, batch = experiment.model, experiment.batch(slice(None))
    n_cells, effects, slopes = len(batch.counts), {}, {}

    def screened():
        return screen(model, experiment.sae, model.encode(batch), experiment.expressed[:50])

    for model.precision in ("float32", "float16"):
        measure(f"to block 12, {model.precision}", lambda: model.encode(batch).hidden[0, 0], n_cells)
        measure(f"whole pass, {model.precision}", lambda: model.decode(model.encode(batch)), n_cells)
        slopes[model.precision] = measure(f"screen, {model.precision}", screened, n_cells)
    agreement("the screen's slopes", slopes["float16"], slopes["float32"])
    measure("11-alpha sweep, float16", experiment.sweep, n_cells)

    experiment.counts = batch.counts[:1]  # a mean over cells would hide the rounding
    for model.precision in ("float32", "float16"):
        effects[model.precision] = experiment.sweep()
    experiment.counts = batch.counts
    for alpha in (2, -5):
        half, full = (effects[precision][ALPHAS.index(alpha)] for precision in ("float16", "float32"))
        agreement(f"one cell's effect at alpha {alpha}", half, full)
        print(f"  median effect {full.abs().median():.1e}, median error {(half - full).abs().median():.1e}")


def training_steps(experiment, steps=50):
    tokens = experiment.model.encode(experiment.batch(slice(1))).hidden[0]
    trainer = Trainer(tokens, 5120, 32, 2 * steps, torch.Generator().manual_seed(0))

    def train():
        for step in range(steps):
            trainer.step(tokens[step % 4 :: 4][:4096])
        return trainer.decoder_bias

    measure("SAE step, 4,096 tokens", train, steps, "step")


def shrinking(experiment, limit=3 * GB, n_cells=64):
    experiment.counts = experiment.counts[:1].expand(n_cells, -1)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    batcher = Batcher(experiment.model, experiment.counts.device, n_cells)
    done = sum(batcher.map(lambda rows: len(experiment.model.encode(experiment.batch(rows)).hidden), n_cells))
    print(f"within {limit / GB:.0f} GB, a batch of {n_cells} shrank to {batcher.size} and {done} cells were encoded")


def main():
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    experiment = Experiment(19_264, 4, 640, mlp=1664, device="cuda")
    compare_with_the_study(experiment, repeats=2)
    precisions(experiment)
    training_steps(experiment)
    shrinking(experiment)


if __name__ == "__main__":
    main()
