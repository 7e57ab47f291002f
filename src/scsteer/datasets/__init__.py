"""Cells that come with the package."""

from importlib.resources import as_file, files

from anndata import AnnData, read_h5ad

__all__ = ["ifn_pbmc"]


def ifn_pbmc() -> AnnData:
    """2,000 blood cells of lupus patients, half of them stimulated with interferon beta.

    From Kang et al. 2018, Nature Biotechnology 36:89 (GEO GSE96583), as subsampled in the R package harmony 1.2.4
    (GPL-3).

    Returns
    -------
    Raw counts of 9,015 genes. `obs["condition"]` is `"ctrl"` or `"stim"`. `obs["cell_type"]` is model-labelled (Leiden
    clusters named by their canonical markers), and not the authors' own.
    """
    with as_file(files(__name__) / "ifn_pbmc.h5ad") as path:
        return read_h5ad(path)
