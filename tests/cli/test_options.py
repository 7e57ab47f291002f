"""Options as people type them, and advice in the command's own terms."""

import json
import os
from pathlib import Path

import anndata as ad
import pytest

from scsteer._files import replacing
from scsteer.cli._console import describe
from scsteer.cli._parser import parse


def test_a_repeated_option_adds_to_its_list():
    args = parse(
        ["sweep", "in.h5ad", "--feature", "1", "--alpha", "-2", "--feature", "3", "--alpha", "2", "-1e-1", "-.5"]
    )
    assert (args.alpha, args.feature) == ([-2, 2, -0.1, -0.5], [1, 3])


@pytest.mark.parametrize(
    ("options", "message"),
    [("--groupby a --groupby b", "--groupby is given twice"), ("--gene-table g.xlsx", "has to end in .csv or .tsv")],
)
def test_what_would_be_dropped_or_misnamed_is_bad_usage(refused, options, message):
    assert message in refused(f"steer learned.h5ad --feature 1 {options}", code=2)


def test_a_term_is_looked_for_in_the_chosen_cells(command, adata):
    Path("either.gmt").write_text("either\tna\t" + "\t".join(adata.var_names[:40]))
    labels = []
    for own, other in (("alpha", "beta"), ("beta", "alpha")):
        cells = f"--cells {own} --cells {other} False"
        command(f"steer learned.h5ad --gene-sets either.gmt --term either {cells} --controls 0 --summary s.json")
        facts = json.loads(Path("s.json").read_text())
        assert facts["n_reached"] > 0.9 * facts["n_cells"]
        labels.append(int(facts["labels"][0].split()[0].removeprefix("gene")))
    assert labels[0] < 20 <= labels[1]


def test_a_run_does_not_keep_the_last_runs_sweep(command):
    command("run learned.h5ad --term 'alpha programme' --alpha 0 2 --controls 0 -o first")
    command("run first/steered.h5ad --term 'beta programme' --controls 0 -o second")
    written = ad.read_h5ad("second/steered.h5ad")
    assert "sweep" not in written.uns
    assert "sweep_edit" not in written.obs


@pytest.mark.parametrize(
    ("python", "shell"),
    [
        ("Pass a smaller n_controls, or fewer.", "Pass a smaller --controls, or fewer."),
        ('Use mode="add" or out=None.', "Use --mode add or --layers none."),
        ("Try ss.tl.learn_features(adata) on 'sample_key'.", "Try `scsteer learn` on 'sample_key'."),
        (
            "Run ss.tl.enrich(adata, 'a') on runs/max_cells.",
            "Run ss.tl.enrich(adata, 'a') in Python on runs/max_cells.",
        ),
        (
            "sc.pp.filter_cells(adata, min_counts=5) or layer='raw'",
            "sc.pp.filter_cells(adata, min_counts=5) or --layer 'raw'",
        ),
    ],
)
def test_advice_is_translated_by_its_names(python, shell):
    assert describe(ValueError(python)) == shell


def test_lines_end_once_where_the_system_ends_them_as_windows_does(command, monkeypatch):
    monkeypatch.setattr(os, "linesep", "\r\n")
    assert "\r" not in command("features learned.h5ad").out


def test_a_draft_is_made_with_a_folders_ordinary_rights(tmp_path):
    (tmp_path / "ordinary").mkdir()
    with replacing(tmp_path / "file") as draft:
        assert draft.parent.stat().st_mode == (tmp_path / "ordinary").stat().st_mode
        draft.touch()
