"""Working out which gene each row of `var` is."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from scsteer._messages import unknown
from scsteer.data.genes.index import GeneIndex
from scsteer.data.genes.spelling import (
    GENOME_PREFIX,
    dashed,
    find_species,
    is_placeholder,
    split_id,
    spread,
    without_prefix,
)
from scsteer.genesets.names import CATALOGUES, HUMAN, MOUSE, Catalogue

_SYMBOL_COLUMNS = (
    *("feature_name", "gene_symbols", "gene_symbol", "gene_name", "gene_names", "symbol", "symbols", "genesymbol"),
    *("hgnc_symbol", "mgi_symbol", "gene_short_name", "external_gene_name", "features", "gene", "name", "_index"),
)


def read_genes(var: pd.DataFrame, gene_symbols: str | None = None) -> GeneIndex:
    """Work out which gene each row of `var` is.

    Parameters
    ----------
    var
        The table of genes, which is left as it is.
    gene_symbols
        The column that holds the symbols. By default they are the index, or a column such as ``"feature_name"``
        where the index has ids or numbers.
    """
    index = _texts(var.index)
    given = _given_names(var, index, gene_symbols)
    symbols = _without_main_prefix(given)
    ids = [""] * len(index)
    for position, name in enumerate(symbols):
        if len(name) >= 15:
            symbols[position], ids[position] = split_id(name)
    if (listed := _listed_ids(var, index, given)) is not None:
        ids = [own or other for own, other in zip(ids, listed, strict=True)]

    species = find_species(symbols, ids)
    catalogue = CATALOGUES.get(species or "")
    proper = _proper_symbols(symbols, ids, catalogue) if catalogue else symbols
    shown = [symbol or gene_id or name for symbol, gene_id, name in zip(proper, ids, index, strict=True)]
    unique, rows = np.array(_unique(shown, given, catalogue), object), np.arange(len(index))
    spellings = np.array(index, object), np.array(given, object)
    return GeneIndex(unique, np.array(ids, object), *spellings, rows, rows, np.full(len(rows), -1), species)


def symbol_columns(var: pd.DataFrame) -> list[str]:
    """Those whose headers say that they may hold symbols."""
    by_header = {str(header).lower().replace(".", "_"): header for header in var.columns}
    return [by_header[header] for header in _SYMBOL_COLUMNS if header in by_header]


def _texts(values: pd.Index | pd.Series) -> list[str]:
    """The values as text, with "" for a missing one."""
    items = values.to_numpy(dtype=object)
    if pd.api.types.infer_dtype(items, skipna=False) == "string":
        return items.tolist()
    return ["" if pd.isna(item) else item.decode() if isinstance(item, bytes) else str(item) for item in items]


def _given_names(var: pd.DataFrame, index: list[str], gene_symbols: str | None) -> list[str]:
    """Each gene's name, from the column of symbols where there is one to use and it has a value."""
    if gene_symbols is not None:
        if gene_symbols not in var.columns:
            raise unknown("column of var for gene_symbols", gene_symbols, var.columns)
        return _filled(_texts(var[gene_symbols]), index)
    candidates = [_texts(var[header]) for header in symbol_columns(var)]
    if not candidates:
        return index
    best = max(candidates, key=_symbol_score)
    if _symbol_score(best) > tuple(1.5 * score for score in _symbol_score(index)):
        return _filled(best, index)
    return _filled([symbol if is_placeholder(name) else name for symbol, name in zip(best, index, strict=True)], index)


def _filled(names: list[str], fallback: list[str]) -> list[str]:
    # astype(str) and R leave these where a symbol is missing
    missing = ("", "nan", "NA", "None", "<NA>")
    return [other if name in missing else name for name, other in zip(names, fallback, strict=True)]


def _symbol_score(names: list[str]) -> tuple[int, int]:
    """How many of the names are known symbols, then how many could be symbols at all."""
    sample = [without_prefix(name).upper() for name in spread(names)[::4] if not is_placeholder(name)]
    return sum(name in HUMAN.by_symbol for name in sample), len(sample)


def _without_main_prefix(names: list[str]) -> list[str]:
    """The names without the commonest genome prefix. A second genome's genes keep theirs, and so match nothing."""
    prefixes = Counter(found[0] for name in spread(names) if (found := GENOME_PREFIX.match(name)))
    prefix = prefixes.most_common(1)[0][0] if prefixes else ""
    return [name.strip().removeprefix(prefix) for name in names]


def _listed_ids(var: pd.DataFrame, index: list[str], given: list[str]) -> list[str] | None:
    """The Ensembl ids in the index, or else in the first column that mostly holds them."""
    few = var.iloc[:: len(var) // 16 + 1]
    if given is not index and any(split_id(name)[1] for name in spread(index)):
        return [split_id(name)[1] for name in index]
    for position, (header, column) in enumerate(few.items()):
        # A column of orthologs holds another species' ids.
        if pd.api.types.is_numeric_dtype(column) or re.search("ortholog|homolog", str(header).lower()):
            continue
        if sum(bool(split_id(name)[1]) for name in _texts(column)) > len(few) / 2:
            return [split_id(name)[1] for name in _texts(var.iloc[:, position])]
    return None


def _proper_symbols(symbols: list[str], ids: list[str], catalogue: Catalogue) -> list[str]:
    """Symbols in their species' own case, and looked up by id where there is none."""
    known = catalogue.by_symbol
    sample = [name for name in spread(symbols) if name.upper() in known]
    recased = sum(known[name.upper()] != name for name in sample) > len(sample) / 2

    def proper(name: str, gene_id: str) -> str:
        if gene_id and (not name or name.isdigit()):
            return catalogue.by_id.get(gene_id, "")
        if not name.isalnum() or name.startswith("X"):
            name = _with_dashes(name, catalogue)
        if not recased:
            return known.get(name.upper(), name) if name.islower() else name
        return known.get(name.upper()) or _usual_case(name, catalogue)

    return list(map(proper, symbols, ids))


def _with_dashes(name: str, catalogue: Catalogue) -> str:
    """R writes HLA.DRA for HLA-DRA, and X1700019D03Rik for a name that begins with a digit."""
    restored = dashed(name.removeprefix("X") if name[1:2].isdigit() else name)
    is_known = catalogue.current(restored) or restored[:3].upper() == "MT-"
    return restored if is_known and name.upper() not in catalogue.by_symbol else name


def _usual_case(name: str, catalogue: Catalogue) -> str:
    if catalogue is MOUSE:
        return name[:-3].upper() + "Rik" if name.lower().endswith("rik") else name.capitalize()
    return re.sub(r"(C[\dXY]+)ORF", r"\1orf", name.upper()) if "orf" in name else name.upper()


def _unique(shown: list[str], given: list[str], catalogue: Catalogue | None) -> list[str]:
    """Number the repeats. The plain name goes to the first column that the user spelt so, else to the first."""
    taken = set(shown)
    if len(taken) == len(shown):
        return shown
    repeats = np.flatnonzero(pd.Index(shown, dtype=object).duplicated(keep=False)).tolist()
    real_symbols = catalogue.by_symbol if catalogue else {}
    unique, last_number = list(shown), dict[str, int]()
    for position in sorted(repeats, key=lambda position: shown[position] != given[position]):
        name = shown[position]
        if name not in last_number:
            last_number[name] = 0
            continue
        # A second NKX2 must not become the real gene NKX2-1.
        while unique[position] in taken or unique[position].upper() in real_symbols:
            last_number[name] += 1
            unique[position] = f"{name}-{last_number[name]}"
        taken.add(unique[position])
    return unique
