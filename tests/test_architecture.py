"""Imports point down the layout, and what is taken from other libraries' private parts is still there."""

import ast
import re
from pathlib import Path

import anndata as ad
import numpy as np
import pytest
import torch

import scsteer
from scsteer.data.anndata_internals import make_actual, unview
from scsteer.models import attention
from scsteer.sae.products import product

SOURCE = Path(scsteer.__file__).parent
LAYERS = [
    "__main__",
    "cli",
    "_report",
    "pl",
    "tl",
    "get",
    "datasets",
    "results",
    "features",
    "runner",
    "_cluster",
    "data",
    "stats",
    "genesets",
    "steering",
    "models",
    "sae",
]
HELPERS = {"__init__", "__version__", "_arguments", "_constants", "_docs", "_files", "_messages"}
# The migration makes entries of both kinds, so it stands beside them.
BESIDE = {"_format1": ("features", "results")}


def imports():
    for path in SOURCE.rglob("*.py"):
        home = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module == "scsteer":
                yield from ((home, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("scsteer."):
                yield home, node.module.split(".")[1]


def test_imports_point_down():
    for home, imported in set(imports()):
        if imported in HELPERS or imported == home:
            continue
        assert home not in HELPERS, f"{home} imports {imported}"
        if imported in BESIDE:
            assert home in BESIDE[imported]
        else:
            assert LAYERS.index(BESIDE.get(home, [home])[-1]) <= LAYERS.index(imported), f"{home} imports {imported}"


@pytest.mark.parametrize("home", ["pl", "_report"])
def test_figures_and_the_report_stand_on_the_public_verbs(home):
    assert {imported for own, imported in imports() if own == home} <= HELPERS | {"get", "pl", home}


@pytest.mark.parametrize(
    ("private", "fence"),
    [
        (r"\._(adata_ref|oidx|vidx|init_as_actual)\b|\.ds\[", "anndata_internals.py"),
        (r"(aten|torch)\._[a-z]", "attention.py"),
        (r"mkldnn\._[a-z]", "products.py"),
    ],
)
def test_private_calls_stay_behind_their_fence(private, fence):
    assert [path.name for path in SOURCE.rglob("*.py") if re.search(private, path.read_text("utf-8"))] == [fence]


def test_anndatas_private_parts_have_not_moved():
    whole = ad.AnnData(np.arange(12.0).reshape(4, 3))
    view = whole[[3, 1], 1:]
    parent, rows, columns = unview(view)
    assert (parent is whole, rows.tolist(), columns.tolist()) == (True, [3, 1], [1, 2])
    make_actual(view)
    assert not view.is_view
    assert view.X.tolist() == [[10, 11], [4, 5]]


def test_torchs_private_kernels_have_not_moved():
    names = re.findall(r"aten\.(_\w+)", Path(attention.__file__).read_text("utf-8"))
    assert len(names) == 3
    for name in names:
        arguments = getattr(torch.ops.aten, name).default._schema.arguments
        assert [argument.name for argument in arguments[:3]] == ["query", "key", "value"]


@pytest.mark.parametrize("transposed", [False, True])
def test_onednns_product_has_not_moved(transposed):
    rows, weights, bias = (
        torch.rand(7, 10)[:, :5],
        torch.rand(5, 9).T if transposed else torch.rand(9, 5),
        torch.rand(9),
    )
    torch.testing.assert_close(product(rows, weights, bias), rows @ weights.T + bias)
