"""Which columns are genes."""

import pandas as pd
import pytest

from scsteer.data.genes.columns import ANTIBODY, GENE, OTHER, check_orientation, kinds_of
from scsteer.genesets.names import HUMAN, MOUSE

ANTIBODIES = ["CD3_TotalSeqB", "anti.CD4.TotalSeq.C", "CD19_ADT", "ADT-CD8", "CD14|CD14|AHS0037|pAbO", "HTO_1"]
CONTROLS = [
    *("__no_feature", "X__ambiguous", "N_multimapping", "Negative7", "NegPrb10", "SystemControl1", "Blank-3"),
    *("BLANK_0006", "NegControlProbe_00042", "UnassignedCodeword_0001", "ERCC-00002", "chr1:9772-10660"),
]


@pytest.mark.parametrize("in_a_column", [False, True])
def test_makers_names_are_known(in_a_column):
    names = ["CD4", *ANTIBODIES, *CONTROLS]
    var = pd.DataFrame({"feature_name": names}) if in_a_column else pd.DataFrame(index=names)
    assert kinds_of(var).tolist() == [GENE] + [ANTIBODY] * len(ANTIBODIES) + [OTHER] * len(CONTROLS)


def test_no_real_gene_is_taken_for_anything_else():
    names = [*HUMAN.by_symbol.values(), *MOUSE.by_symbol.values(), "adt-1", "AC000068.10", "RP11-34P13.3", "blanks"]
    var = pd.DataFrame({"biotype": "protein_coding", "class": "protein", "chromosome": "chr1"}, index=names)
    assert var.index[kinds_of(var) != GENE].tolist() == []


@pytest.mark.parametrize("header", ["feature_types", "Type", "feature_types-0", "modality"])
@pytest.mark.parametrize("dtype", [object, "category", "string"])
@pytest.mark.parametrize("types", [("Gene Expression", "Antibody Capture", "Custom"), ("RNA", "protein", "ATAC")])
def test_types_are_read_under_any_header(header, dtype, types):
    var = pd.DataFrame({header: [*types, None]}, index=["CD4", "CD8", "other", "CD3E"], dtype=dtype)
    assert kinds_of(var).tolist() == [GENE, ANTIBODY, OTHER, GENE]


def test_genes_as_rows_are_refused_but_cells_named_by_their_knock_out_are_not():
    symbols, barcodes = pd.Index(["CD4", "ISG15", "MX1"]), pd.Index(["AAACATACAACCAC-1", "AAACATTGAGCTAC-1"])
    for rows, columns in ((symbols, pd.Index(["cell 1"])), (pd.Index(["worm-1"]), barcodes)):
        with pytest.raises(ValueError, match=r"transposed.*adata\.T"):
            check_orientation(rows, columns)
    check_orientation(symbols, symbols)
    check_orientation(barcodes, symbols)
