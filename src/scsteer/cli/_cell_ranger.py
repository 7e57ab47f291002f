"""Count matrices as Cell Ranger, STARsolo and GEO hand them out. Antibody rows are kept, to check features against."""

from glob import escape
from pathlib import Path

import anndata as ad
import h5py
import pandas as pd
from scipy import sparse

MATRIX = "matrix.mtx"


def read_h5(path: Path) -> ad.AnnData:
    """Cell Ranger 2 has a group for each genome, with the same cells in each."""
    import scanpy as sc

    with h5py.File(path) as file:
        genomes = [] if "matrix" in file else list(file)
    readers = getattr(sc, "io", sc)  # scanpy 1.13 moved them
    parts = [readers.read_10x_h5(path, genome=genome, gex_only=False) for genome in genomes or [None]]
    adata = parts[0] if len(parts) == 1 else ad.concat(parts, axis=1, join="outer")
    adata.var_names_make_unique()
    return adata


def read_matrix(path: Path) -> ad.AnnData:
    """A matrix file or its folder, with the lists of genes and cells that have the same prefix."""
    from scipy.io import mmread

    matrix = _only(path, f"*{MATRIX}*") if path.is_dir() else path
    prefix = escape(matrix.name.partition(MATRIX)[0])
    genes, cells = (
        pd.read_csv(_only(matrix.parent, *patterns), sep="\t", header=None, dtype=object, keep_default_na=False)
        for patterns in ((f"{prefix}features.*", f"{prefix}genes.*"), (f"{prefix}barcodes.*",))
    )
    counts = sparse.csr_matrix(mmread(matrix, spmatrix=False).T, dtype="float32")
    if counts.shape != (len(cells), len(genes)):
        raise ValueError(
            f"{matrix.name} has {counts.shape[1]:,} genes (rows) and {counts.shape[0]:,} cells (columns), but the "
            f"lists beside it have {len(genes):,} and {len(cells):,} lines"
        )
    var = genes.iloc[:, :3].set_axis(["gene_ids", "symbol", "feature_types"][: genes.shape[1]], axis=1)
    var.index = var.pop("symbol" if "symbol" in var else "gene_ids").rename(None)
    adata = ad.AnnData(counts, obs=pd.DataFrame(index=cells[0].rename(None)), var=var)
    adata.var_names_make_unique()
    return adata


def _only(folder: Path, *patterns: str) -> Path:
    """The file that matches the first pattern to match any. A copy that was unzipped is the same file."""
    for pattern in patterns:
        files = {file.name.removesuffix(".gz"): file for file in sorted(folder.glob(pattern)) if file.name[0] != "."}
        if len(files) > 1:
            raise ValueError(f"it holds several samples. Pass one matrix file, such as {next(iter(files.values()))}")
        if files:
            return files.popitem()[1]
    raise ValueError(f"there is no {' or '.join(patterns)} beside the matrix")
