"""Every Python or shell block of the README and the manual runs, or says why it cannot.

A page's blocks run in order, in one folder and one namespace. A block that cannot has a comment on the line above it,
such as `<!-- not run: gpu, download -->`, and is only parsed. The tutorials' `code-cell`s run when the manual is built.
"""

import copy
import inspect
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

import matplotlib.pyplot as plt
import pytest

import scsteer as ss
from scsteer.cli import main
from scsteer.cli._parser import parse

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("docs/tutorials/*.md"))]
# "ci" is for the commands that CI itself is made of, such as pytest.
REASONS = {"gpu", "download", "cluster", "own file", "own model", "install", "benchmark", "ci"}
PYTHON, SHELL = {"python", "py"}, {"bash", "sh", "shell"}
NOT_CODE = {"text", "json", "yaml", "toml", "bibtex"}
NOT_CODE_DIRECTIVE = re.compile(r"\{(?!code\}|code-block\}|sourcecode\})[\w-]+\}")
FENCE = re.compile(
    r"^(?: *<!-- not run: (?P<reasons>[^\n]*) -->\n+)? *(?P<fence>`{3,}|~{3,})(?P<language>\S*)[^\n]*\n"
    r"(?P<code>.*?)^ *(?P=fence)$",
    re.MULTILINE | re.DOTALL,
)
SHELL_OPERATORS = {"&&", "||", "|", ">", "2>", ";"}


@dataclass
class Block:
    place: str
    language: str
    code: str
    reasons: set

    @property
    def commands(self):
        lines = self.code.replace("\\\n", " ").splitlines()
        return [(line, words) for line in lines if (words := shlex.split(line, comments=True))]


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for found in FENCE.finditer(text):
        line = text.count("\n", 0, found.start("fence")) + 1
        reasons = set(found["reasons"].split(", ")) if found["reasons"] else set()
        yield Block(f"{page.name}:{line}", found["language"], dedent(found["code"]), reasons)


def runnable(page):
    return [block for block in blocks_of(page) if block.language in PYTHON | SHELL and not block.reasons]


def is_plain_scsteer(words):
    return words[0] == "scsteer" and not SHELL_OPERATORS & set(words)


@pytest.fixture
def fitting_once(kang_fit, monkeypatch):
    """The default fit of the bundled cells is made once, however many pages ask for it."""
    learn = ss.tl.learn_features
    defaults = {name: parameter.default for name, parameter in inspect.signature(learn).parameters.items()}

    def learn_features(*args, **kwargs):
        given = inspect.signature(learn).bind(*args, **kwargs).arguments
        adata = given.pop("adata")
        is_default = all(
            type(value) is type(defaults[name]) and value == defaults[name] for name, value in given.items()
        )
        if not is_default or hasattr(adata, "mod") or adata.shape != kang_fit.shape or (adata.X != kang_fit.X).sum():
            return learn(*args, **kwargs)
        for slot, key in (("uns", "scsteer"), ("obsm", "X_sae"), ("var", "scsteer_modelled")):
            getattr(adata, slot)[key] = copy.deepcopy(getattr(kang_fit, slot)[key])

    monkeypatch.setattr(ss.tl, "learn_features", learn_features)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_blocks_name_their_language_and_those_not_run_still_parse(page):
    for block in blocks_of(page):
        assert block.language in PYTHON | SHELL | NOT_CODE or NOT_CODE_DIRECTIVE.match(block.language), block.place
        assert block.reasons <= REASONS, f"{block.place}: the reasons are {sorted(REASONS)}"
        if block.language in PYTHON:
            compile(block.code, block.place, "exec")
        elif block.language in SHELL:
            for _, words in block.commands:
                if is_plain_scsteer(words) and "--help" not in words:
                    parse(words[1:])


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_blocks_run(page, fitting_once, kang_fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("scsteer.models.checkpoints._from_hub", lambda *_: pytest.fail("a block downloads a model"))
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    if any("import mudata" in block.code for block in runnable(page)):
        try:
            import mudata  # noqa: F401
        except (ImportError, TypeError):
            pytest.skip("mudata does not import here")
    # A page of the manual may go on from where the first example ends. The README has to stand alone.
    namespace = {}
    if page.name != "README.md":
        feature = ss.get.features(kang_fit, term="defense response to virus").index[0]
        namespace = {"ss": ss, "adata": kang_fit.copy(), "feature": feature}
    for block in runnable(page):
        if block.language in PYTHON:
            exec(compile(block.code, block.place, "exec"), namespace)
            plt.close("all")
            continue
        for line, words in block.commands:
            # What a forgotten comment would otherwise do to the environment, or to this very test run.
            assert not {"install", "pytest", "download"} & set(words), f"{block.place} needs a 'not run' comment"
            if is_plain_scsteer(words) and "--help" not in words:
                assert main(words[1:]) == 0, f"{block.place}: {line}"
            else:
                subprocess.run(["bash", "-e", "-o", "pipefail", "-c", line], check=True)


def test_the_api_page_lists_every_public_name():
    listed = set(re.findall(r"^   ([\w.]+)$", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.MULTILINE))
    public = {f"{module}.{name}" for module in set(ss.__all__) - {"report"} for name in getattr(ss, module).__all__}
    assert listed == public | {"report"}
