"""This checkout beside an earlier commit and beside cNMF, in one run.

    python benchmarks/speed.py                       # learn, steer, cnmf
    python benchmarks/speed.py million tokens        # 15 minutes more

Each measurement runs in a process of its own, and the two versions take turns. Both steer one fit, which the earlier
commit stored. `cnmf` needs that package.
"""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from common import SHARED_DATA, seconds

import scsteer as ss

ROOT = Path(__file__).parents[1]
SMALL, LARGE = SHARED_DATA / "pbmc3k.h5ad", SHARED_DATA / "kang2018_ifn_13k.h5ad"


def learn(path, folder=None):
    adata, learn_features = ad.read_h5ad(path), ss.tl.learn_features
    times = {f"learn_features, {adata.n_obs:,} cells": seconds(learn_features, adata)}
    if folder:
        ss.tl.save_features(adata, folder)
    return times


def steer(path, folder, effects):
    """The sweep adds the commonest feature, so that it reaches every cell."""
    adata = ad.read_h5ad(path)
    ss.tl.load_features(adata, folder)
    feature, few = int(ss.get.features(adata)["n_cells"].idxmax()), np.arange(adata.n_obs) < 2000
    calls = {
        "steer_feature of 2,000 cells, no layers": lambda: ss.tl.steer_feature(adata, feature, 2, mask=few, out=None),
        "sweep that reaches every cell": lambda: ss.tl.sweep(adata, feature, mode="add"),
        "steer_feature with layers, into new memory": lambda: ss.tl.steer_feature(adata, feature, 2),
    }
    next(iter(calls.values()))()  # imports
    times = {name: seconds(call) for name, call in calls.items()}
    times["… into memory that was just freed"] = min(seconds(ss.tl.steer_feature, adata, feature, 2) for _ in range(4))
    tables = [ss.get.genes(adata, "sweep").sort_values(["alpha", "gene"]), ss.get.genes(adata).sort_values("gene")]
    np.save(effects, pd.concat(tables)["effect"])
    return times


def million(path, folder):
    """The features come from the bundled cells, so that only the sweep reads the million."""
    few, adata = ss.datasets.ifn_pbmc(), ad.read_h5ad(path, backed="r")
    ss.tl.load_features(few, folder)
    adata.uns["scsteer"] = few.uns["scsteer"]
    time = seconds(ss.tl.sweep, adata, int(ss.get.features(few)["n_cells"].idxmax()), mode="add")
    return {"sweep of a million cells": time, "… its peak GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


def tokens():
    """18 random AIDO.Cell blocks on 1,000 genes. Passes are counted as blocks that run on one cell."""
    sys.path.append(str(ROOT / "tests"))
    from tiny_aido import write_checkpoint

    adata, passes = ss.datasets.ifn_pbmc()[:250], []
    adata = adata[:, np.sort(np.argsort(-adata.X.sum(0).A1)[:1000])].copy()
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(Path(folder), adata.var_names, width=64, blocks=18, heads=2)
        model = ss.models.AidoCell.from_pretrained(folder)
        for block in model.blocks:
            block.register_forward_pre_hook(lambda *_: passes.append(1))
        time = seconds(ss.tl.learn_features, adata, model)
    return {"learn_features, gene tokens": time, "… its passes": len(passes)}


def cnmf(path):
    """Its default 100 replicates at K = 20, a worker to a core, as its manual advises."""
    import scanpy as sc
    from cnmf import cNMF

    adata, n_workers = ad.read_h5ad(path), os.cpu_count()
    sc.pp.filter_genes(adata, min_cells=3)

    def run(folder):
        factors = cNMF(output_dir=folder, name="run")
        factors.prepare(f"{folder}/counts.h5ad", components=[20], n_iter=100, seed=1)
        work = f"import cnmf; cnmf.cNMF({folder!r}, 'run').factorize({{}}, {n_workers})"
        alone = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
        workers = [subprocess.Popen([sys.executable, "-c", work.format(i)], env=alone) for i in range(n_workers)]
        assert not any(worker.wait() for worker in workers)
        factors.combine()
        factors.consensus(20, show_clustering=False, build_ref=False)

    with tempfile.TemporaryDirectory() as folder:
        adata.write_h5ad(f"{folder}/counts.h5ad")
        return {f"learn_features, {adata.n_obs:,} cells": seconds(run, folder)}


def measured(source, job, *arguments):
    command = [sys.executable, __file__, "--child", job.__name__, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(source)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def show(theirs, ours, name="earlier"):
    table = pd.DataFrame({name: pd.DataFrame(theirs).median(), "now": pd.DataFrame(ours).median()})
    print(table.assign(ratio=table[name] / table["now"]).round(2).to_string(), flush=True)


def compare(earlier, folder, parts, repeats):
    now = ROOT / "src"

    def in_turns(job, before, after, repeats=repeats):
        show(
            *zip(*[(measured(earlier, job, *before), measured(now, job, *after)) for _ in range(repeats)], strict=True)
        )

    if "learn" in parts:
        for path in (SMALL, LARGE):
            in_turns(learn, [path], [path])
    if "steer" in parts:
        measured(earlier, learn, LARGE, folder / "fit")
        in_turns(steer, *([LARGE, folder / "fit", folder / f"{name}.npy"] for name in ("earlier", "now")))
        difference = np.load(folder / "now.npy") - np.load(folder / "earlier.npy")
        print(f"the effects differ by at most {np.abs(difference).max():.1e}")
    if "cnmf" in parts:
        show([measured(now, cnmf, SMALL)], [measured(now, learn, SMALL)], "cNMF")
    if "million" in parts:
        from scale import write_cells

        ss.datasets.ifn_pbmc().write_h5ad(folder / "few.h5ad")
        write_cells(ss.datasets.ifn_pbmc(), 1_000_000, folder / "many.h5ad")
        measured(earlier, learn, folder / "few.h5ad", folder / "few")
        in_turns(million, *[[folder / "many.h5ad", folder / "few"]] * 2, repeats=1)
    if "tokens" in parts:
        in_turns(tokens, [], [], repeats=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["learn", "steer", "cnmf"])
    parser.add_argument("--against", default="a2af31e", help="the earlier commit; by default version 0.1.0")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.child:
        print(json.dumps(globals()[options.child[0]](*options.child[1:])))
        sys.exit()
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(["git", "archive", "-o", f"{scratch}/src.zip", options.against, "src"], cwd=ROOT, check=True)
        shutil.unpack_archive(f"{scratch}/src.zip", scratch)
        compare(Path(scratch) / "src", Path(scratch), options.parts, options.repeats)
