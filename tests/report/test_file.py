"""What the file holds, without a browser."""

import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from planted import planted_cells
from tiny_aido import write_checkpoint

import scsteer as ss


def test_every_result_is_there_and_the_object_is_unchanged(results, written):
    before = pickle.dumps((results.obs, results.uns))
    text, data = written(results)
    assert [result["key"] for result in data["results"]] == ss.get.results(results).index.tolist()
    assert len(data["results"]) == 6
    assert not data["skipped"]
    assert "hypotheses about a model, not measured perturbations" in text
    assert pickle.dumps((results.obs, results.uns)) == before


def test_the_methods_have_every_parameter_and_the_versions(results, written):
    _, data = written(results)
    sweep = data["results"][0]
    stored = set(results.uns["sweep"]["params"]) - {"group_key"}
    assert stored <= set(dict(sweep["parameters"]))
    assert dict(sweep["parameters"])["groupby"] == "cell_type"
    assert "α = -40, -2, 0, 1, 2, 3.333" in sweep["methods"]
    assert set(results.uns["scsteer"]["params"]) | set(results.uns["scsteer"]["fit"]) <= set(
        dict(data["fit"]["parameters"])
    )
    assert f"numpy {np.__version__}" in data["software"]
    assert "enrichment" not in next(result for result in data["results"] if result["key"] == "nothing")["methods"]


def test_stale_results_are_skipped_with_the_reason(results, feature, written):
    fewer = results[:400].copy()
    ss.tl.steer_feature(fewer, feature, 2, out=None, n_controls=0)
    _, data = written(fewer)
    assert [result["key"] for result in data["results"]] == ["steered"]
    assert len(data["skipped"]) == 5
    assert "'sweep' was made on other cells" in data["skipped"][0]


def test_it_holds_no_path_of_a_gene_token_model_or_of_gene_sets(written, tmp_path):
    adata, folder, sets = planted_cells(24)[:, :60].copy(), tmp_path / "weights", tmp_path / "sets.gmt"
    write_checkpoint(folder, adata.var_names.tolist())
    sets.write_text("\t".join(["first genes", "", *adata.var_names[:20]]))
    ss.tl.learn_features(adata, ss.models.AidoCell.from_pretrained(folder), n_features=16, k=4, gene_sets=sets)
    ss.tl.steer_feature(adata, ss.get.features(adata)["n_cells"].idxmax(), 2, gene_sets=sets)
    assert str(folder) in str(adata.uns["scsteer"]["model"]["source"])
    text, data = written(adata)
    assert data["model"].startswith("aido-cell")
    for content in (text, json.dumps(data)):
        for path in (tmp_path, Path(ss.__file__).parent, Path(sys.prefix)):
            assert str(path) not in content
    assert re.findall(r"https?://[^\"]*", text) == ["http://www.w3.org/2000/svg"]


def test_a_saved_object_and_a_mudata_give_the_same_page(results, written, tmp_path):
    def by_key(data):
        return {result["key"]: result | {"parameters": dict(result["parameters"])} for result in data["results"]}

    _, expected = written(results)
    results.copy().write_h5ad(tmp_path / "saved.h5ad")
    saved = ad.read_h5ad(tmp_path / "saved.h5ad")
    assert by_key(written(saved)[1]) == by_key(expected)

    try:
        import mudata
    except (ImportError, TypeError):
        pytest.skip("mudata does not import here")
    with mudata.set_options(pull_on_update=False):
        both = mudata.MuData({"cells": results.copy()})
    assert written(both, mod="cells")[1] == expected


def test_cards_have_the_groups_asked_for_or_those_of_the_results(results, feature, written):
    def groups(adata, **options):
        return dict(written(adata, **options)[1]["features"]["activity"])

    assert list(groups(results)) == ["cell_type", "condition"]
    dropped = results.copy()
    del dropped.obs["cell_type"]
    assert list(groups(dropped)) == ["condition"]
    shown = pd.DataFrame(groups(results, groupby="donor")["donor"]).query(f"feature == {feature}").set_index("group")
    values = pd.Series(results.obsm["X_sae"][:, feature].toarray().ravel())
    expected = values.groupby(results.obs["donor"].to_numpy()).mean()
    assert shown["activation"].to_dict() == pytest.approx(expected.to_dict(), rel=1e-3)


def test_a_failure_leaves_the_old_file(planted_fit, tmp_path, monkeypatch):
    def full_disk(path, content):
        path.write_text("half a page")
        raise OSError("No space left on device")

    (file := tmp_path / "report.html").write_text("the old page")
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        ss.report(planted_fit, file)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("report.html", "the old page")]


def test_bad_requests_are_refused(planted_fit, tmp_path):
    with pytest.raises(ValueError, match=r"ends in \.html"):
        ss.report(planted_fit, tmp_path / "cells.h5ad")
    with pytest.raises(FileNotFoundError, match="no folder"):
        ss.report(planted_fit, tmp_path / "missing" / "report.html")
    with pytest.raises(ValueError, match="learn_features"):
        ss.report(planted_cells(20), tmp_path / "report.html")
    with pytest.raises(ValueError, match="'celltype'"):
        ss.report(planted_fit, tmp_path / "report.html", groupby="celltype")
    assert not list(tmp_path.iterdir())


def test_the_studys_size_stays_under_10_mb(large, written):
    text, data = written(large)
    assert len(data["features"]["table"]["feature"]) == 5120
    assert len(data["results"][0]["conditions"]["alpha"]) == 11 * 12
    assert len(text.encode()) < 10_000_000


def test_it_loads_no_model_and_no_plotting_library():
    code = "import sys, scsteer; scsteer.report; print({'torch', 'scanpy', 'matplotlib.pyplot'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
