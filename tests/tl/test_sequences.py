"""After any sequence of verbs and changes, a table equals a fresh one or is refused with a remedy that works."""

import tempfile
import warnings
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from checks import assert_equal
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from planted import GENE_SETS, planted_cells
from toy import ALPHA, TYPE, ToyModel, toy_fit

import scsteer as ss

MODEL = ToyModel(response=lambda hidden: hidden + 0.1 * hidden.square())
OURS = {"steered", "steered_baseline", "steered_edit", "steered_mask", "scsteer", "scsteer_modelled", "X_sae"}
TESTS = st.fixed_dictionaries(
    {},
    optional={
        "groupby": st.sampled_from(["cell_type", "batch"]),
        "sample_key": st.just("donor"),
        "min_effect": st.sampled_from([0.0, 0.2]),
    },
)
EDITS = st.fixed_dictionaries(
    {
        "feature": st.sampled_from([ALPHA, TYPE]),
        "alpha": st.sampled_from([-1.0, 2.0]),
        "mode": st.sampled_from(["add", "scale"]),
        "mask": st.sampled_from([None, "wanted"]),
        "out": st.sampled_from(["memory", "memory", None]),
    }
)
CHANGES = ["subset", "sort cells", "sort genes", "rename", "relabel", "count", "swap genes", "layer", "cut obs"]
STEPS = st.one_of(
    st.tuples(st.just("steer"), st.tuples(EDITS, TESTS)),
    st.tuples(st.just("rank_genes"), st.tuples(TESTS, st.sampled_from(["paired", "paired", "t-test"]))),
    st.tuples(st.sampled_from(["enrich", "test_specificity", "h5ad", "zarr", *CHANGES, *CHANGES]), st.integers(0, 99)),
)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    # Few enough cells that reading a table compares the counts of every one.
    adata = planted_cells(64)
    adata.obs["wanted"], adata.layers["mine"] = np.arange(64) % 5 > 0, -adata.X
    adata.uns["mine"] = {"note": "kept"}
    with warnings.catch_warnings(action="ignore"):
        return toy_fit(adata, tmp_path_factory.mktemp("sae"), MODEL, gene_sets=GENE_SETS)


def changed(adata, change, seed):
    """The object after something that a user does."""
    rng = np.random.default_rng(seed)
    if change == "subset":
        return adata[np.delete(np.arange(adata.n_obs), rng.choice(adata.n_obs, 2))].copy()
    if change == "sort cells":
        return adata[rng.permutation(adata.n_obs)].copy()
    if change == "sort genes":
        return adata[:, rng.permutation(adata.n_vars)].copy()
    if change in ("h5ad", "zarr"):
        with tempfile.TemporaryDirectory() as folder:
            getattr(adata, f"write_{change}")(Path(folder) / f"cells.{change}")
            return getattr(ad, f"read_{change}")(Path(folder) / f"cells.{change}")
    cell = rng.integers(adata.n_obs)
    if change == "rename":
        adata.obs_names = [f"{seed}-{row}" for row in range(adata.n_obs)]
    elif change == "relabel":
        column = rng.choice(["cell_type", "batch", "donor"])
        adata.obs[column] = pd.Categorical(rng.permutation(adata.obs[column].to_numpy()))
    elif change == "count":
        adata.X.data[adata.X.indptr[cell] : adata.X.indptr[cell + 1]] += 1
    elif change == "swap genes":
        adata.X = adata.X[:, np.roll(np.arange(adata.n_vars), 1)]
    elif change == "layer" and "steered" in adata.layers:
        adata.layers[rng.choice(["steered", "steered_baseline"])][cell] = 0
    elif change == "cut obs":
        adata.obs = adata.obs.drop(columns="steered_edit", errors="ignore")
    return adata


def users_own(adata):
    slots = {slot: dict(getattr(adata, slot)) for slot in ("layers", "obsm", "uns", "obs", "var")}
    own = {
        slot: {name: value.copy() for name, value in held.items() if name not in OURS} for slot, held in slots.items()
    }
    return own | {"X": adata.X.copy()}


def by_gene(table):
    return table.sort_values(list(table.columns.intersection(["group", "gene"])), ignore_index=True)


def check(adata, asked):
    """`asked` has the arguments of a `steer_feature` call that should give the stored result."""
    fresh = ss.tl.steer_feature(
        adata, model=MODEL, n_controls=0, key_added="fresh", copy=True, **asked | {"out": "memory"}
    )
    try:
        ss.get.genes(adata)
    except ValueError as refusal:
        assert "ss.tl.rank_genes" in str(refusal)
        adata = ss.tl.rank_genes(adata, method=asked["de"], model=MODEL, copy=True)
    found, expected = (by_gene(ss.get.genes(*args)) for args in [(adata,), (fresh, "fresh")])
    columns = expected.columns.intersection(["group", "gene", "effect", "baseline", "sample_agreement"])
    moved = expected["effect"].abs() > 1e-3
    pd.testing.assert_frame_equal(found[columns][moved], expected[columns][moved], atol=1e-5, check_dtype=False)
    np.testing.assert_allclose(found["effect"], expected["effect"], atol=1e-5)
    np.testing.assert_allclose(*(np.log(table["pval"][moved].clip(1e-12)) for table in (found, expected)), atol=0.01)
    assert found["significant"][moved].equals(expected["significant"][moved])
    np.testing.assert_allclose(ss.get.stacked(adata, model=MODEL).X, ss.get.stacked(fresh, "fresh").X, atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(first=st.tuples(EDITS, TESTS), steps=st.lists(STEPS, min_size=3, max_size=6))
def test_tables_are_fresh_or_refused_and_nothing_of_the_users_changes(fitted, first, steps):
    adata, asked = fitted.copy(), {}
    for step, argument in [("steer", first), *steps]:
        if step in (*CHANGES, "h5ad", "zarr"):
            adata = changed(adata, step, argument)
        else:
            before = users_own(adata)
            if step == "steer":
                asked = argument[0] | argument[1] | {"de": "paired"}
                ss.tl.steer_feature(adata, model=MODEL, n_controls=3, **asked)
            elif step == "rank_genes":
                asked = asked | argument[0] | {"de": argument[1]}
                ss.tl.rank_genes(adata, method=argument[1], model=MODEL, **argument[0])
            else:
                try:
                    ss.tl.enrich(adata, n_genes=20) if step == "enrich" else ss.tl.test_specificity(
                        adata, n_controls=3, model=MODEL
                    )
                except ValueError as refusal:
                    assert "ss.tl.rank_genes" in str(refusal)
            assert_equal(users_own(adata), before)
        check(adata, asked)
