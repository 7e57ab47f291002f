"""The version and the dependencies are written in several formats, which have to agree."""

import re
import tomllib
from pathlib import Path

import pytest

import scsteer as ss

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
ON_PYPI = {
    "decoupler-py": "decoupler",
    "huggingface_hub": "huggingface-hub",
    "matplotlib-base": "matplotlib",
    "pytorch": "torch",
}


def text_of(name):
    return (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["CITATION.cff", "conda/recipe.yaml"])
def test_versions_agree(name):
    assert re.search(r'^ *version: "?([\w.]+)', text_of(name), re.MULTILINE)[1] == PROJECT["version"] == ss.__version__


@pytest.mark.parametrize(
    ("name", "apart"), [("environment.yml", set()), ("conda/recipe.yaml", {"pydeseq2", "hatchling"})]
)
def test_conda_asks_for_what_pip_does(name, apart):
    conda = {
        ON_PYPI.get(package, package): floor for package, floor in re.findall(r"- ([\w-]+) ?>=(\S+)", text_of(name))
    }
    pip = dict(need.split(">=") for need in [*PROJECT["dependencies"], "python" + PROJECT["requires-python"]])
    assert {package for package, _ in conda.items() ^ pip.items()} == apart
