"""GMT: on each line a name, a description and the genes, with tabs between them and no quoting."""

import re

import pandas as pd

from scsteer.genesets.names import HUMAN, MOUSE
from scsteer.genesets.tables import split_genes

_FORM = "A GMT line is a name, a description and the genes, with tabs between them."
_ENRICHR_WEIGHT = re.compile(r"([^,]+),\s*-?\d*\.\d+(?:e-?\d+)?|([^,]*[^\d,][^,]*),\s*-?\d+")


def is_gmt(lines: list[str]) -> bool:
    """Each set has one line, unlike in a table."""
    rows = [line.rstrip("\t").split("\t") for line in lines if line.strip()]
    return any(len(row) > 2 for row in rows) and len({row[0] for row in rows}) > len(rows) / 2


def gmt_pairs(lines: list[str]) -> pd.DataFrame:
    """A row for each `set` and `gene`."""
    sets = {}
    for number, line in enumerate(lines, 1):
        if not line.strip() or line.startswith("#"):
            continue
        if "\t" not in line:
            raise ValueError(f"Line {number} has no tab: {line[:60]!r}. {_FORM}")
        name, description, *fields = map(_unquoted, line.split("\t"))
        fields = [_without_weight(field) for field in fields if field]
        sets[number] = (
            name,
            description,
            [gene for field in fields for gene in split_genes(field, alone=len(fields) == 1)],
        )
    listed = {gene for _, _, genes in sets.values() for gene in genes}
    for number, (name, description, genes) in sets.items():
        if description not in name and _is_gene(description.partition(",")[0].strip(), genes, listed):
            raise ValueError(
                f"Line {number} has the gene {description[:30]!r} where its description belongs. {_FORM} Put a word "
                "such as 'na' after each name."
            )
    return pd.DataFrame([(name, gene) for name, _, genes in sets.values() for gene in genes], columns=["set", "gene"])


def _unquoted(field: str) -> str:
    """Spreadsheets quote a field that holds a comma."""
    field = field.strip()
    return field[1:-1].replace('""', '"') if len(field) > 1 and field[0] == field[-1] == '"' else field


def _without_weight(field: str) -> str:
    """Enrichr writes CD4,1.0."""
    weighted = _ENRICHR_WEIGHT.fullmatch(field) if "," in field else None
    return field if weighted is None else weighted[1] or weighted[2]


def _is_gene(text: str, beside: list[str], listed: set[str]) -> bool:
    """A known symbol, a gene of another set, or an id of the same series as the genes `beside` it."""
    if not text or text.casefold() == "na":
        return False
    if text in listed or text in (HUMAN.by_symbol.get(text.upper()), MOUSE.by_symbol.get(text.upper())):
        return True
    stem = re.sub(r"\d", "", text)
    return stem != text and (text in HUMAN.by_alias or any(re.sub(r"\d", "", gene) == stem for gene in beside[:1]))
