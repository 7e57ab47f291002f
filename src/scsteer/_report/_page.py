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
from scsteer._report._features import feature_data
from scsteer._report._methods import fit_methods, software
from scsteer._report._results import result_data
from scsteer.pl._view import model_name

_SCRIPTS = ("elements.js", "charts.js", "features.js", "results.js", "main.js")


@shared_parameters
def report(adata: Data, path: str | PathLike, *, groupby: str | Sequence[str] | None = None, mod: str = "rna") -> None:
    """Write the features and every stored result as one web page, which needs no network and no server.

    A result that was made with other features or on other cells is left out, and the page says so.

    Parameters
    ----------
    {adata}
    path
        The file to write, such as `"report.html"`. One that is there is replaced, and only by a whole page.
    groupby
        The `obs` columns by whose groups each feature's card shows its activation. By default those that the results
        were grouped or compared by.
    {mod}
    """
    file = Path(path).expanduser()
    if file.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report is a web page: give a path that ends in .html, not {str(path)!r}.")
    if not file.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(file.parent)!r} to write the report in: create it first.")
    fit, stored = get.parameters(adata, mod=mod), get.results(adata, mod=mod)
    results = [result_data(adata, key, has, mod) for key, has in stored[stored["problem"] == ""].iterrows()]
    columns = [groupby] if isinstance(groupby, str) else groupby
    data = {
        "model": model_name(fit),
        "fit": {"local": fit["model"] == "local", **fit_methods(fit)},
        "features": feature_data(adata, columns, [name for result in results for name in result.pop("by")], mod),
        "results": results,
        "skipped": [problem for problem in stored["problem"] if problem],
        "software": software(),
    }
    with replacing(file) as draft:
        draft.write_bytes(_page(data).encode())


def _page(data: dict[str, Any]) -> str:
    """The user's text travels only in the packed data, which the scripts never read as HTML."""
    script, style = "\n".join(map(_asset, _SCRIPTS)), _asset("page.css")
    packed = gzip.compress(json.dumps(data, separators=(",", ":"), allow_nan=False).encode(), 4, mtime=0)
    return Template(_asset("page.html")).substitute(
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        style=style,
        data=b64encode(packed).decode(),
    )


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")
