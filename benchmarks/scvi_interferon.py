"""Train scVI on the bundled cells, find its interferon feature, and steer it both ways.

    python benchmarks/scvi_interferon.py [seed ...]

The programme that is measured is a fixed list of interferon-stimulated genes, which plays no part in choosing the
feature. scVI is given neither the condition nor any other label.
"""

import sys
import time

import numpy as np
import scvi

import scsteer as ss

TERM = "defense response to virus"
INTERFERON_GENES = ["ISG15", "IFI6", "IFIT1", "IFIT2", "IFIT3", "MX1", "OAS1", "RSAD2", "IFI44L", "ISG20"]
EPOCHS = 100


def trained(adata, seed):
    scvi.settings.seed = seed
    scvi.model.SCVI.setup_anndata(adata)
    model = scvi.model.SCVI(adata)
    model.train(EPOCHS, accelerator="cpu", enable_progress_bar=False)
    return model


def report(adata, model, block):
    ss.tl.check_model(adata, model, block=block)
    ss.tl.learn_features(adata, model, block=block)
    feature = ss.get.features(adata, term=TERM).index[0]
    active = adata.obsm["X_sae"][:, [feature]].toarray()[:, 0] > 0
    shares = adata.obs.assign(active=active).groupby("condition", observed=True)["active"].mean()
    print(
        f"block {block}: feature {feature} is active in",
        ", ".join(f"{share:.0%} of {name}" for name, share in shares.items()),
    )
    for alpha, direction in ((2, "up"), (0, "down")):
        ss.tl.steer_feature(adata, feature, alpha, model=model)
        effects = ss.get.genes(adata).set_index("gene").loc[INTERFERON_GENES, "effect"]
        terms = ss.get.terms(adata).query("direction == @direction").set_index("term")
        print(
            f"  alpha {alpha}: {(np.sign(effects) == alpha - 1).sum()} of {len(effects)} genes go {direction}, "
            f"mean effect {effects.mean():+.2f}; {TERM!r} has adjusted p {terms['pval_adj'].get(TERM, 1):.0e}; "
            f"top term {terms.index[0]!r}"
        )
    ss.tl.sweep(adata, feature, model=model, term=TERM)
    summary = ss.get.summary(adata, "sweep")
    print("  sweep:", {name: summary[name] for name in ("behaviour", "pval_control", "usable_alphas")})


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:] or [0]):
        adata, start = ss.datasets.ifn_pbmc(), time.perf_counter()
        model = trained(adata, seed)
        print(f"seed {seed}: {EPOCHS} epochs on {adata.n_obs} cells in {time.perf_counter() - start:.0f} s")
        for block in (0, 1):
            report(adata, model, block)
