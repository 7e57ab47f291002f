import os

import pytest

os.environ.setdefault("MPLBACKEND", "Agg")


def pytest_configure(config):
    # Workers that each start a thread for every core would spend their time waiting for one another. They inherit this.
    if getattr(config.option, "numprocesses", None):
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"):
            os.environ.setdefault(name, "1")


@pytest.fixture(scope="session")
def planted_fit():
    """Synthetic cells with features. Shared between tests: change only a copy."""
    from planted import GENE_SETS, planted_cells

    import scsteer as ss

    adata = planted_cells()
    ss.tl.learn_features(adata, gene_sets=GENE_SETS)
    return adata


@pytest.fixture(scope="session")
def kang_fit():
    """The bundled cells with features. Shared between tests: change only a copy."""
    import scsteer as ss

    adata = ss.datasets.ifn_pbmc()
    ss.tl.learn_features(adata)
    return adata


@pytest.fixture
def adata(planted_fit):
    return planted_fit.copy()


@pytest.fixture(scope="session")
def feature(planted_fit):
    """The feature of the planted alpha programme."""
    import scsteer as ss

    return ss.get.features(planted_fit, term="alpha programme").index[0]
