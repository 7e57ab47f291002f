"""Users' own gene sets: files, tables and dicts."""

import csv
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer.genesets.sets import GeneSets

# Headers as decoupler, msigdbr, clusterProfiler and marker tables write them, the most specific first.
_SET_HEADERS = (
    *("source", "gs_name", "geneset", "gene_set", "set", "set_name", "term", "term_name", "pathway", "signature"),
    *("program", "programme", "module", "tf", "cell_type", "celltype", "cluster", "group", "name"),
)
_GENE_HEADERS = (
    *("target", "gene_symbol", "genesymbol", "symbol", "gene", "genes", "gene_name", "marker", "markers", "names"),
    *("gene_id", "ensembl_gene"),
)
_SEPARATORS = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": "\t"}


def from_file(path: Path) -> GeneSets:
    """Read a GMT file, or a CSV or TSV table with a header."""
    suffix = path.suffix.lower()
    if suffix != ".gmt" and suffix not in _SEPARATORS:
        raise ValueError(f"Cannot read gene sets from {str(path)!r}: the name must end in .gmt, .csv or .tsv.")
    if not path.is_file():
        raise FileNotFoundError(f"There is no gene-set file {str(path)!r}.")
    try:
        lines = path.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " ").split("\n")
        return _from_gmt(lines) if suffix == ".gmt" else from_table(_parse_table(lines, _SEPARATORS[suffix]))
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
    headers = [_plain(header) for header in table.columns]
    set_column, gene_column = _find(headers, _SET_HEADERS), _find(headers, _GENE_HEADERS)
    if set_column is None or gene_column is None:
        raise ValueError(
            "A table of gene sets needs a column 'source' (the set) and a column 'target' (the gene), with a row for "
            f"each pair. This one has {', '.join(map(repr, table.columns[:8])) or 'no columns'}."
        )
    pairs = pd.DataFrame({"set": table.iloc[:, set_column].to_numpy(), "gene": table.iloc[:, gene_column].to_numpy()})
    if "weight" in headers:
        pairs["weight"] = table.iloc[:, headers.index("weight")].to_numpy()
    # Marker tables list a set's genes in one cell.
    if (cells := pairs["gene"].astype("string")).str.contains("[,;]").any():
        pairs = pairs.assign(gene=cells.str.split("[,;]", regex=True)).explode("gene", ignore_index=True)
    return _from_pairs(pairs)


def _plain(header: object) -> str:
    return re.sub(r"[ .-]", "_", str(header).strip().lower())


def _find(headers: list[str], accepted: tuple[str, ...]) -> int | None:
    return next((headers.index(header) for header in accepted if header in headers), None)


def _from_gmt(lines: list[str]) -> GeneSets:
    pairs: list[tuple[str, str]] = []
    reader = csv.reader(lines, delimiter="\t")  # spreadsheets quote names that hold a comma
    for fields in reader:
        if len(fields) == 1 and fields[0].strip() and not fields[0].startswith("#"):
            raise ValueError(
                f"Line {reader.line_num} has no tab: {fields[0][:60]!r}. "
                "A GMT line is a name, a description and the genes, with tabs between them."
            )
        pairs += [(fields[0], gene.partition(",")[0]) for gene in fields[2:]]  # Enrichr writes CD4,1.0
    return _from_pairs(pd.DataFrame(pairs, columns=["set", "gene"]))


def _parse_table(lines: list[str], usual_separator: str) -> pd.DataFrame:
    """The table under the first line that names a set column and a gene column, all of it as text."""
    for number, line in enumerate(lines[:20]):
        for separator in (usual_separator, ",", "\t", ";"):
            header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            plain = [_plain(name) for name in header]
            if None not in (_find(plain, _SET_HEADERS), _find(plain, _GENE_HEADERS)):
                return _rows_under(header, lines, number + 1, separator)
    return pd.DataFrame(columns=next(csv.reader(lines, delimiter=usual_separator)))


def _rows_under(header: list[str], lines: list[str], start: int, separator: str) -> pd.DataFrame:
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    rows = [(start + reader.line_num, row) for row in reader if any(row) and row != header]
    if rows and all(len(row) == len(header) + 1 and row[0].isdigit() for _, row in rows):
        header = ["", *header]  # R's write.table gives its row numbers no header
    for number, row in rows:
        if any(row[len(header) :]):
            raise ValueError(
                f"Line {number} has {len(row)} fields and the header has {len(header)}: {lines[number - 1][:60]!r}. "
                f"Put quotes around a name that holds {separator!r}."
            )
    table = pd.DataFrame([(row + [""] * len(header))[: len(header)] for _, row in rows], columns=header, dtype=object)
    if separator == ";":  # such files have decimal commas
        is_weight = [_plain(name) == "weight" for name in header]
        table.loc[:, is_weight] = table.loc[:, is_weight].map(lambda weight: weight.replace(",", "."))
    return table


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
