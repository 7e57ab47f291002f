"""Files larger than memory, stores on disk, and clusters."""

import errno
import hashlib
import os
import signal
import subprocess
import sys
import warnings

import anndata as ad
import numpy as np
import pytest
from checks import assert_same_effects, unchanged
from planted import GENE_SETS, planted_cells
from scipy import sparse

import scsteer as ss
from scsteer.data.counts import find_counts
from scsteer.data.genes import read_genes
from scsteer.features.survey import Survey
from scsteer.results import store

pytestmark = pytest.mark.filterwarnings("ignore:At this alpha")


@pytest.fixture(scope="module")
def large(planted_fit, feature):
    """Four chunks of cells, steered in memory."""
    adata = planted_cells(3500, seed=2)
    ss.tl.load_features(adata, planted_fit, gene_sets=GENE_SETS)
    ss.tl.steer_feature(adata, feature, 2, groupby="cell_type")
    return adata


def assert_same_store(path, large):
    stored = ad.read_zarr(path)
    for layer in ("steered", "steered_baseline"):
        np.testing.assert_allclose(stored.layers[layer], large.layers[layer], atol=1e-5)
    assert stored.obs_names.equals(large.obs_names)
    assert_same_effects(stored, large)
    assert [file.name for file in path.parent.glob(f"{path.name}*")] == [path.name]


@pytest.mark.parametrize("form", ["backed", "lazy"])
def test_every_verb_works_on_disk_and_never_writes_there(planted_fit, feature, tmp_path, form):
    planted_cells().write_h5ad(path := tmp_path / "cells.h5ad")
    before = hashlib.sha256(path.read_bytes()).digest()
    if form == "lazy":
        pytest.importorskip("xarray")
        pytest.importorskip("dask")
    on_disk = ad.read_h5ad(path, backed="r") if form == "backed" else ad.experimental.read_lazy(path)
    ss.tl.learn_features(on_disk, gene_sets=GENE_SETS)
    in_memory = planted_fit.copy()
    for adata in (on_disk, in_memory):
        ss.tl.steer_towards(adata, "condition", "control", "treated", out=None)
        ss.tl.steer_feature(adata, feature, 2, mask="alpha")
        ss.tl.steer_feature(adata, feature, 2, groupby="cell_type", out=None)
        ss.tl.rank_genes(adata, sample_key="donor")
        ss.tl.test_specificity(adata, n_controls=9)
        ss.tl.compare_observed(adata, "condition", "control")
        ss.tl.sweep(adata, feature, [0, 2])
        ss.tl.screen_features(adata, term="beta programme")
        ss.tl.rank_features(adata, "condition", "control", sample_key="donor")
        ss.tl.steer_feature(adata, feature, 2, key_added="stored", out=tmp_path / f"{id(adata)}.zarr")
    assert_same_effects(on_disk, in_memory)
    np.testing.assert_allclose(ss.get.stacked(on_disk).X, ss.get.stacked(in_memory).X, atol=1e-5)
    assert (ss.get.counts(on_disk).X != ss.get.counts(in_memory).X).nnz == 0
    assert ss.get.ranked_features(on_disk).equals(ss.get.ranked_features(in_memory))
    assert ss.get.transitions(on_disk, "condition").equals(ss.get.transitions(in_memory, "condition"))
    assert ss.get.features(on_disk, key="screen", groupby="cell_type").equals(
        ss.get.features(in_memory, key="screen", groupby="cell_type")
    )
    assert hashlib.sha256(path.read_bytes()).digest() == before


def test_the_fitting_sample_keeps_a_rare_state():
    adata = planted_cells(8000)
    counts, rare = adata.X.toarray(), np.arange(0, 8000, 400)
    counts[:, 280:] = np.random.default_rng(0).poisson(0.01, (8000, 20))
    counts[rare, 280:] += 4
    adata.X = sparse.csr_matrix(counts)
    sample = Survey.of(find_counts(adata), read_genes(adata.var), 800, np.random.default_rng(0)).sample
    assert len(sample) == 800
    assert np.isin(rare, sample).sum() >= 12  # a uniform sample would have 2 of the 20


def test_layers_that_would_not_fit_are_refused_at_once(adata, feature, monkeypatch):
    monkeypatch.setattr("scsteer.models.devices.free_memory", lambda device=None: 10**6)
    with unchanged(adata), pytest.raises(MemoryError, match=r"600 cells and 300 genes.*GB.*out=None.*zarr"):
        ss.tl.steer_feature(adata, feature, 2)


def test_other_requests_past_the_memory_are_refused(adata, feature):
    with pytest.raises(MemoryError, match="smaller n_controls"):
        ss.tl.steer_feature(adata, feature, 2, n_controls=10**9)
    with pytest.raises(MemoryError, match="smaller n_features"):
        ss.tl.learn_features(adata, n_features=10**10, max_cells=20)


def test_a_store_equals_memory_and_refuses_other_parameters(large, feature, tmp_path):
    path = tmp_path / "steered.zarr"
    for _ in range(2):
        adata = ss.tl.steer_feature(large, feature, 2, groupby="cell_type", out=path, copy=True)
        assert "steered" not in adata.layers
        assert_same_effects(adata, large)
        assert_same_store(path, large)
    for cells, alpha in [(large, 3), (large[::-1], 2)]:
        with pytest.raises(FileExistsError, match="other parameters"):
            ss.tl.steer_feature(cells, feature, alpha, groupby="cell_type", out=path, copy=True)
    planted_cells(5).write_zarr(tmp_path / "mine.zarr")
    with pytest.raises(FileExistsError, match="not by scsteer"):
        ss.tl.steer_feature(large, feature, 2, out=tmp_path / "mine.zarr", copy=True)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_run_redoes_only_the_missing_chunks(large, feature, tmp_path, monkeypatch):
    large.copy().write_h5ad(tmp_path / "cells.h5ad")
    script = f"""
import os, signal, anndata, scsteer as ss
from scsteer.results import store
save = store._save
store._save = lambda tally, path: os.kill(os.getpid(), signal.SIGKILL) if tally.rows[0] == 2048 else save(tally, path)
ss.tl.steer_feature(anndata.read_h5ad("cells.h5ad"), {feature}, 2, groupby="cell_type", out="steered.zarr")
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    path, saved, save = tmp_path / "steered.zarr", [], store._save
    assert not path.exists()
    with pytest.raises(FileExistsError, match="other parameters"):
        ss.tl.steer_feature(large, feature, 3, groupby="cell_type", out=path, copy=True)
    monkeypatch.setattr(store, "_save", lambda tally, file: (saved.append(tally.rows[0]), save(tally, file)))
    ss.tl.steer_feature(large, feature, 2, groupby="cell_type", out=path, copy=True)
    assert saved == [2048, 3072]
    assert_same_store(path, large)


def test_a_full_disk_is_named_and_loses_nothing(large, feature, tmp_path, monkeypatch):
    path, adata, savez = tmp_path / "steered.zarr", large.copy(), np.savez

    def fills_up(file, **arrays):
        if arrays["rows"][0] > 1024:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        savez(file, **arrays)

    with monkeypatch.context() as patch, unchanged(adata), pytest.raises(OSError, match="disk is full"):
        patch.setattr(np, "savez", fills_up)
        ss.tl.steer_feature(adata, feature, 2, groupby="cell_type", out=path)
    assert len(list(tmp_path.glob("steered.zarr.partial/tallies/*"))) == 2
    ss.tl.steer_feature(adata, feature, 2, groupby="cell_type", out=path)
    assert_same_store(path, large)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_cluster_gives_the_same_results_also_when_a_worker_is_killed(
    large, planted_fit, feature, tmp_path, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    options = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50)
    with (
        warnings.catch_warnings(action="ignore"),
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster) as client,
    ):
        adata = planted_cells(3500, seed=2)
        ss.tl.load_features(adata, planted_fit, gene_sets=GENE_SETS, client=client)
        np.testing.assert_allclose(adata.obsm["X_sae"].toarray(), large.obsm["X_sae"].toarray(), atol=1e-5)
        screens = [ss.tl.screen_features(adata, genes=["gene1"], client=c, copy=True) for c in (client, None)]
        np.testing.assert_allclose(*(screened.uns["screen"]["effects"] for screened in screens), atol=1e-5)
        ss.tl.steer_feature(adata, feature, 2, groupby="cell_type", out=tmp_path / "steered.zarr", client=client)
        assert_same_store(tmp_path / "steered.zarr", large)
        assert (ss.get.counts(adata, client=client).X != ss.get.counts(large).X).nnz < 100
        ranked = [ss.tl.rank_features(adata, "condition", "control", client=c, copy=True) for c in (client, None)]
        np.testing.assert_allclose(*(ss.get.ranked_features(each)["explained"] for each in ranked), atol=1e-4)

        submit, victims = client.submit, [next(iter(client.run(os.getpid).values()))]

        def submit_then_kill(function, name, chunk, *rest, **options):
            future = submit(function, name, chunk, *rest, **options)
            if chunk.rows[0] == 2048 and victims:
                os.kill(victims.pop(), signal.SIGKILL)
            return future

        monkeypatch.setattr(client, "submit", submit_then_kill)
        ss.tl.steer_feature(adata, feature, 2, groupby="cell_type", client=client)
        assert not victims
        assert_same_effects(adata, large)
        np.testing.assert_allclose(adata.layers["steered"], large.layers["steered"], atol=1e-5)
