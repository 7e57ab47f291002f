"""An 11-alpha sweep on small random Geneformer and scGPT, beside a hook with a whole forward pass for each alpha.

    python benchmarks/transformer_sweep.py

The hook gets every other advantage: the same batches of similar cells, tokens made beforehand, and the same cheap
read-out. The feature fires in every cell, so the engine skips none.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from scsteer.models import Geneformer, ScGPT
from scsteer.sae.autoencoder import SAE
from scsteer.steering.edits import Edit
from scsteer.steering.engine import Steering

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from tiny_models import as_batch, random_counts, write_geneformer, write_scgpt

ALPHAS = range(-5, 6)
SIZES = {"width": 64, "blocks": 12, "heads": 2}
GENES = [f"GENE{i}" for i in range(1500)]
N_CELLS, BATCH_SIZE, REPEATS = 16, 4, 3


def geneformer(folder):
    """scsteer's model, the block to hook, and a function from a batch to its forward pass in transformers."""
    bert = write_geneformer(folder, GENES, feed_forward=4 * SIZES["width"], spread=0.05, **SIZES)
    model, head = Geneformer.from_pretrained(folder), bert.cls.predictions

    def prepare(batch):
        ids = model.tokenise(batch.counts)
        is_gene = (ids >= 4)[..., None]

        def forward():
            hidden = bert.bert(ids, attention_mask=ids > 0).last_hidden_state
            return head.decoder((head.transform(hidden) * is_gene).sum(1) / is_gene.sum(1))[:, 4:].log_softmax(1)

        return forward

    return model, bert.bert.encoder.layer[model.block], prepare


def scgpt(folder):
    """The same, on torch's own encoder layers, which the makers' package uses without flash-attn."""
    parts = write_scgpt(folder, GENES, **SIZES)
    model, layers = ScGPT.from_pretrained(folder), parts["transformer_encoder.layers"]
    torch.backends.mha.set_fastpath_enabled(False)  # with padding, torch's "fast path" is the slower one on a CPU
    embedded = parts["encoder.enc_norm"](parts["encoder.embedding"].weight[: len(GENES)])
    queries = parts["mvc_decoder.W"](parts["mvc_decoder.gene2query"](embedded).sigmoid())

    def prepare(batch):
        inputs = []
        with model.layers[0].register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
            padding = model.encode(batch).padding

        def forward():
            hidden = inputs[0]
            for layer in layers:
                hidden = layer(hidden, src_key_padding_mask=padding)
            return hidden[:, 0] @ queries.T

        return forward

    return model, layers[model.block], prepare


def with_engine(model, sae, feature, batches):
    edits, outputs = [Edit(feature, torch.tensor([float(alpha)])) for alpha in ALPHAS], []
    for batch in batches:
        steering = Steering(model, sae, model.encode(batch), edits)
        assert len(steering.rows) == len(batch.counts)
        outputs += [outcome.steered if len(outcome.rows) else steering.baseline for outcome in steering.outcomes()]
    return torch.cat(outputs)


def with_hook(block, sae, feature, forwards):
    def steer(_, __, output):
        hidden = output[0] if isinstance(output, tuple) else output
        hidden = hidden + (alpha - 1) * sae.encode(hidden).of(feature, sae.n_features) @ sae.decoder[feature]
        return (hidden, *output[1:]) if isinstance(output, tuple) else hidden

    outputs = []
    with block.register_forward_hook(steer):
        for forward in forwards:
            for alpha in ALPHAS:  # noqa: B007 (the hook reads it)
                outputs.append(forward())
    return torch.cat(outputs)


def timed(work, *arguments):
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


@torch.no_grad()
def compare(build):
    counts = random_counts(N_CELLS, len(GENES))
    lengths = (counts > 0).sum(1)
    batches = [as_batch(counts[rows]) for rows in np.argsort(lengths).reshape(-1, BATCH_SIZE)]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        model, block, prepare = build(folder)
        directions = normalize(torch.randn(4 * model.width, model.width, generator=torch.Generator().manual_seed(0)))
        sae = SAE(directions, torch.zeros(len(directions)), directions, torch.zeros(model.width), k=16)
        feature = sae.encode(model.encode(batches[0]).hidden).features.flatten().bincount().argmax()[None]
        forwards, seconds = [prepare(batch) for batch in batches], []
        for _ in range(REPEATS):
            ours, our_time = timed(with_engine, model, sae, feature, batches)
            theirs, their_time = timed(with_hook, block, sae, feature, forwards)
            seconds.append((our_time, their_time))
    our_time, their_time = np.median(seconds, axis=0)
    print(
        f"{model.name}, block {model.block} of {SIZES['blocks']}, {N_CELLS} cells of "
        f"{lengths.min()} to {lengths.max()} genes: "
        f"scsteer {our_time:.2f} s, hook {their_time:.2f} s, {their_time / our_time:.1f} times faster; "
        f"outputs differ by at most {(ours - theirs).abs().max():.0e}"
    )


if __name__ == "__main__":
    compare(geneformer)
    compare(scgpt)
