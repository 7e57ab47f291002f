"""Tables of gene sets: which column names the set, and which the gene."""

import re
from io import StringIO

import pandas as pd

# Headers as decoupler, msigdbr, clusterProfiler and marker tables write them, the most specific first.
_SET_HEADERS = (
    *("source", "gsname", "geneset", "genesetname", "setname", "set", "termname", "term", "pathwayname", "pathway"),
    *("signature", "program", "programme", "module", "tf", "cellname", "celltype", "cluster", "group", "name"),
)
_GENE_HEADERS = (
    *("target", "genesymbol", "officialgenesymbol", "hgncsymbol", "symbol", "gene", "genes", "genename", "marker"),
    *("markers", "names", "geneid", "ensemblgene", "ensemblid", "entrezgene", "entrezid"),
)
_TITLE_LINES = 20


def header_line(lines: list[str]) -> int | None:
    """The first that names a set's column and a gene's. A title may stand above it."""
    for number, line in enumerate(lines[:_TITLE_LINES]):
        headers = {_plain(name) for name in re.split("[,;\t]", line)}
        if headers.intersection(_SET_HEADERS) and headers.intersection(_GENE_HEADERS):
            return number
    return None


def read_table(lines: list[str], start: int | None) -> pd.DataFrame:
    """The table whose header is on the line `start`, all of it as text."""
    if start is None:
        return pd.DataFrame(columns=re.split("[,;\t]", lines[0]))
    longer: list[list[str]] = []
    text, separator = StringIO("\n".join(lines[start:])), "\t" if "\t" in lines[start] else None
    options = {"header": None, "dtype": object, "na_filter": False, "skipinitialspace": True}
    rows = pd.read_csv(text, sep=separator, engine="python", on_bad_lines=longer.append, **options).fillna("")
    header, rows = rows.iloc[0].tolist(), rows.iloc[1:].to_numpy().tolist()
    if not any(map(any, rows)) and all(len(row) == len(header) + 1 and row[0].isdigit() for row in longer):
        longer = [row[1:] for row in longer]  # R's write.table gives its row numbers no header
    for row in longer:
        if any(row[len(header) :]):
            number = next((n for n, line in enumerate(lines, 1) if all(field in line for field in row)), "?")
            raise ValueError(
                f"Line {number} has {len(row)} fields and the header has {len(header)}: {row[:6]}. Put quotes around "
                "a name that holds the separator."
            )
    rows += [row[: len(header)] for row in longer]
    table = pd.DataFrame([row for row in rows if any(row) and row != header], columns=header, dtype=object)
    if ";" in lines[start]:  # such files have decimal commas
        is_weight = [_plain(name) == "weight" for name in header]
        table.loc[:, is_weight] = table.loc[:, is_weight].map(lambda weight: weight.replace(",", "."))
    return table


def table_pairs(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each `set` and `gene`, and perhaps its `weight`."""
    headers = [_plain(header) for header in table.columns]
    of_sets, of_genes = ([headers.index(h) for h in known if h in headers] for known in (_SET_HEADERS, _GENE_HEADERS))
    if not of_sets or not of_genes:
        raise ValueError(
            "A table of gene sets needs a column 'source' (the set) and a column 'target' (the gene), with a row for "
            f"each pair. This one has {', '.join(map(repr, table.columns[:8])) or 'no columns'}."
        )
    if not {"source", "target"} <= set(headers):
        _check_one_grouping(table.iloc[:, of_sets])
    pairs = pd.DataFrame({"set": table.iloc[:, of_sets[0]].to_numpy(), "gene": table.iloc[:, of_genes[0]].to_numpy()})
    if "weight" in headers:
        pairs["weight"] = table.iloc[:, headers.index("weight")].to_numpy()
    # Marker tables list a set's genes in one cell.
    cells, alone = pairs["gene"].astype("string").fillna(""), not pairs["set"].duplicated().any()
    if alone or cells.str.contains("[,;]").any():
        pairs = pairs.assign(gene=[split_genes(cell, alone=alone) for cell in cells]).explode("gene", ignore_index=True)
    return pairs


def split_genes(field: str, *, alone: bool) -> list[str]:
    """The genes in one field. Spaces, slashes and bars part them only where it is `alone` in holding a set's genes."""
    return [gene.strip(" []()'\"") for gene in re.split(r"[,;/|\s]" if alone else "[,;]", field)]


def _plain(header: object) -> str:
    return re.sub(r"[\W_]", "", str(header).lower())


def _check_one_grouping(candidates: pd.DataFrame) -> None:
    """Columns that group the rows alike, as a term's name and number do, leave no doubt."""
    n_groupings = len(candidates.astype(str).drop_duplicates())
    if any(column.astype(str).nunique(dropna=False) != n_groupings for _, column in candidates.items()):
        raise ValueError(
            f"Which column names the set: {' or '.join(map(repr, candidates.columns))}? Keep only that one, or call it "
            "'source' and the genes' column 'target'."
        )
