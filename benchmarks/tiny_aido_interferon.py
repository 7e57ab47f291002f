"""Does the gene-token path find real biology? Train a tiny AIDO.Cell on 500 genes of the bundled cells, and steer it.

The model learns as the real one did: from a cell that is thinned and partly masked, predict the whole cell.
Everything after the training goes through the public verbs.
"""

import argparse
import json
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import scanpy as sc
import torch
from common import VIRAL_TERM
from safetensors.torch import save_file
from torch.nn.attention import SDPBackend, sdpa_kernel

import scsteer as ss
from scsteer.models.aido import _published_name, token_values
from scsteer.models.devices import best_device

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from tiny_aido import write_checkpoint


def variable_genes(adata, n_genes):
    common = adata[:, (adata.X > 0).sum(0).A1 >= 40].copy()
    sc.experimental.pp.highly_variable_genes(common, n_top_genes=n_genes)
    return adata[:, common.var_names[common.var["highly_variable"]]].copy()


def train(adata, folder, minutes):
    write_checkpoint(folder, adata.var_names, width=64, blocks=4, heads=4)
    device = best_device(None)
    model = ss.models.AidoCell.from_pretrained(folder).to(device).requires_grad_()
    counts, batch = torch.tensor(adata.X.toarray(), device=device), 64 if device.type == "cuda" else 8
    torch.manual_seed(0)

    def predict(values):
        hidden = model.embedding(values)
        for block in model.blocks:
            hidden = block(hidden, torch.float32)
        return model.head(hidden)

    optimiser, start, n_cells = torch.optim.AdamW(model.parameters(), weight_decay=0.1), time.perf_counter(), 0
    while (done := (time.perf_counter() - start) / (60 * minutes)) < 1:
        cells = counts[torch.randint(len(counts), (batch,))]
        seen = torch.binomial(cells, torch.empty_like(cells[:, :1]).uniform_(0.1, 1).expand_as(cells))
        values = token_values(seen)
        values[:, :-2][torch.rand_like(cells) < 0.3 * torch.rand_like(cells[:, :1])] = -1
        with sdpa_kernel(SDPBackend.MATH):  # the fused kernels cannot be differentiated under vmap
            predicted = torch.vmap(predict)(values)
        loss = (predicted - token_values(cells))[:, :-2].square().mean()
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.param_groups[0]["lr"] = 3e-3 * min(20 * done, 1 - done)
        optimiser.step()
        n_cells += batch
    print(f"trained on {device} for {minutes} minutes: {n_cells / len(counts):.0f} epochs, last loss {loss.item():.3f}")
    save_file({_published_name(k): v.cpu() for k, v in model.state_dict().items()}, folder / "model.safetensors")


def report(adata, model, seed):
    ss.tl.learn_features(adata, model, rng=seed)
    best = ss.get.features(adata, term=VIRAL_TERM, groupby="condition").iloc[0]
    print(f"\nseed {seed}: {json.dumps(adata.uns['scsteer']['fit'])}")
    print(f"feature {best.name}: {best['genes'][:70]}; marks {best['groups']}; fires in {best['n_cells']} cells")
    ss.tl.sweep(adata, best.name, [-2, 0, 2], term=VIRAL_TERM, max_cells=500, n_controls=99)
    summary, genes = ss.get.summary(adata, "sweep"), ss.get.genes(adata, "sweep")
    print({name: summary[name] for name in ("behaviour", "symmetry", "pval_control", "usable_alphas")})
    terms = ss.get.terms(adata, "sweep")
    print(
        terms.loc[
            terms["term"] == VIRAL_TERM, ["alpha", "direction", "overlap", "size", "pval_adj", "pval_other"]
        ].to_string()
    )
    for alpha, sign in ((2, 1), (-2, -1)):
        moved = genes[genes["alpha"] == alpha].iloc[::sign]
        others = moved[~moved["own"]].head(8)
        print(
            f"alpha {alpha}: own genes {moved.loc[moved['own'], 'effect'].mean():+.3f}; others:",
            dict(zip(others["gene"], np.round(others["effect"], 3), strict=True)),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--checkpoint", type=Path, help="a folder to keep the model in, and to take it from next time")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    cells = variable_genes(ss.datasets.ifn_pbmc(), 500)
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.checkpoint or Path(scratch)
        if not (folder / "model.safetensors").exists():
            train(cells, folder, arguments.minutes)
        for seed in arguments.seeds:
            report(cells, ss.models.AidoCell.from_pretrained(folder), seed)
