"""Where the command may write, and writing all of its files or none."""

import hashlib
import json
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

import scsteer as ss
from scsteer._arguments import Data
from scsteer._files import replacing
from scsteer._messages import logger
from scsteer.data.writing import writing

Writer = Callable[[Path], object]

# What a spreadsheet would run. A label that is just a signed number is harmless.
_FORMULA = re.compile(r"[\t\r]|\s*(?![+-]\d*\.?\d+\Z)[=+\-@]")
_TERMINAL_WIDTH = 48


def check_places(outputs: Iterable[Path | None], inputs: Iterable[Path | None], store: Path | None = None) -> None:
    """Refuse outputs that would harm an input or one another, or that cannot be written. A `store` is a folder."""
    sources = [source for source in inputs if source is not None and source.exists()]
    taken: list[Path] = []
    for path in filter(None, [*outputs, store]):
        place = path.resolve()
        existing = [folder for folder in (place, *place.parents) if folder.exists()]
        for source in sources:
            if any(source.samefile(folder) for folder in existing):
                harm = "write into" if source.is_dir() else "overwrite"
                raise ValueError(f"The output {path} would {harm} the input {source}. Choose another place.")
        if any(place.is_relative_to(other) or other.is_relative_to(place) for other in taken):
            raise ValueError(f"Two outputs would be written at {path}. Give each its own place.")
        taken.append(place)
        if path.exists() and not (path.is_dir() if path is store else path.is_file()):
            raise ValueError(f"The output {path} exists, and is not a {'folder' if path is store else 'file'}.")
        try:
            TemporaryDirectory(dir=existing[place.exists()], prefix=".scsteer-").cleanup()
        except OSError as error:
            raise OSError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error


def write_all(files: Mapping[Path | None, Writer | None]) -> None:
    """Give the files their names only when all are whole. A file with no writer is an earlier run's, and goes."""
    written = {path: write for path, write in files.items() if path is not None and write is not None}
    with ExitStack() as drafts:
        for path, write in written.items():
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            write(drafts.enter_context(replacing(path.resolve())))
    for stale in filter(None, files.keys() - written.keys()):
        stale.unlink(missing_ok=True)
    for folder in dict.fromkeys(path.parent for path in written):
        names = ", ".join(path.name for path in written if path.parent == folder)
        logger.info("Wrote %s%s.", names, "" if folder == Path() else f" in {folder}")


def write_data(data: Data, path: Path) -> None:
    with writing():
        (data.write_h5mu if hasattr(data, "mod") else data.write_h5ad)(path)


def write_table(table: pd.DataFrame, path: Path) -> None:
    _inert(table).to_csv(path, sep="\t" if {".tsv", ".tab"} & set(map(str.lower, path.suffixes)) else ",", index=False)


def write_json(facts: Mapping[str, Any], path: Path) -> None:
    path.write_text(json.dumps(_plain(facts), indent=1, allow_nan=False) + "\n")


def print_table(table: pd.DataFrame, brief: list[str] | None = None) -> None:
    """Tab-separated for a pipe or a file. A terminal gets it aligned and shortened, to the `brief` columns if given."""
    if sys.stdout.isatty():
        print(aligned(table if brief is None else table.filter(brief)))
    else:
        # A text stream turns each \n into the system's own ending.
        _inert(table).to_csv(sys.stdout, sep="\t", index=False, lineterminator="\n")


def aligned(table: pd.DataFrame) -> str:
    if table.empty:
        return "(none)"
    return table.to_string(index=False, na_rep="", float_format="{:.3g}".format, max_colwidth=_TERMINAL_WIDTH)


def _inert(table: pd.DataFrame) -> pd.DataFrame:
    """An apostrophe before each text that a spreadsheet would take for a formula."""
    table = table.copy()
    for name in table.columns.difference(table.select_dtypes(["number", "bool"]).columns):
        risky = [text for text in table[name].unique() if isinstance(text, str) and _FORMULA.match(text)]
        if risky:
            column = table[name].astype(object)
            table[name] = column.mask(column.isin(risky), "'" + column.astype(str))
    return table


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        value = value.reset_index(drop=value.index.name is None).to_dict("records")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def has_terms(data: Data, key: str, mod: str) -> bool:
    return ss.get.results(data, mod=mod).loc[key, "terms"]


def summary_of(data: Data, key: str, mod: str) -> dict[str, Any]:
    """A result's summary, with its parameters and those of its features."""
    made_with = {"parameters": ss.get.parameters(data, key, mod=mod), "fit": ss.get.parameters(data, mod=mod)}
    return ss.get.summary(data, key, mod=mod) | made_with


class Folder:
    """What `run` and `demo` write. The result `"steered"` has plain names, and any other its key before them."""

    def __init__(self, path: Path, keys: Iterable[str], *, mudata: bool = False) -> None:
        self.data = path / ("steered.h5mu" if mudata else "steered.h5ad")
        self.features, self.summary, self.report = path / "features.csv", path / "summary.json", path / "report.html"
        prefixes = {key: "" if key == "steered" else f"{key}_" for key in keys}
        self.tables = {key: (path / f"{name}genes.csv", path / f"{name}terms.csv") for key, name in prefixes.items()}

    @property
    def paths(self) -> list[Path]:
        return [self.data, self.features, self.summary, self.report, *sum(self.tables.values(), ())]

    def write(self, data: Data, made: Iterable[str], features: pd.DataFrame, mod: str, **page: Any) -> None:
        """`page` are the report's options."""
        summary, tables = summary_of(data, "steered", mod), {}
        for key in made:
            genes, terms = self.tables[key]
            tables[genes] = _csv(ss.get.genes(data, key, mod=mod))
            if has_terms(data, key, mod):
                tables[terms] = _csv(ss.get.terms(data, key, mod=mod))
            if key != "steered":
                summary[key] = ss.get.summary(data, key, mod=mod)
        summary["tables"] = {path.name: hashlib.sha256(content).hexdigest() for path, content in tables.items()}
        files: dict[Path | None, Writer | None] = dict.fromkeys(self._earlier_tables())
        files |= {path: partial(Path.write_bytes, data=content) for path, content in tables.items()}
        files[self.features] = partial(write_table, features.reset_index())
        files[self.summary] = partial(write_json, summary)
        files[self.report] = partial(ss.report, data, mod=mod, **page)
        files[self.data] = partial(write_data, data)
        write_all(files)

    def _earlier_tables(self) -> list[Path]:
        """Those that an earlier run's summary vouches for. Any other file is somebody else's, and stays."""
        try:
            hashes = dict(json.loads(self.summary.read_bytes())["tables"])
        except (OSError, ValueError, KeyError, TypeError):
            return []
        present = (path for pair in self.tables.values() for path in pair if path.is_file())
        return [path for path in present if hashlib.sha256(path.read_bytes()).hexdigest() == hashes.get(path.name)]


def _csv(table: pd.DataFrame) -> bytes:
    return _inert(table).to_csv(index=False).encode()
