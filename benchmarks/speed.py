"""The main job on PBMC3k beside its alternatives, in one run: time, peak memory, and the cost of importing.

Needs scvi-tools. scVI's default training is 400 epochs here, extrapolated from a few.
"""

import argparse
import resource
import subprocess
import sys
import warnings
from statistics import median

from common import B_CELL_TERMS, VIRAL_TERM, add_pbmc3k, seconds


def importing(module):
    return median(seconds(subprocess.run, [sys.executable, "-c", f"import {module}"], check=True) for _ in range(3))


def ours(adata):
    import scsteer as ss

    def typical(function, *arguments, **options):
        return median(seconds(function, adata, *arguments, **options) for _ in range(3))

    times = {"learn_features, cold": seconds(ss.tl.learn_features, adata)}
    for term in (B_CELL_TERMS[0], VIRAL_TERM):
        feature = ss.get.features(adata, term=term).index[0]
        ss.tl.steer_feature(adata, feature, 2)
        name = f"{ss.get.summary(adata)['n_reached']} cells reached"
        times[f"steer_feature, {name}"] = typical(ss.tl.steer_feature, feature, 2)
        times[f"steer_feature without controls, {name}"] = typical(ss.tl.steer_feature, feature, 2, n_controls=0)
        times[f"sweep, {name}"] = typical(ss.tl.sweep, feature)
    return times


def scvi_training(adata, epochs=4):
    """On the genes that the local model covers. The first epoch and the set-up are left out."""
    import scvi

    adata = adata[:, adata.var["scsteer_modelled"]].copy()
    scvi.model.SCVI.setup_anndata(adata)
    _, short, long = (seconds(scvi.model.SCVI(adata).train, n, enable_progress_bar=False) for n in (1, 1, 1 + epochs))
    return (long - short) / epochs * 400


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    add_pbmc3k(parser)
    path = parser.parse_args().pbmc3k
    warnings.simplefilter("ignore")
    times = {f"import {module}": importing(module) for module in ("scsteer", "anndata")}
    import anndata

    adata = anndata.read_h5ad(path)
    times |= ours(adata)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
    times["scVI, 400 epochs"] = scvi_training(adata)
    for name, time in times.items():
        print(f"{name}: {time:.2f} s")
    print(f"learn_features is {times['scVI, 400 epochs'] / times['learn_features, cold']:.0f} times as fast as scVI")
