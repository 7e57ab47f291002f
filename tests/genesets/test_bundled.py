import numpy as np
import pytest

from scsteer.genesets import load_gene_sets
from scsteer.genesets.names import BUNDLED, HUMAN, MOUSE, orthologs


def genes_of(sets, name):
    return set(sets.genes[sets.members[[list(sets.names).index(name)]].indices])


@pytest.mark.parametrize(
    ("aspect", "term_id", "name", "human", "mouse"),
    [
        ("GO_BP", "GO:0051607", "defense response to virus", {"RSAD2", "IFIT1", "OAS1"}, {"Rsad2", "Oas1a"}),
        ("GO_BP", "GO:0006119", "oxidative phosphorylation", {"MT-CO1", "MT-CYB"}, {"mt-Co1", "mt-Cytb"}),
        ("GO_MF", "GO:0005179", "hormone activity", {"INS", "GCG"}, {"Ins1", "Ins2", "Gcg"}),
        ("GO_CC", "GO:0042613", "MHC class II protein complex", {"HLA-DRA", "CD74"}, {"H2-Aa", "Cd74"}),
    ],
)
def test_textbook_genes_are_in_their_terms(aspect, term_id, name, human, mouse):
    for species, expected in {"human": human, "mouse": mouse}.items():
        sets = load_gene_sets(aspect, species)
        assert sets.names[list(sets.ids).index(term_id)] == name
        assert expected <= genes_of(sets, name)
        assert "ACTB" not in {gene.upper() for gene in genes_of(sets, name)}


def test_genes_are_propagated_to_ancestors():
    sets = load_gene_sets("GO_BP", "human")
    assert genes_of(sets, "B cell proliferation") < genes_of(sets, "B cell activation")


@pytest.mark.parametrize("species", ["human", "mouse"])
def test_the_matrix_is_canonical_and_safe_to_share(species):
    sets = load_gene_sets("GO", species)
    members = sets.members
    assert members.shape == (len(set(sets.ids)), len(set(sets.genes))) == (len(sets.names), len(sets.genes))
    assert (members.data == 1).all()
    assert (np.diff(members.tocoo().row.astype(int) * members.shape[1] + members.indices) > 0).all()
    assert (members.sum(axis=1).min(), members.sum(axis=1).max() <= 500) == (10, True)
    assert (members @ members[[0]].T).max() == members[[0]].nnz
    with pytest.raises(ValueError, match="read-only"):
        members.data[0] = 2


def test_aspects_combine_in_one_order():
    parts = [load_gene_sets(aspect, "human") for aspect in ("GO_BP", "GO_MF", "GO_CC")]
    whole = load_gene_sets("GO", "human")
    assert list(whole.ids) == [term for part in parts for term in part.ids]
    assert genes_of(whole, "hormone activity") == genes_of(parts[1], "hormone activity")
    assert load_gene_sets(("GO_CC", "GO_MF", "GO_BP", "GO_CC"), "human") is whole


def test_other_species_have_no_terms():
    assert load_gene_sets("GO", None).members.shape == (0, 0)


@pytest.mark.parametrize("spec", ["GO_PB", "hallmark", ["GO_BP", "CD4"]])
def test_an_unknown_name_lists_the_choices(spec):
    with pytest.raises(ValueError, match=r"Unknown gene sets.*'GO_BP'.*dict"):
        load_gene_sets(spec, "human")


def test_every_name_leads_to_a_current_symbol():
    human, mouse = set(HUMAN.by_symbol.values()), set(MOUSE.by_symbol.values())
    assert {*HUMAN.by_id.values(), *HUMAN.by_alias.values(), *orthologs()[1]} <= human
    assert {*MOUSE.by_id.values(), *MOUSE.by_alias.values(), *orthologs()[0]} <= mouse
    assert not HUMAN.by_alias.keys() & HUMAN.by_symbol.keys()


def test_licences_ship_beside_the_data():
    notice = (BUNDLED / "NOTICE.txt").read_text(encoding="utf-8")
    assert all(file.name in notice for file in BUNDLED.iterdir() if file.name != "NOTICE.txt")
