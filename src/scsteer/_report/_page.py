"""Putting the page together from its HTML, style, scripts and data."""

import gzip
import json
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from importlib.resources import files
from os import PathLike
from pathlib import Path
from string import Template
from typing import Any

from scsteer import get
from scsteer._arguments import Data
from scsteer._docs import shared_parameters
from scsteer._files import replacing
from scsteer._report._features import feature_data, shown_columns
from scsteer._report._methods import fit_methods, software
from scsteer._report._results import ranking_data, screen_data, steering_data, used_columns
from scsteer.pl._view import View, model_name

_SCRIPTS = (
    *("data", "address", "elements", "words", "tables", "charts", "search"),
    *("overview", "features", "lookup", "steering", "ranking", "main"),
)


@shared_parameters
def report(
    adata: Data,
    path: str | PathLike,
    *,
    title: str | None = None,
    groupby: str | Sequence[str] | None = None,
    mod: str = "rna",
) -> None:
    """Write the features and every stored result as one web page, which needs no network and no server.

    A result that was made with other features or on other cells is left out, and the page says so.

    Parameters
    ----------
    {adata}
    path
        The file to write, such as `"report.html"`. One that is there is replaced, and only by a whole page.
    title
        What the reader should call these cells.
    groupby
        The `obs` columns that the features are shown against. By default up to four: those that the results used, and
        those whose names suggest cell types, conditions or clusters.
    {mod}
    """
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page: give a path that ends in .html, not {str(path)!r}.")
    if not file.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(file.parent)!r} to write the report in: create it first.")
    page = _page(_blocks(adata, title, [groupby] if isinstance(groupby, str) else groupby, mod))
    with replacing(file) as draft:
        draft.write_bytes(page.encode())


def _blocks(adata: Data, title: str | None, groupby: Sequence[str] | None, mod: str) -> list[Any]:
    """The data that the page opens with, and then the blocks that it names by number and unpacks when asked."""
    fit, stored, genes = get.parameters(adata, mod=mod), get.results(adata, mod=mod), get.gene_names(adata, mod=mod)
    readable = stored[stored["problem"] == ""]
    used = [name for key, verb in readable["verb"].items() for name in used_columns(adata, key, verb, mod)]
    labels = shown_columns(adata, groupby, used, mod)
    n_cells = (adata.mod[mod] if hasattr(adata, "mod") else adata).n_obs
    data: dict[str, Any] = {
        "title": title or f"Gene programmes in {n_cells:,} cells",
        "n_cells": n_cells,
        "fit": {
            "model": model_name(fit),
            "local": fit["model"] == "local",
            "species": fit["species"],
            **fit_methods(fit),
        },
        "genes": {"symbols": genes.index.tolist(), "aliases": _aliases(genes)},
        "features": feature_data(adata, labels, mod),
        "results": [],
        "skipped": [problem for problem in stored["problem"] if problem],
        "software": software(),
    }
    blocks: list[Any] = [data]

    def place_of(block: Any) -> int:
        """Results mostly share their gene sets."""
        if block not in blocks[1:]:
            blocks.append(block)
        return blocks.index(block, 1)

    for key, has in readable.iterrows():
        if has["verb"] in ("screen_features", "rank_features"):
            head, tables = (screen_data if has["verb"] == "screen_features" else ranking_data)(adata, key, mod)
        else:
            head, tables = steering_data(View.of(adata, key, mod), has, genes.index, labels[:2])
        head["sets"] = place_of(tables.pop("sets")) if "sets" in tables else None
        data["results"].append({"key": key, "verb": has["verb"], "tables": place_of(tables), **head})
    return blocks


def _aliases(genes: Any) -> list[str]:
    rows = genes[["var_name", "gene_id", "aliases"]].itertuples()
    return [",".join(name for name in names if name and name != symbol) for symbol, *names in rows]


def _page(blocks: list[Any]) -> str:
    """The user's text travels only in the packed data, which the scripts never read as HTML."""
    script, style = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS), _asset("page.css")
    packed = (
        gzip.compress(json.dumps(block, separators=(",", ":"), allow_nan=False).encode(), 3, mtime=0)
        for block in blocks
    )
    return Template(_asset("page.html")).substitute(
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        style=style,
        data="\n".join(f'<script type="application/gzip">{b64encode(block).decode()}</script>' for block in packed),
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")
