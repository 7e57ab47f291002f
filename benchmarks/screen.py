"""The gradient screen beside steering each feature for real: agreement, and time.

Real steering is timed twice: as one `steer_feature` call for each feature (extrapolated from eight), and as the
engine's best case, which encodes once, shares the baseline, decodes only the term's genes and computes no statistics.
"""

import argparse
import sys
import tempfile
import time
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import torch
from common import VIRAL_TERM, add_pbmc3k, seconds
from scipy.stats import spearmanr

import scsteer as ss
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.features.weights import restore_sae, resume
from scsteer.steering.edits import Edit
from scsteer.steering.engine import Steering

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from tiny_aido import write_checkpoint

STEP = 0.1


def by_engine(adata, genes):
    fit = Fit.of(adata)
    runner, sae = resume(Target.of(adata), fit, None, None, {}), restore_sae(fit.sae)
    wanted = torch.tensor(runner.modelled.positions[runner.modelled.find(genes)], dtype=torch.int64)

    def work(state, *_):
        sums = []
        for features in torch.arange(fit.n_features).split(128):
            edits = [Edit(features, 1 + STEP * alphas) for alphas in torch.eye(len(features))]
            outcomes = Steering(runner.model, sae, state, edits, genes=wanted).outcomes()
            sums += [(outcome.steered - outcome.baseline).mean(1).sum().item() for outcome in outcomes]
        return np.array(sums)

    return sum(runner.each(work, np.arange(adata.n_obs), "Steering")) / adata.n_obs / STEP


def compare(adata, name, **watched):
    ss.tl.screen_features(adata, **watched)
    screening = seconds(ss.tl.screen_features, adata, **watched)
    start = time.perf_counter()
    real = by_engine(adata, adata.uns["screen"]["params"]["genes"])
    engine = time.perf_counter() - start
    table = ss.get.features(adata, key="screen").sort_index()
    live = table.index[table["effect"] != 0]
    options = dict(out=None, de=None, gene_sets=None)
    calls = np.mean(
        [seconds(ss.tl.steer_feature, adata, f, 1 + STEP, **options) for f in live[:: len(live) // 8]]
    ) * len(live)
    print(
        f"{name}, {len(table)} features: Spearman {spearmanr(table['effect'], real).statistic:.4f}; screen "
        f"{screening:.2f} s; "
        f"steer_feature calls {calls / screening:.0f}×, the engine's best case {engine / screening:.1f}× as long",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_pbmc3k(parser)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for seed in arguments.seeds:
        adata = ad.read_h5ad(arguments.pbmc3k)
        ss.tl.learn_features(adata, rng=seed)
        compare(adata, f"local, seed {seed}", term=VIRAL_TERM)
        cells = ss.datasets.ifn_pbmc()[:40, :1000].copy()
        with tempfile.TemporaryDirectory() as folder:
            write_checkpoint(folder, cells.var_names, width=32, blocks=4, seed=seed)
            ss.tl.learn_features(
                cells, ss.models.AidoCell.from_pretrained(folder), block=1, n_features=1024, gene_sets=None
            )
            compare(
                cells[:4].copy(), f"gene tokens, seed {seed}", genes=ss.get.features(cells)["genes"].iloc[0].split(",")
            )
