"""Comparisons that several test modules make."""

import copy
from collections.abc import Mapping
from contextlib import contextmanager

import numpy as np
import pandas as pd
from scipy import sparse

import scsteer as ss


def effects(adata, key="steered"):
    return ss.get.genes(adata, key).set_index("gene")["effect"].sort_index()


def assert_same_effects(ours, theirs, atol=1e-5):
    pd.testing.assert_series_equal(effects(ours), effects(theirs), atol=atol, rtol=0, check_index_type=False)


def assert_equal(ours, theirs):
    if isinstance(theirs, Mapping):
        assert set(ours) == set(theirs)
        for key in theirs:
            assert_equal(ours[key], theirs[key])
    elif isinstance(theirs, pd.DataFrame):
        pd.testing.assert_frame_equal(ours, theirs)
    elif sparse.issparse(theirs):
        assert (ours != theirs).nnz == 0
    else:
        np.testing.assert_array_equal(ours, theirs)


def contents(adata):
    slots = {slot: dict(getattr(adata, slot)) for slot in ("layers", "obsm", "uns")}
    return copy.deepcopy(slots | {"X": adata.X, "obs": adata.obs, "var": adata.var})


@contextmanager
def unchanged(adata):
    before = contents(adata)
    yield
    assert_equal(contents(adata), before)
