"""Synthetic cells whose programmes are known."""

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

N_GENES = 300
GENES = np.array([f"gene{i}" for i in range(N_GENES)], dtype=object)
PROGRAMMES = {
    "alpha programme": GENES[0:20],
    "beta programme": GENES[20:40],
    "first half of the pair": GENES[40:60],
    "second half of the pair": GENES[60:80],
    "type marker": GENES[80:100],
}
GENE_SETS = {name: list(genes) for name, genes in PROGRAMMES.items()} | {
    f"bystander {i}": list(GENES[100 + 20 * i : 120 + 20 * i]) for i in range(10)
}


def planted_cells(n_cells=600, seed=0, batch_effect=0.0):
    """Poisson counts in which each programme's genes are eight times as high in the cells that `obs` marks.

    The two halves of the pair always come together. `batch_effect` shifts every gene's log mean by batch.
    """
    rng = np.random.default_rng(seed)
    on = {name: rng.random(n_cells) < share for name, share in dict(alpha=0.25, beta=0.25, pair=0.2, type=0.5).items()}
    logs = np.tile(np.random.default_rng(0).normal(0, 0.5, N_GENES), (n_cells, 1))
    for name, columns in dict(alpha=np.s_[0:20], beta=np.s_[20:40], pair=np.s_[40:80], type=np.s_[80:100]).items():
        logs[on[name], columns] += np.log(8)
    batch = rng.integers(2, size=n_cells)
    logs += batch_effect * np.outer(batch - 0.5, rng.normal(size=N_GENES))
    shares = np.exp(logs) / np.exp(logs).sum(1, keepdims=True)
    counts = rng.poisson(shares * rng.uniform(400, 800, (n_cells, 1)))
    obs = pd.DataFrame(
        {
            "alpha": on["alpha"],
            "beta": on["beta"],
            "pair": on["pair"],
            "cell_type": pd.Categorical(np.where(on["type"], "marked", "plain")),
            "condition": pd.Categorical(np.where(on["alpha"], "treated", "control")),
            "donor": pd.Categorical([f"donor {i}" for i in rng.integers(4, size=n_cells)]),
            "batch": pd.Categorical(np.array(["one", "two"])[batch]),
        },
        index=[f"cell{i}" for i in range(n_cells)],
    )
    return ad.AnnData(sparse.csr_matrix(counts.astype(np.float32)), obs=obs, var=pd.DataFrame(index=GENES))
