import anndata as ad
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shared_files import shared

from scsteer.data.genes import read_genes
from scsteer.genesets import load_gene_sets

HUMAN = {
    "CD8A": "ENSG00000153563",
    "CD4": "ENSG00000010610",
    "ENSA": "ENSG00000143420",
    "NKX2-1": "ENSG00000136352",
    "H1-0": "ENSG00000189060",
    "MT-CO1": "ENSG00000198804",
    "C1orf112": "ENSG00000000460",
    "TP53": "ENSG00000141510",
    "HLA-A": "ENSG00000206503",
}
SYMBOLS, IDS = list(HUMAN), list(HUMAN.values())
MOUSE = {"Cd4": "ENSMUSG00000023274", "Trp53": "ENSMUSG00000059552", "Actb": "ENSMUSG00000029580"}
NUMBERS = [str(number) for number in range(len(HUMAN))]


def var(names, **columns):
    return pd.DataFrame(columns, index=list(names))


def genes(*names, **columns):
    return read_genes(var(names, **columns))


FORMS = {
    "symbols": var(SYMBOLS),
    "10x": var(SYMBOLS, gene_ids=IDS),
    "ids": var(IDS),
    "versions": var(f"{gene_id}.17" for gene_id in IDS),
    "CELLxGENE": var(IDS, feature_name=pd.Categorical(SYMBOLS)),
    "gene_symbols": var(IDS, gene_symbols=SYMBOLS),
    "gene_name with gaps": var(IDS, gene_name=[None, "nan", "", IDS[3], *SYMBOLS[4:]]),
    "numbers": var(NUMBERS, feature_name=SYMBOLS),
    "numbers and ids": var(NUMBERS, ensembl_id=IDS),
    "Seurat": var(NUMBERS, _index=SYMBOLS),
    "descriptions beside symbols": var(SYMBOLS, gene_name=[f"protein {number}" for number in NUMBERS]),
    "lower case": var(map(str.lower, SYMBOLS)),
    "lower-case ids": var(map(str.lower, IDS)),
    "hg19": var(f"hg19_{name}" for name in SYMBOLS),
    "GRCh38": var((f"GRCh38___{name}" for name in SYMBOLS), gene_ids=[f"GRCh38___{name}" for name in IDS]),
    "prefixed ids": var(f"GRCh38_{name}" for name in IDS),
    "Seurat's prefix": var(f"hg19-{name}" for name in SYMBOLS),
    "scater": var(f"{name}_{gene_id}" for name, gene_id in HUMAN.items()),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_genes(form):
    before = FORMS[form].copy()
    found = read_genes(FORMS[form])
    assert (list(found.symbols), found.species) == (SYMBOLS, "human")
    assert list(found.ids) in (IDS, [""] * len(IDS))
    for vocabulary in (SYMBOLS, IDS, FORMS[form].index):
        assert list(found.find(vocabulary)) == list(range(len(HUMAN)))
    pd.testing.assert_frame_equal(FORMS[form], before)


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(
    st.sampled_from(list(FORMS)),
    st.sampled_from([name for name, form in FORMS.items() if form.index[0] != "0"]),
    st.permutations(range(len(HUMAN))),
    st.permutations(range(len(HUMAN))),
    st.integers(5, len(HUMAN)),
)
def test_genes_are_found_in_any_order_and_spelling(form, other_form, order, asked, n_kept):
    kept = order[:n_kept]
    found = read_genes(FORMS[form].iloc[kept]).find(FORMS[other_form].index[asked])
    assert list(found) == [kept.index(gene) if gene in kept else -1 for gene in asked]


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.sampled_from(["CD8A", "CD8A-1", "cd8a", IDS[0], "SEPT1", "SEPTIN1", "NKX2", "NKX2-1", "0"])))
def test_every_column_is_a_gene_of_its_own(names):
    found = genes(*names)
    assert len(set(found.symbols)) == len(names)
    assert list(found.find(found.symbols)) == list(range(len(names)))
    columns = found.find(names + names)
    assert sorted(columns[columns >= 0]) == list(range(len(names)))


def test_a_mixed_index_is_decided_per_entry():
    found = genes("ENSG00000153563.17", "ENSA", "AC000068.10", "CD4", "ENSG99999999999.2")
    assert list(found.symbols) == ["CD8A", "ENSA", "AC000068.10", "CD4", "ENSG99999999999"]
    assert list(found.ids) == ["ENSG00000153563", "", "", "", "ENSG99999999999"]
    assert list(found.find(["AC000068", "AC000068.1", "ENSG99999999999.7"])) == [-1, -1, 4]


def test_gene_symbols_names_the_column():
    table = var(["a", "b"], mine=["CD4", "CD8A"], gene_name=["TP53", "ENSA"])
    assert list(read_genes(table, "mine").symbols) == ["CD4", "CD8A"]
    with pytest.raises(ValueError, match=r"'mien'.*'mine'"):
        read_genes(table, "mien")


def test_either_side_may_have_the_retired_symbol():
    old, new = ["SEPT1", "MARCH1", "H1F0"], ["SEPTIN1", "MARCHF1", "H1-0"]
    assert list(genes(*old).symbols) == old
    assert list(genes(*map(str.lower, old), "hla-a").symbols) == [*old, "HLA-A"]
    assert genes("H1F0", "WARS", "H2AFZ", "ATP5B").species == "human"
    assert list(genes(*old).find(new)) == list(genes(*new).find(old)) == [0, 1, 2]
    assert list(genes("Sept1", "Cd4").find(["Septin1", "SEPTIN1"])) == [0, -1]


def test_an_ambiguous_alias_matches_nothing():
    assert list(genes("P40", "CD4").find(["IL9", "RPSA", "NCF4"])) == [-1, -1, -1]


def test_exact_beats_id_and_id_beats_alias():
    assert list(genes("SEPT1", "SEPTIN1").find(["SEPTIN1"])) == [1]
    assert list(genes("SEPT1").find(["SEPTIN1", "SEPT1"])) == [-1, 0]
    assert list(genes("odd", "CD4", gene_ids=[HUMAN["CD4"], HUMAN["CD8A"]]).find(["CD4"])) == [1]
    assert list(genes("H1F0", "odd", gene_ids=["ENSG99999999999", HUMAN["H1-0"]]).find(["H1-0"])) == [1]


@pytest.mark.parametrize(
    ("names", "shown", "named"),
    [
        (["CD8A", "CD4", "CD8A"], ["CD8A", "CD4", "CD8A-1"], 0),
        (["CD8A-1", "CD8A"], ["CD8A-1", "CD8A"], 1),
        (["CD8A", "CD8A", "CD8A-1"], ["CD8A", "CD8A-2", "CD8A-1"], 0),
        (["cd8a", "CD4", IDS[0], "CD8A"], ["CD8A-1", "CD4", "CD8A-2", "CD8A"], 3),
    ],
)
def test_one_column_stands_for_a_repeated_gene(names, shown, named):
    found = genes(*names)
    assert list(found.symbols) == shown
    assert list(found.find(["CD8A"])) == [named]
    assert list(found.find(names)) == list(range(len(names)))


def test_a_numbered_repeat_never_takes_a_real_genes_name():
    assert list(genes("NKX2", "NKX2", "CD4", "CD8A", "TP53").find(["NKX2-1"])) == [-1]


@pytest.mark.parametrize("names", [MOUSE, MOUSE.values(), map(str.lower, MOUSE), [f"mm10_{name}" for name in MOUSE]])
def test_mouse(names):
    found = genes(*names)
    assert (list(found.symbols), found.species) == (list(MOUSE), "mouse")
    assert list(found.find(["ACTB", "TP53", "CD8A", HUMAN["CD4"]])) == [2, 1, -1, 0]


def test_orthologs_cross_species_but_never_join_paralogs():
    assert list(genes(*SYMBOLS).find(["Trp53", "H2-K1"])) == [7, 8]
    assert list(genes("Ins1", "Gcg").find(["Ins2"])) == [-1]
    assert list(genes("Ins1", "Gcg").find(["INS"])) == [0]


def test_a_second_genome_keeps_its_prefix():
    found = genes("mm10_Cd8a", "hg19_CD4", "hg19_TP53", "hg19_ENSA")
    assert (list(found.symbols), found.species) == (["mm10_Cd8a", "CD4", "TP53", "ENSA"], "human")
    assert list(found.find(["CD8A"])) == [-1]


@pytest.mark.parametrize(
    "table",
    [
        var(["sox2", "myod1", "tp53", "cd4", "mpx", "pax6a", "gata1a", "si:ch211-5k11.8"]),
        var(["ENSDARG00000070913", "ENSDARG00000030110"], gene_name=["sox2", "myod1"]),
        var(["ENSSSCG00000000687", "ENSSSCG00000008217"], gene_name=["CD4", "CD8A"]),
        var(["Act5C", "CG1234", "CG9000", "RpL3", "Sod1", "wg", "elav", "Ubx", "nAChRalpha1", "lncRNA:roX1"]),
        var(["AT1G01010", "AT2G01020", "AT3G18780", "PHYB", "RBCS1A", "CAT2", "LHCB1.1"]),
        var(f"gene{number}" for number in range(300)),
        var(f"g{number}" for number in range(30)),
        var(NUMBERS),
    ],
)
def test_other_species_keep_their_names(table):
    found = read_genes(table)
    assert found.species is None
    assert list(found.symbols) == list(table.get("gene_name", table.index))
    assert list(found.find(table.index[::-1])) == list(range(len(table)))[::-1]


def test_real_symbols_among_synthetic_ones_are_human():
    names = [*SYMBOLS, *(f"gene{number}" for number in range(300))]
    assert (list(genes(*names).symbols), genes(*names).species) == (names, "human")


@pytest.mark.parametrize(
    ("file", "species"), [("pbmc3k", "human"), ("kang_ifnb", "human"), ("mouse_pancreas", "mouse")]
)
def test_real_gene_lists_in_any_case(file, species):
    names = ad.read_h5ad(shared(f"data/{file}.h5ad")).var_names
    clean, go = genes(*names), load_gene_sets("GO_BP", species).genes
    assert (list(clean.symbols), clean.species) == (list(names), species)
    assert (clean.find(go) >= 0).sum() > names.isin(go).sum()
    for recase in (str.lower, str.upper, str.capitalize):
        assert genes(*map(recase, names)).species == species
    np.testing.assert_array_equal(genes(*map(str.lower, names)).find(go), clean.find(go))


def test_aliases_agree_with_the_ensembl_ids_that_10x_gave():
    table = ad.read_h5ad(shared("data/pbmc3k.h5ad")).var
    go = load_gene_sets("GO", "human").genes
    by_name, by_id = read_genes(table[[]]).find(go), genes(*table["gene_ids"]).find(go)
    renamed = ~pd.Index(go).isin(table.index) & (by_name >= 0) & (by_id >= 0)
    assert renamed.sum() > 500
    assert np.mean(by_name[renamed] == by_id[renamed]) > 0.99
