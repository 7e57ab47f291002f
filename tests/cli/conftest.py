import shlex
from dataclasses import dataclass
from io import StringIO

import pandas as pd
import pytest
from planted import GENE_SETS, planted_cells

from scsteer.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def table(self):
        return pd.read_csv(StringIO(self.out), sep="\t")


@pytest.fixture(scope="session")
def inputs(tmp_path_factory, planted_fit):
    folder = tmp_path_factory.mktemp("inputs")
    planted_fit.write_h5ad(folder / "learned.h5ad")
    planted_cells().write_h5ad(folder / "cells.h5ad")
    (folder / "sets.gmt").write_text("".join("\t".join([name, "", *genes]) + "\n" for name, genes in GENE_SETS.items()))
    return folder


@pytest.fixture
def command(inputs, tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds learned.h5ad, cells.h5ad and sets.gmt, and checks its exit code."""
    for file in inputs.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        capsys.readouterr()
        try:
            found = main(shlex.split(line))
        except SystemExit as stop:
            found = stop.code
        outcome = Outcome(found, *capsys.readouterr())
        assert found == code, outcome.err
        return outcome

    return run


@pytest.fixture
def refused(command, tmp_path):
    """Runs a command that has to fail in one line and change no file, and returns that line."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    def run(line, code=1):
        before, outcome = contents(), command(f"{line} -q", code)
        assert contents() == before
        assert outcome.out == ""
        (message,) = outcome.err.splitlines()
        return message

    return run
