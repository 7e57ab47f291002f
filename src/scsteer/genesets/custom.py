"""Users' own gene sets: files, tables and dicts."""

import csv
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer.genesets.gmt import gmt_pairs, is_gmt
from scsteer.genesets.sets import GeneSets
from scsteer.genesets.tables import header_line, read_table, table_pairs

_SUFFIXES = (".gmt", ".csv", ".tsv", ".tab", ".txt")


def from_file(path: Path) -> GeneSets:
    """Read a GMT file, or a CSV or TSV table with a header."""
    suffixes = [suffix.lower() for suffix in path.suffixes]
    if path.suffix.lower() not in _SUFFIXES:
        raise ValueError(f"Cannot read gene sets from {str(path)!r}: the name must end in .gmt, .csv or .tsv.")
    if not path.is_file():
        raise FileNotFoundError(f"There is no gene-set file {str(path)!r}.")
    try:
        lines = path.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " ").split("\n")
        header = header_line(lines)
        # Browsers add .txt to what they download.
        if ".gmt" in suffixes or (suffixes[-1] == ".txt" and header is None and is_gmt(lines)):
            return _from_pairs(gmt_pairs(lines))
        return from_table(read_table(lines, header))
    except UnicodeDecodeError as error:
        raise ValueError(f"The gene-set file {str(path)!r} is not UTF-8 text. Save it as UTF-8.") from error
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read gene sets from {str(path)!r}. {error}") from error


def from_mapping(sets: Mapping[str, Iterable[str]]) -> GeneSets:
    """Read a dict from a set's name to its genes."""
    for name, genes in sets.items():
        if isinstance(genes, str) or not isinstance(genes, Iterable):
            raise TypeError(f"The gene set {name!r} must be a list of genes, not {genes!r}.")
    return _from_pairs(pd.DataFrame([(name, gene) for name in sets for gene in sets[name]], columns=["set", "gene"]))


def from_table(table: pd.DataFrame) -> GeneSets:
    """Read a table with one row for each set and gene, and perhaps a weight."""
    return _from_pairs(table_pairs(table))


def _from_pairs(pairs: pd.DataFrame) -> GeneSets:
    names, genes = (pairs[column].astype("string").fillna("").str.strip() for column in ("set", "gene"))
    pairs = pairs.assign(set=names, gene=genes)[genes != ""]
    if pairs.empty:
        raise ValueError("The gene sets hold no genes.")
    if len(nameless := pairs[pairs["set"] == ""]):
        raise ValueError(f"The gene {nameless['gene'].iloc[0]!r} is in a set with no name. Name the set in every row.")
    weights = _weights(pairs) if "weight" in pairs else 1.0
    pairs = pairs.assign(weight=weights)
    pairs = pairs[pairs["weight"] != 0].drop_duplicates(["set", "gene"])
    rows, names = pd.factorize(pairs["set"].to_numpy(object))
    columns, genes = pd.factorize(pairs["gene"].to_numpy(object), sort=True)
    members = sparse.csr_array((pairs["weight"].to_numpy(np.float32), (rows, columns)), shape=(len(names), len(genes)))
    return GeneSets(names, names, genes, members)


def _weights(pairs: pd.DataFrame) -> np.ndarray:
    weights = pd.to_numeric(pairs["weight"], errors="coerce").to_numpy(float, na_value=np.nan)
    if not np.isfinite(weights).all():
        name, gene, weight = pairs.iloc[np.isfinite(weights).argmin()]
        raise ValueError(
            f"The weight of {gene!r} in {name!r} is {weight!r}. Write a number such as -0.5, or drop the weight column."
        )
    return weights
