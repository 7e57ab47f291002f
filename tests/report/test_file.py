"""What the file holds, without a browser."""

import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
from planted import PROGRAMMES, planted_cells
from tiny_aido import write_checkpoint

import scsteer as ss


def test_every_result_is_there_and_the_object_is_unchanged(results, written):
    before = pickle.dumps((results.obs, results.uns))
    text, data = written(results)
    assert [result["key"] for result in data["results"]] == ss.get.results(results).index.tolist()
    assert len(data["results"]) == 9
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
    assert len(data["skipped"]) == 8
    assert "'sweep' was made on other cells" in data["skipped"][0]


def test_it_holds_no_path_of_a_gene_token_model_or_of_gene_sets(written, tmp_path):
    adata, folder, sets = planted_cells(24)[:, :60].copy(), tmp_path / "weights", tmp_path / "sets.gmt"
    write_checkpoint(folder, adata.var_names.tolist())
    sets.write_text("\t".join(["first genes", "", *adata.var_names[:20]]))
    ss.tl.learn_features(adata, ss.models.AidoCell.from_pretrained(folder), n_features=16, k=4, gene_sets=sets)
    ss.tl.steer_feature(adata, ss.get.features(adata)["n_cells"].idxmax(), 2, gene_sets=sets)
    assert str(folder) in str(adata.uns["scsteer"]["model"]["source"])
    text, data = written(adata)
    assert data["fit"]["model"].startswith("aido-cell")
    for content in (text, json.dumps(data)):
        for path in (tmp_path, Path(ss.__file__).parent, Path(sys.prefix)):
            assert str(path) not in content
    assert re.findall(r"https?://[^\"]*", text) == ["http://www.w3.org/2000/svg"]


def test_a_saved_object_and_a_mudata_give_the_same_page(results, written, tmp_path):
    def by_key(data):
        unordered = {"tables": None, "sets": None}
        return {one["key"]: one | unordered | {"parameters": dict(one["parameters"])} for one in data["results"]}

    _, expected = written(results)
    results.copy().write_h5ad(tmp_path / "saved.h5ad")
    saved = ad.read_h5ad(tmp_path / "saved.h5ad")
    assert by_key(written(saved)[1]) == by_key(expected)

    try:
        import mudata
    except (ImportError, TypeError):
        pytest.skip("mudata does not import here")
    both = mudata.MuData({"cells": results.copy()})
    both.obs["cells:cell_type"] = results.obs["cell_type"]  # as mudata before 0.4 copies every column
    assert written(both, mod="cells")[1] == expected


def test_features_are_shown_against_the_columns_asked_for_or_the_telling_ones(results, planted_fit, written):
    def columns(adata, **options):
        return [grouping["name"] for grouping in written(adata, **options)[1]["features"]["groupings"]]

    assert columns(planted_fit) == ["cell_type", "condition"]
    assert columns(results) == ["cell_type", "condition", "batch"]
    assert columns(results, groupby="donor") == ["donor"]
    dropped = results.copy()
    del dropped.obs["cell_type"]
    assert columns(dropped) == ["condition", "batch"]


def test_each_finding_is_a_sentence_that_keeps_to_its_controls(results, feature, written):
    found = {result["key"]: result["finding"] for result in written(results)[1]["results"]}
    label, facts = ss.get.features(results).loc[feature, "label"], ss.get.summary(results, "off")
    genes = ss.get.genes(results, "off", genes=PROGRAMMES["alpha programme"])
    lost = 1 - np.expm1(genes["baseline"] + genes["effect"]).sum() / np.expm1(genes["baseline"]).sum()
    assert found["off"]["sentence"] == (
        f"Removing {label} in {facts['n_reached']} cells lowered the 20 genes of “alpha programme” by {lost:.0%} in "
        f"all; random edits of that size did less (p = {facts['pval_control']:.2g})."
    )
    assert f"(p = {ss.get.summary(results, 'sweep')['pval_control']:.2g})" in found["sweep"]["sentence"]
    assert found["ranked_features"]["sentence"].startswith(f"{label} is higher in treated")
    assert [found[key]["status"] for key in ("off", "nothing", "untested", "same")] == ["supported", *["none"] * 3]

    adata = results.copy()
    for n_controls, words in ((0, "not compared with random edits"), (9, "not clearly more than random edits")):
        ss.tl.steer_feature(adata, feature, 2, n_controls=n_controls, out=None)
        finding = next(one["finding"] for one in written(adata)[1]["results"] if one["key"] == "steered")
        assert words in finding["sentence"]
        assert finding["status"] == "doubtful"


@pytest.mark.parametrize(
    ("mask", "max_cells", "words"),
    [
        ("alpha", None, "alpha is true"),
        (
            "cell_type == 'plain' and donor in ['donor 1', 'donor 3']",
            None,
            "cell_type is plain and donor is donor 1 or donor 3",
        ),
        ("condition == 'treated' and index < 'cell3'", 20, "chosen by a mask, among those whose .*; a random 20 of"),
    ],
)
def test_the_chosen_cells_are_named(adata, feature, mask, max_cells, words):
    chosen = mask if mask in adata.obs else adata.obs.eval(mask).to_numpy()
    ss.tl.steer_feature(adata, feature, 2, mask=chosen, max_cells=max_cells, n_controls=0, out=None)
    said = ss.get.summary(adata)["cells"]
    assert re.match(words, said) or sorted(said.split(" and ")) == sorted(words.split(" and "))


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
    assert len(data["features"]["table"]["label"]) == 5120
    assert len(text.encode()) < 10_000_000


def test_it_loads_no_model_and_no_plotting_library():
    code = "import sys, scsteer; scsteer.report; print({'torch', 'scanpy', 'matplotlib.pyplot'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"
