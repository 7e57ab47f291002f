import warnings

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from shared_files import shared

from scsteer.data.counts import find_counts
from scsteer.data.counts import rows as counts_rows

pytestmark = pytest.mark.filterwarnings("ignore:.*names are not unique")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=60)


def simulate(n_cells=400, n_genes=120, seed=0):
    rng = np.random.default_rng(seed)
    return rng.poisson(rng.lognormal(0, 0.4, (n_cells, 1)) * rng.lognormal(-0.5, 1.5, n_genes)).astype(np.float32)


COUNTS = simulate()
JITTER = np.random.default_rng(1).uniform(0.8, 1, COUNTS.shape).astype(np.float32)


def normalised(counts, total=1e4):
    return counts / (counts.sum(axis=1, keepdims=True).clip(1e-9) / np.float32(total))


def logged(counts):
    return np.log1p(normalised(counts))


def scaled(counts):
    values = logged(counts)
    return (values - values.mean(axis=0)) / values.std(axis=0).clip(1e-9)


def cells(x, raw=None, **layers):
    obs, var = (pd.DataFrame(index=[f"{kind}{i}" for i in range(n)]) for kind, n in zip("cg", x.shape, strict=True))
    adata = ad.AnnData(x.copy(), obs=obs, var=var, layers=layers)
    if raw is not None:
        adata.raw = cells(raw)
    return adata


def read(counts, rows=None):
    matrix = counts.read(np.arange(counts.n_cells) if rows is None else rows)
    assert isinstance(matrix, sparse.csr_array)
    assert matrix.dtype == np.float32
    assert matrix.data.all()
    assert (np.diff(matrix.tocoo().row.astype(int) * matrix.shape[1] + matrix.indices) > 0).all()
    return matrix.toarray()


def check(adata, expected=COUNTS, origin=None, **arguments):
    counts = find_counts(adata, **arguments)
    np.testing.assert_array_equal(read(counts), expected)
    assert origin in (None, counts.origin)
    return counts


def untidy(dense, form):
    """With indices in reverse, each value stored in two parts, and stored zeros."""
    major = dense if form is sparse.csr_matrix else dense.T
    first = np.where(major == np.rint(major), major // 2, 0).astype(major.dtype)
    data = np.hstack([first, major - first])[:, ::-1]
    indices = np.tile(np.arange(major.shape[1])[::-1], 2 * len(major))
    return form((data.ravel(), indices, np.arange(len(major) + 1) * data.shape[1]), shape=dense.shape)


FORMS = {
    "dense": np.array,
    "fortran": np.asfortranarray,
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_matrix,
    "csr_array": sparse.csr_array,
    "csc_array": sparse.csc_array,
    "untidy csr": lambda dense: untidy(dense, sparse.csr_matrix),
    "untidy csc": lambda dense: untidy(dense, sparse.csc_matrix),
}
TRANSFORMS = {
    "log1p and size factors": logged,
    "log2(1 + x) and size factors": lambda counts: np.log2(1 + normalised(counts, 1e6)),
    "log10(1 + x) and size factors": lambda counts: np.log10(1 + normalised(counts, 500)),
    "log1p": np.log1p,
    "log2(1 + x)": lambda counts: np.log2(1 + counts),
    "size factors": lambda counts: normalised(counts, 1),
}


def arrays_of(matrix):
    return [matrix.data, matrix.indices, matrix.indptr] if sparse.issparse(matrix) else [matrix]


@seeded
@given(
    st.sampled_from(list(FORMS)),
    st.sampled_from([np.int32, np.int64, np.uint16, np.float32, np.float64, *TRANSFORMS.values()]),
    st.sets(st.integers(0, 39)),
    st.permutations(range(60)),
    st.integers(0, 1000),
)
def test_every_form_gives_the_same_counts_and_is_left_alone(form, change, rows, order, seed):
    truth, rows = simulate(40, 60, seed)[:, order], np.array(sorted(rows), dtype=int)
    adata = cells(truth)
    adata.X = FORMS[form](change(truth))
    before = [array.copy() for array in arrays_of(adata.X)]
    counts = check(adata, truth)
    np.testing.assert_array_equal(read(counts, rows), truth[rows])
    counts.read(np.arange(40)).data[:] = 7
    for array, copy in zip(arrays_of(adata.X), before, strict=True):
        np.testing.assert_array_equal(array, copy)
    np.testing.assert_array_equal(read(counts), truth)


@seeded
@given(st.sampled_from(list(FORMS)), st.lists(st.integers(0, 399), min_size=1), st.permutations(range(120)))
def test_views_follow_their_cells_and_genes(form, rows, order):
    view = cells(FORMS[form](COUNTS))[rows][:, order[:50]]
    assert list(check(view, COUNTS[rows][:, order[:50]]).var.index) == list(view.var_names)
    assert view.is_view


@pytest.mark.parametrize(
    ("adata", "origin"),
    [
        (cells(COUNTS), "X"),
        (cells(logged(COUNTS), counts=COUNTS), 'layers["counts"]'),
        (cells(scaled(COUNTS), raw=logged(COUNTS), counts=COUNTS), 'layers["counts"]'),
        (cells(scaled(COUNTS), raw_counts=COUNTS), 'layers["raw_counts"]'),
        (cells(logged(COUNTS), raw=COUNTS), ".raw"),
        (cells(COUNTS, raw=logged(COUNTS)), "X"),
        (cells(COUNTS, counts=logged(COUNTS)), "X"),
        (cells(0 * COUNTS, raw=COUNTS), ".raw"),
        (cells(scaled(COUNTS), raw=logged(COUNTS)), ".raw, with log1p and size factors undone"),
        *((cells(change(COUNTS)), f"X, with {name} undone") for name, change in TRANSFORMS.items()),
    ],
)
def test_counts_are_found_and_their_origin_named(adata, origin):
    check(adata, origin=origin)


@pytest.mark.parametrize("change", TRANSFORMS.values())
def test_awkward_cells_come_back_exactly(change):
    truth = COUNTS.copy()
    truth[0] = 0
    truth[1] = np.where(truth[1] > 0, truth[1] + 1, 0)
    truth[2] = np.where(truth[2] > 0, truth[2] + 36, 0)
    truth[3, :2] = [99_991, 65_537]
    truth[4] = np.arange(120) == 5
    truth[:, 7] = 0
    counts = check(cells(change(truth)), truth)
    for row in range(5):
        np.testing.assert_array_equal(read(counts, np.array([row])), truth[[row]])


def test_logs_with_two_decimals_are_not_undone():
    with pytest.raises(ValueError, match=r"X (has fractional values|is log1p of normalised)"):
        find_counts(cells(logged(COUNTS).round(2)))


def test_deep_counts_without_a_single_one():
    truth = np.random.default_rng(0).poisson(60, (50, 80)).astype(np.float32)
    check(cells(logged(truth)), truth)


def test_a_cell_that_cannot_be_undone_is_named():
    values = logged(COUNTS)
    values[20] *= JITTER[20]
    with pytest.raises(ValueError, match=r"not for 'c20'.*layers\['counts'\]"):
        read(find_counts(cells(values)))


@pytest.mark.parametrize("raw", [COUNTS, logged(COUNTS)])
def test_raw_with_all_genes_beats_a_cut_layer(raw):
    kept = [90, 3, 41]
    adata = cells(scaled(COUNTS), raw=raw, counts=COUNTS)[:, kept].copy()
    adata.var["symbol"] = ["A", "B", "C"]
    counts = check(adata)
    assert list(counts.in_var[kept]) == [0, 1, 2]
    assert (counts.in_var >= 0).sum() == 3
    assert list(counts.var["symbol"].iloc[kept]) == ["A", "B", "C"]
    check(adata, COUNTS[:, kept], layer="counts")
    check(adata[::-3], COUNTS[::-3])


def test_a_cut_layer_beats_a_raw_that_is_no_counts():
    check(cells(COUNTS, raw=scaled(COUNTS))[:, :30].copy(), COUNTS[:, :30], "X")


def test_raw_is_matched_after_renaming():
    adata = cells(COUNTS)
    adata.var["gene_ids"] = [f"id{i}" for i in range(120)]
    adata.var_names = ["twin", "twin", *adata.var_names[2:]]
    adata.raw = adata.copy()
    adata = adata[:, [5, 1]].copy()
    assert list(find_counts(adata).in_var[[0, 1, 5]]) == [-1, 1, 0]
    adata.var_names = ["new", "names"]
    assert list(find_counts(adata).in_var[[0, 1, 5]]) == [-1, 1, 0]
    del adata.var["gene_ids"]
    check(adata, COUNTS[:, [5, 1]], "X")


def test_raw_as_seurat_converts_it():
    raw = ad.AnnData(COUNTS)
    raw.var["_index"] = [f"g{i}" for i in range(120)]
    adata = cells(scaled(COUNTS))[:, [5, 1]].copy()
    adata.raw = raw
    assert list(check(adata).in_var[[0, 1, 5]]) == [-1, 1, 0]


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (scaled(COUNTS), "scaled or batch-corrected"),
        (logged(COUNTS) / logged(COUNTS).std(axis=0).clip(1e-9), "is scaled"),
        (np.sqrt(normalised(COUNTS)), "square root"),
        (logged(COUNTS * JITTER), "log1p of normalised values"),
        (np.vstack([logged(COUNTS[:200]), COUNTS[200:] * JITTER[200:]]), "mixes cells"),
        (np.vstack([logged(COUNTS[:200]), COUNTS[200:]]), "mixes cells"),
    ],
)
@pytest.mark.parametrize("layer", [None, "X"])
def test_what_is_not_counts_is_refused_even_when_named(values, reason, layer):
    with pytest.raises(ValueError, match=f"X .*{reason}.*Pass layer='spliced', which"):
        find_counts(cells(values, spliced=COUNTS, other=scaled(COUNTS)), layer)


@pytest.mark.parametrize(
    "values",
    [
        COUNTS * JITTER,
        COUNTS * np.float32(0.92),
        (COUNTS * JITTER).round(2),
        np.where(JITTER < 0.84, COUNTS / 2, COUNTS).clip(0, 9),
    ],
)
def test_fractional_counts_stay_as_they_are(values):
    check(cells(values), values, "X")


@pytest.mark.parametrize("values", [COUNTS.clip(0, 8) * JITTER, logged(COUNTS) * JITTER, normalised(COUNTS * JITTER)])
def test_layer_settles_what_cannot_be_told(values):
    with pytest.raises(ValueError, match="If those are counts, pass layer='X'"):
        find_counts(cells(values))
    check(cells(values), values, layer="X")
    check(cells(scaled(COUNTS), raw=values), values, layer="raw")


def test_a_named_layer_is_still_undone():
    check(cells(scaled(COUNTS), data=logged(COUNTS)), layer="data")
    check(cells(scaled(COUNTS), raw=2 * COUNTS, **{"X": COUNTS}), layer="X")


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1, -0.5])
@pytest.mark.parametrize("change", [np.array, sparse.csc_matrix, logged])
def test_the_first_bad_value_is_named(bad, change):
    values = change(COUNTS + 1)
    values[300, 2] = values[3, 9] = values[3, 7] = bad
    with pytest.raises(ValueError, match=f"X has {bad:g} for cell 'c3' and gene 'g7'"):
        read(find_counts(cells(values)))


def test_model_output_is_never_taken_for_counts():
    adata = cells(scaled(COUNTS), counts=logged(COUNTS), counts_baseline=logged(COUNTS))
    adata.uns["counts"] = {"params": {}}
    with pytest.raises(ValueError, match="Put the original counts"):
        find_counts(adata)
    with pytest.raises(ValueError, match="model output"):
        find_counts(adata, "counts_baseline")


def test_only_rna_is_read():
    adata = cells(np.hstack([-JITTER[:, :5], COUNTS]))
    adata.var["feature_types"] = ["Antibody Capture"] * 5 + ["Gene Expression"] * 120
    adata.var["feature_type"] = ["protein_coding", "lncRNA"] * 62 + [None]
    assert list(check(adata).in_var) == list(range(5, 125))
    with pytest.raises(ValueError, match=r"no RNA.*Antibody Capture"):
        find_counts(adata[:, :5])


def test_small_and_empty_objects():
    adata = cells(logged(COUNTS[:2]))
    adata.obs_names = ["same", "same"]
    check(adata, COUNTS[:2])
    check(cells(COUNTS[:1]), COUNTS[:1])
    with pytest.raises(ValueError, match="0 cells"):
        find_counts(adata[:0])
    with pytest.raises(ValueError, match=r"Unknown layer 'count'.*'counts', 'X'"):
        find_counts(cells(COUNTS, counts=COUNTS), "count")
    with pytest.raises(ValueError, match="no X"):
        find_counts(ad.AnnData(obs=cells(COUNTS).obs, var=adata.var))


@pytest.fixture
def small_blocks(monkeypatch):
    for name, size in {"BLOCK": 4000, "COLUMN_BLOCK": 5000, "_MIN_GAP": 300, "_TALL": 300}.items():
        monkeypatch.setattr(counts_rows, name, size)


def check_in_pieces(adata, truth):
    counts = check(adata, truth)
    scattered = np.flatnonzero(np.random.default_rng(0).random(len(truth)) < 0.2)
    for rows in (scattered, np.arange(30, 90), np.array([len(truth) - 1])):
        np.testing.assert_array_equal(read(counts, rows), truth[rows])


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("form", ["dense", "csr", "csc"])
@pytest.mark.parametrize("place", ["X", "raw"])
@pytest.mark.parametrize("how", ["backed", "gzip", "lazy h5ad", "lazy zarr"])
def test_files_are_read_and_never_written(tmp_path, form, place, how):
    values = FORMS[form](logged(COUNTS))
    adata = cells(values) if place == "X" else cells(scaled(COUNTS), raw=values)[:, 50:10:-1].copy()
    path = tmp_path / ("cells.zarr" if "zarr" in how else "cells.h5ad")
    with warnings.catch_warnings(action="ignore"):
        adata.write_zarr(path) if "zarr" in how else adata.write_h5ad(
            path, compression="gzip" if how == "gzip" else None
        )
        if "lazy" in how:
            pytest.importorskip("xarray")
        opened = ad.experimental.read_lazy(path) if "lazy" in how else ad.read_h5ad(path, backed="r")
    before = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}

    check_in_pieces(opened, COUNTS)
    mask = np.arange(400) % 3 > 0
    check_in_pieces(opened[mask], COUNTS[mask])
    check_in_pieces(opened[::-1, 5:35], COUNTS[::-1, 5:35] if place == "X" else COUNTS[::-1])
    assert {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()} == before


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("form", ["dense", "csr", "csc"])
@pytest.mark.parametrize("chunks", [(90, 120), (150, 50), (400, 50)])
def test_dask_arrays(form, chunks):
    array = pytest.importorskip("dask.array").from_array(COUNTS, chunks=chunks)
    adata = cells(array if form == "dense" else array.map_blocks(FORMS[form]))
    check_in_pieces(adata, COUNTS)
    check_in_pieces(adata[100:], COUNTS[100:])


def test_the_end_of_scanpys_tutorial():
    sc = pytest.importorskip("scanpy")
    adata = ad.read_h5ad(shared("data/pbmc3k.h5ad"))
    truth = adata.X.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    adata.raw = adata
    adata = adata[:, ::20].copy()
    adata.X = sc.pp.scale(adata.X.toarray(), max_value=10)
    assert (find_counts(adata).read(np.arange(adata.n_obs)) != truth).nnz == 0


def test_pbmc68k_reduced_is_recovered_from_three_decimals():
    with warnings.catch_warnings(action="ignore"):
        adata = pytest.importorskip("scanpy").datasets.pbmc68k_reduced()
    totals = adata.obs["n_counts"].to_numpy()[:, None]
    check(adata, np.rint(np.expm1(adata.raw.X.toarray()) * totals / 1e4))


@pytest.mark.parametrize("x", [COUNTS, logged(COUNTS)])
@pytest.mark.parametrize("fill", [0, np.nan])
@pytest.mark.parametrize("lacking", [np.s_[200:], np.s_[17:20]])
def test_cells_that_a_join_left_out_of_the_layer_come_from_x(x, fill, lacking):
    layer = COUNTS.copy()
    layer[lacking] = fill
    check(cells(x, counts=layer))
    with pytest.raises(ValueError, match=r"empty for cells such as .* outer join, and their X is scaled"):
        read(find_counts(cells(scaled(COUNTS), counts=layer)))


def test_cells_that_are_truly_empty_stay_so():
    truth = COUNTS.copy()
    truth[:3] = 0
    check(cells(scaled(truth), counts=truth), truth)


@pytest.mark.parametrize("change", [*TRANSFORMS.values(), np.sqrt, lambda counts: logged(counts * JITTER[:1])])
@pytest.mark.parametrize("odd", [np.s_[20:21], np.s_[340:]])
def test_a_few_cells_that_are_no_counts_are_refused_wherever_they_are(change, odd):
    values = COUNTS.copy()
    values[odd] = change(COUNTS[odd])
    with pytest.raises(ValueError, match=r"mixes cells|is the square root"):
        read(find_counts(cells(values)))


def test_one_logged_cell_among_fractional_counts_is_refused_and_fractional_ones_among_whole_are_not():
    values = COUNTS * JITTER
    values[20] = logged(COUNTS)[20]
    with pytest.raises(ValueError, match="'c20' is counts after log1p and size factors"):
        read(find_counts(cells(values)))
    mixed = np.vstack([COUNTS[:300], (COUNTS * JITTER)[300:]])
    check(cells(mixed), mixed)


@pytest.fixture(scope="module")
def real():
    import scsteer as ss

    return ss.datasets.ifn_pbmc().X[::4].toarray().astype(np.float32)


def residuals(counts):
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum() + 1e-9
    return ((counts - expected) / np.sqrt(expected + expected**2 / 100)).clip(0, len(counts) ** 0.5)


def idf(counts):
    return len(counts) / (1 + (counts > 0).sum(0))


@pytest.mark.parametrize(
    "change",
    [
        np.sqrt,
        residuals,
        lambda counts: normalised(counts) * np.log1p(idf(counts)),
        lambda counts: normalised(counts) * idf(counts),
        lambda counts: np.log1p(normalised(counts) * idf(counts)),
        lambda counts: counts * np.log1p(idf(counts)),
        lambda counts: np.where(counts > 0, 2 * np.sqrt(counts + 3 / 8), 0),
        lambda counts: 10 * np.arcsinh(counts / 2),
        lambda counts: 0.9 * counts + 0.1 * counts.mean(0),
        lambda counts: normalised(counts, 1e6) / np.random.default_rng(0).uniform(0.5, 5, counts.shape[1]),
    ],
)
def test_what_was_made_of_real_counts_is_not_taken_for_them(real, change):
    with pytest.raises(ValueError, match="Found no counts"):
        find_counts(cells(change(real).astype(np.float32)))


@pytest.mark.parametrize("soup", [0.02, 0.2])
def test_real_counts_without_their_ambient_share_are_counts(real, soup):
    values = (real - soup * np.outer(real.sum(1), real.sum(0)) / real.sum()).clip(0).astype(np.float32)
    check(cells(values), values)
