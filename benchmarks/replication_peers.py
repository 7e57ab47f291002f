"""The other methods. Each is fitted to some rows of the cells, and returns its activations on all of them."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import scanpy as sc
from sklearn.decomposition import PCA, FastICA

SIZES = (10, 20, 30)


def cnmf(cells, rows, seed, size, replicates):
    """The cnmf package's consensus spectra, and its refit of every cell's usage, as shares of the cell."""
    from cnmf import cNMF, load_df_from_npz

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        half = cells[rows].copy()
        sc.pp.filter_genes(half, min_cells=3)
        half.write_h5ad(Path(folder) / "counts.h5ad")
        run = cNMF(output_dir=folder, name="run")
        run.prepare(
            str(Path(folder) / "counts.h5ad"),
            components=[size],
            n_iter=replicates,
            seed=seed + 1,
            num_highvar_genes=min(2000, half.n_vars),
        )
        run.factorize()
        run.combine()
        run.consensus(size, show_clustering=False, build_ref=False)
        spectra = load_df_from_npz(run.paths["consensus_spectra"] % (size, "0_5"))
        counts = cells[:, spectra.columns].X.toarray().astype(np.float64)
        usages = run.refit_usage(pd.DataFrame(counts / counts[rows].std(0, ddof=1)), spectra).to_numpy()
    return usages / np.maximum(usages.sum(1, keepdims=True), 1e-12)


def ica(cells, rows, seed, size):
    """FastICA of the principal components of the 2,000 most variable genes' scaled log counts."""
    logs = cells.copy()
    sc.pp.normalize_total(logs, target_sum=1e4)
    sc.pp.log1p(logs)
    variable = sc.pp.highly_variable_genes(logs[rows], n_top_genes=min(2000, cells.n_vars), inplace=False)
    values = logs.X[:, variable["highly_variable"].to_numpy()].toarray()
    scaled = ((values - values[rows].mean(0)) / (values[rows].std(0) + 1e-6)).clip(max=10)
    components = PCA(size, random_state=seed).fit(scaled[rows]).transform(scaled)
    return FastICA(random_state=seed, max_iter=500).fit(components[rows]).transform(components)
