"""The gene-token trainer on a really trained transformer, to convergence, beside sparsify.

    pip install eai-sparsify

The tokens are the output of block 3 of distilgpt2, on the docstrings and reference topics that come with Python. The
first token of every text is an outlier. Both libraries train on all tokens, and are judged on held-out texts.
"""

import argparse
import ast
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

import sae_step
import torch
from common import seconds
from transformers import AutoModel, AutoTokenizer

from scsteer.sae.matching import best_correlations
from scsteer.sae.train import Tokens, Trainer, train_sae
from scsteer.sae.whitening import ordinary

MODEL, BLOCK, LENGTH = "distilbert/distilgpt2", 3, 128
FEATURES, K, BATCH = 1536, 32, 1024


def prose():
    yield from topics.values()
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        nodes = ast.walk(ast.parse(path.read_bytes()))
        yield from (
            ast.get_docstring(n) or "" for n in nodes if isinstance(n, ast.Module | ast.ClassDef | ast.FunctionDef)
        )


@torch.no_grad()
def hidden_states(n_texts):
    ids = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(" ".join(" ".join(prose()).split())).input_ids)
    texts = ids[: len(ids) // LENGTH * LENGTH].view(-1, LENGTH)
    texts = texts[torch.randperm(len(texts), generator=torch.Generator().manual_seed(0))[:n_texts]]
    model = AutoModel.from_pretrained(MODEL)
    model.h, model.ln_f = model.h[: BLOCK + 1], torch.nn.Identity()
    return torch.cat([model(part, use_cache=False).last_hidden_state for part in texts.split(16)])


def explained(reconstruct, tokens):
    return float(1 - (tokens - reconstruct(tokens)).square().sum() / (tokens - tokens.mean(0)).square().sum())


def learned(texts, steps, seed):
    in_first = (torch.arange(len(texts)) % 2 == 0).repeat_interleave(LENGTH)
    stream = [Tokens(texts.flatten(0, 1), in_first, 0.0)]
    return train_sae(stream, FEATURES, K, steps=steps, batch=BATCH, capacity=len(in_first), seed=seed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=1500)
    steps = parser.parse_args().steps
    states = hidden_states(1100)
    held_out, training = states[:100].flatten(0, 1), states[100:]
    usual, pool = held_out[ordinary(held_out)], training.flatten(0, 1)
    print(
        f"{len(pool):,} training tokens; {len(held_out) - len(usual)} of {len(held_out):,} held-out ones are outliers"
    )
    our_rate = Trainer(usual, 8, 2, 1, torch.Generator()).rate
    for library, rate in [(sae_step.scsteer, our_rate), (sae_step.sparsify, None), (sae_step.sparsify, our_rate)]:
        torch.manual_seed(0)
        step, reconstruct = library(pool[torch.randperm(len(pool))[:16384]], steps, rate, FEATURES, K)
        time, curve = 0, []
        for done in range(1, steps + 1):
            time += seconds(step, pool[torch.randint(len(pool), (BATCH,))])
            if done % (steps // 6) == 0:
                with torch.no_grad():
                    curve.append(round(explained(reconstruct, usual), 3))
        with torch.no_grad():
            print(
                f"{library.__name__}, rate {rate or 'default'}: {time:.0f} s; of ordinary tokens' variance {curve}, "
                f"of all tokens' {explained(reconstruct, held_out):.3f}",
                flush=True,
            )
    (first, stability), (second, _) = (learned(half, steps // 2, seed) for seed, half in enumerate(training.chunk(2)))
    match = best_correlations(first, second, usual)
    stable = stability >= 0.75
    of_stable, of_others = ((match[kind] >= 0.7).float().mean() for kind in (stable, ~stable))
    print(
        f"{stable.sum()} of {FEATURES} features are stable. In a fit to other texts {of_stable:.0%} of them replicate, "
        f"and {of_others:.0%} of the others."
    )
