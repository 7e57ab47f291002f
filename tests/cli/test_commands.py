import json
import re
import sys
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from planted import GENE_SETS, GENES, planted_cells

import scsteer as ss

RUN_FILES = {"steered.h5ad", "features.csv", "genes.csv", "terms.csv", "summary.json", "report.html"}


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def read_json(path):
    return json.loads(Path(path).read_text(), parse_constant=pytest.fail)


def assert_same_effects(path, adata, key="steered"):
    written, expected = pd.read_csv(path), ss.get.genes(adata, key)
    assert written["gene"].tolist() == expected["gene"].tolist()
    np.testing.assert_allclose(written["effect"], expected["effect"], rtol=1e-5, atol=1e-7)


def test_run_finds_the_planted_programme_in_raw_counts(command):
    outcome = command("run cells.h5ad --term 'alpha programme' --gene-sets sets.gmt --alpha -2 2 -o a/b")

    assert names_in("a/b") == RUN_FILES | {"sweep_genes.csv", "sweep_terms.csv"}
    assert set(pd.read_csv("a/b/genes.csv")["gene"].head(20)) == set(GENE_SETS["alpha programme"])
    assert set(pd.read_csv("a/b/sweep_genes.csv")["alpha"]) == {-2, 2}
    summary, steered = read_json("a/b/summary.json"), ad.read_h5ad("a/b/steered.h5ad")
    assert (summary["alphas"], summary["sweep"]["behaviour"]) == ([2], "activator")
    assert summary["features"] == [pd.read_csv("a/b/features.csv")["feature"][0]]
    assert (steered.layers["steered"] - steered.layers["steered_baseline"])[:, :20].mean() > 0
    assert outcome.table.loc[0, ["direction", "term"]].tolist() == ["up", "alpha programme"]
    assert outcome.err.count("Counts are from X") == 1


def test_run_reuses_features_and_clears_an_earlier_sweep(command, adata, feature, monkeypatch):
    monkeypatch.delattr(ss.tl, "learn_features")
    command(f"run learned.h5ad --feature {feature} --alpha 0 1 -o out")
    assert read_json("out/summary.json")["alphas"] == [0]
    command(f"run learned.h5ad --feature {feature} --alpha -0.5 --layers none -o out")

    assert names_in("out") == RUN_FILES
    assert "steered" not in ad.read_h5ad("out/steered.h5ad").layers
    ss.tl.steer_feature(adata, feature, -0.5)
    assert_same_effects("out/genes.csv", adata)


def test_run_leaves_tables_that_no_run_wrote(command, feature):
    for earlier_run in (f"run learned.h5ad --feature {feature} --alpha 0 2 --controls 0 -o out", None):
        if earlier_run:
            command(earlier_run)
        command(f"sweep learned.h5ad --feature {feature} --alpha 0 3 --controls 0 --gene-table out/sweep_genes.csv")
        command(f"run learned.h5ad --feature {feature} --alpha 2 --controls 0 -o out")
        assert names_in("out") == RUN_FILES | {"sweep_genes.csv"}


def test_without_gene_sets_the_genes_are_printed(command, feature):
    table = command(f"run learned.h5ad --feature {feature} --gene-sets none -o out").table
    assert names_in("out") == RUN_FILES - {"terms.csv"}
    assert set(table.query("direction == 'up'")["gene"]) <= set(GENE_SETS["alpha programme"])


def test_learn_saves_features_that_other_cells_can_load(command):
    planted_cells(200).write_h5ad("few.h5ad")
    command("learn few.h5ad --gene-sets none --n-features 24 --k 4 --batch-key batch --save-features sae -o a.h5ad")
    command("learn cells.h5ad --gene-sets sets.gmt --load-features sae -o b.h5ad")

    first, second = (ss.get.parameters(ad.read_h5ad(name)) for name in ("a.h5ad", "b.h5ad"))
    assert (first["n_features"], first["k"], first["batch_key"]) == (24, 4, "batch")
    assert (second["verb"], second["fingerprint"]) == ("load_features", first["fingerprint"])


def test_features_prints_or_writes_the_table(command, feature):
    printed = command("features learned.h5ad --term 'alpha programme' --groupby condition -n 3").table
    assert (len(printed), printed["feature"][0], printed["groups"][0]) == (3, feature, "treated")
    assert command("features learned.h5ad --gene gene25 -o found.tsv").out == ""
    assert "gene25" in pd.read_csv("found.tsv", sep="\t")["genes"][0].split(",")


def test_a_terminal_gets_a_short_table(command, monkeypatch):
    monkeypatch.setattr(type(sys.stdout), "isatty", lambda _: True)
    lines = command("features learned.h5ad -n 4").out.splitlines()
    assert lines[0].split() == ["feature", "label", "stable", "n_cells", "term"]
    assert len(lines) == 5
    assert max(map(len, lines)) < 120


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--mode add --cells cell_type plain --cells beta", {"mode": "add", "mask": "cell_type == 'plain' and beta"}),
        ("--groupby cell_type --sample-key donor", {"groupby": "cell_type", "sample_key": "donor"}),
        (
            "--de t-test --max-cells 200 --seed 5 --controls 9",
            {"de": "t-test", "max_cells": 200, "rng": 5, "n_controls": 9},
        ),
    ],
)
def test_steer_equals_the_verb(command, adata, feature, options, arguments):
    command(f"steer learned.h5ad --feature {feature} --alpha 3 {options} --gene-table g.csv --summary s.json")
    mask = {"mask": adata.obs.eval(arguments["mask"])} if "mask" in arguments else {}
    ss.tl.steer_feature(adata, feature, 3, out=None, **arguments | mask)

    assert_same_effects("g.csv", adata)
    np.testing.assert_allclose(pd.read_csv("g.csv")["score"], ss.get.genes(adata)["score"], rtol=1e-4)
    assert read_json("s.json")["parameters"] == ss.get.parameters(adata, "steered")


def test_layers_go_to_a_store(command, adata, feature):
    command(f"steer learned.h5ad --feature {feature} --layers new/layers.zarr --key up -o up.h5ad")
    ss.tl.steer_feature(adata, feature, 2)
    np.testing.assert_allclose(ad.read_zarr("new/layers.zarr").layers["up"], adata.layers["steered"], atol=1e-5)
    assert "up" not in ad.read_h5ad("up.h5ad").layers


def test_sweep_then_report(command):
    table = command("sweep learned.h5ad --term 'alpha programme' --summary s.json --term-table t.csv -o s.h5ad").table
    assert read_json("s.json")["behaviour"] == "activator"
    assert read_json("s.json")["alphas"] == list(range(-5, 6))
    best = pd.read_csv("t.csv").query("pval_adj < 0.05").groupby(["alpha", "direction"])["term"].first()
    assert table.set_index(["alpha", "direction"])["term"].to_dict() == best.to_dict()
    command("report s.h5ad --groupby cell_type -o page.html")
    assert Path("page.html").read_text(encoding="utf-8").lower().startswith("<!doctype html>")


def test_towards_prints_the_combination(command):
    line = (
        "towards learned.h5ad --groupby condition --source control --target treated --max-features 3 --summary s.json"
    )
    table, summary = command(line).table, read_json("s.json")
    assert table["feature"].tolist() == summary["features"]
    assert len(table) <= 3
    assert summary["gap_closed"] > 0.3


def test_a_cluster_gives_the_same_effects(command, adata, feature):
    distributed = pytest.importorskip("distributed")
    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=1, **options) as cluster:
        command(f"steer learned.h5ad --feature {feature} --scheduler {cluster.scheduler_address} --gene-table g.csv")
        assert cluster.workers[0].state.executed_count > 0
    ss.tl.steer_feature(adata, feature, 2)
    assert_same_effects("g.csv", adata)


def test_formulas_stay_text_and_numbers_stay_numbers(command, adata, feature):
    adata.obs["label"] = np.where(adata.obs["beta"], "@SUM(A1)", "-1")
    adata.write_h5ad("odd.h5ad")
    pd.DataFrame({"source": "=1+1", "target": GENES[:20]}).to_csv("odd.csv", index=False)
    outcome = command(f"run odd.h5ad --feature {feature} --alpha -2 --groupby label --gene-sets odd.csv -o out")

    terms, genes = (pd.read_csv(f"out/{name}.csv") for name in ("terms", "genes"))
    assert set(terms["term"]) == set(outcome.table["term"]) == {"'=1+1"}
    assert "'=1+1" in set(pd.read_csv("out/features.csv")["term"])
    assert set(genes["group"]) == {"'@SUM(A1)", "-1"}
    assert genes["effect"].min() < 0
    assert set(ss.get.terms(ad.read_h5ad("out/steered.h5ad"))["term"]) == {"=1+1"}


def test_demo_reports_what_the_verbs_found(command, kang_fit, monkeypatch):
    monkeypatch.setattr(ss.datasets, "ifn_pbmc", kang_fit.copy)
    monkeypatch.setattr(ss.tl, "learn_features", lambda *_, **__: None)
    viral, b_cell = command("demo -o demo").out.split("B-cell identity")

    assert names_in("demo") > RUN_FILES
    best = ss.get.features(kang_fit, term="defense response to virus").iloc[0]
    assert f"feature {best.name} ({best['label']})\n" in viral
    assert "IFIT" in viral
    assert "CD79A" in b_cell
    assert "activator" in viral
    # Its controls come close, so the verdict differs between machines. The direction does not.
    verdict, pval = re.search(r"(activator|unspecific)\s+\(control\s+p\s+=\s+([\d.]+)\)", b_cell).groups()
    assert (verdict == "activator") == (float(pval) <= 0.05)
    terms = pd.read_csv("demo/sweep_terms.csv").query("term == 'defense response to virus'")
    printed = next(line for line in viral.splitlines() if line.strip().startswith("defense response")).split()[-2:]
    expected = terms.set_index(["alpha", "direction"])["pval_adj"][[(2, "up"), (-2, "down")]]
    np.testing.assert_allclose(np.array(printed, float), expected, rtol=0.01)


def test_rank_counts_transitions_and_loadings_give_what_python_gives(command, adata, feature):
    label = ss.get.features(adata).loc[feature, "label"]
    printed = command("rank learned.h5ad --condition-key condition --reference control --table ranked.csv -o r.h5ad")
    ss.tl.rank_features(adata, "condition", "control")
    assert printed.table["label"].iloc[0] == label
    np.testing.assert_allclose(pd.read_csv("ranked.csv")["explained"], ss.get.ranked_features(adata)["explained"], 1e-5)

    command(f"steer r.h5ad --feature '{label}' --alpha 0 --layers none -o off.h5ad")
    ss.tl.steer_feature(adata, feature, 0, out=None)
    command("counts off.h5ad --seed 3 -o counts.h5ad")
    assert (ad.read_h5ad("counts.h5ad").X != ss.get.counts(adata, rng=3).X).nnz == 0
    moved = command("transitions off.h5ad --groupby condition").table
    np.testing.assert_allclose(moved["after"], ss.get.transitions(adata, "condition")["after"])
    np.testing.assert_allclose(command("loadings off.h5ad").table[str(feature)], ss.get.loadings(adata)[feature], 1e-5)


def test_towards_says_when_the_groups_do_not_differ(command):
    outcome = command("towards learned.h5ad --groupby batch --source one --target two --summary s.json -o same.h5ad")
    assert outcome.table.empty
    assert "do not differ" in outcome.err
    command("report same.h5ad -o report.html")
