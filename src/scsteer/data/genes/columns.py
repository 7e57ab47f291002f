"""The one place that decides which columns are genes, and not antibodies, guides, peaks, counters or controls."""

import re
from functools import lru_cache

import numpy as np
import pandas as pd

from scsteer.data.genes.names import symbol_columns
from scsteer.data.genes.spelling import looks_like_genes, spread

_GENE_TYPES = {"gene expression", "gex"}
_ANTIBODY_TYPES = {"antibody capture", "antibody", "adt", "prot", "protein", "protein expression", "abseq"}
_OTHER_TYPES = {
    *("crispr guide capture", "multiplexing capture", "antigen capture", "hto", "peaks", "atac", "spike-in"),
    *("negative control probe", "negative control codeword", "blank codeword", "unassigned codeword"),
    *("deprecated codeword", "genomic control"),
}
_MOST_TYPES = 20
_ANTIBODY_NAME = re.compile(
    # The worm has a gene adt-1.
    r"total-?seq|[_.-](?:adt|prot|cite|ab)(?:-\d+)?$|^(?:adt|cite|prot|ab)[_.:-](?!\d$)|[|.]pabo$"
    r"|^(?:hto|hashtag)[_. -]?\d|^cmo\d{3}$",
    re.IGNORECASE,
)
_CONTROL_NAME = re.compile(
    # The counters of HTSeq and STAR; the controls of CosMx, Xenium and MERSCOPE; spike-ins; and peaks.
    r"X?__[a-z]|(?:no_feature|ambiguous|alignment_not_unique|not_aligned|too_low_aQual)$"
    r"|N_(?:unmapped|multimapping|noFeature|ambiguous)$"
    r"|(?:Negative|NegPrb|NegProbe|SystemControl|FalseCode|Blank)[_. -]?(?:\d+|WTX)$"
    r"|(?:NegControl(?:Probe|Codeword)|UnassignedCodeword|DeprecatedCodeword|Intergenic.Region)"
    r"|ERCC[_.-]\d{5}$|chr\w+[:_.-]\d+[_.-]\d+$",
    re.IGNORECASE,
)
_BARCODE = re.compile(r"[ACGT]{12}")
GENE, ANTIBODY, OTHER = range(3)


def kinds_of(var: pd.DataFrame) -> np.ndarray:
    """What each column is, by any column of `var` that holds feature types, and by its maker's name for it."""
    kinds = np.zeros(len(var), np.int8)
    for names in (var.index, *(var[header] for header in symbol_columns(var))):
        kinds = np.maximum(kinds, _by_name(tuple(names.tolist())))
    for _, column in var.items():
        if not pd.api.types.is_numeric_dtype(column) and len(set(map(str, column.iloc[:50]))) <= _MOST_TYPES:
            typed = _by_type(*pd.factorize(column.astype(str) if column.dtype == object else column))
            kinds = np.where(typed == GENE, kinds, typed)
    return kinds


def _by_type(codes: np.ndarray, values: pd.Index) -> np.ndarray:
    """Beside 10x's "Gene Expression", any other type is no gene. CELLxGENE's biotypes all are."""
    if len(values) > _MOST_TYPES:
        return np.zeros(len(codes), np.int8)
    types = [str(value).casefold() for value in values]
    unknown = OTHER if _GENE_TYPES & set(types) else GENE
    known = dict.fromkeys([*_GENE_TYPES, "rna", "nan", "none", "<na>", ""], GENE)
    known |= dict.fromkeys(_ANTIBODY_TYPES, ANTIBODY) | dict.fromkeys(_OTHER_TYPES, OTHER)
    # A column of gene classes may have "protein" too.
    if not (_GENE_TYPES | {"rna"}) & set(types):
        del known["protein"]
    return np.array([*(known.get(kind, unknown) for kind in types), GENE], np.int8)[codes]


# Every table that is read looks for the counts, and so comes here.
@lru_cache(maxsize=8)
def _by_name(names: tuple) -> np.ndarray:
    kinds = np.zeros(len(names), np.int8)
    for column, name in enumerate(map(str, names)):
        kinds[column] = ANTIBODY if _ANTIBODY_NAME.search(name) else OTHER if _CONTROL_NAME.match(name) else GENE
    return kinds


def check_orientation(obs_names: pd.Index, var_names: pd.Index) -> None:
    rows, columns = (spread(names.tolist()) for names in (obs_names, var_names))
    barcodes = sum(bool(_BARCODE.search(str(name))) for name in columns) > len(columns) / 2
    if barcodes or (looks_like_genes(rows) and not looks_like_genes(columns)):
        raise ValueError(
            f"The object is transposed: its cells are named like {rows[0]!r} and its genes like {columns[0]!r}. "
            "AnnData has a row for each cell, so pass adata.T."
        )
