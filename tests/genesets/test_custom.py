import pandas as pd
import pytest

from scsteer.genesets import load_gene_sets

SETS = {"T cell activation": ["CD3E", "NA"], "IFN, type I": ["ISG15", "1-Mar", "CD3E"]}
EXPECTED = {name: dict.fromkeys(genes, 1) for name, genes in SETS.items()}
PAIRS = pd.DataFrame([(name, gene) for name in SETS for gene in SETS[name]], columns=["source", "target"])
GMT = "T cell activation\t\tCD3E\tNA\nIFN, type I\thttps://example.org\tISG15\t1-Mar\tCD3E\n"
CSV = PAIRS.to_csv(index=False, lineterminator="\n")
TSV = PAIRS.to_csv(index=False, sep="\t", lineterminator="\n")


def loaded(spec):
    sets = load_gene_sets(spec, "human")
    assert list(sets.ids) == list(sets.names)
    assert sets.members.has_canonical_format
    rows = sets.members.toarray()
    return {
        name: dict(zip(sets.genes[row != 0], row[row != 0], strict=True))
        for name, row in zip(sets.names, rows, strict=True)
    }


def written(folder, name, text):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / name


FILES = {
    "plain.gmt": GMT,
    "windows.GMT": "\ufeff" + GMT.replace("\n", "\t\t\r\n") + "\r\n",
    "quoted.gmt": GMT.replace("IFN, type I", '"IFN, type I"'),
    "enrichr.gmt": GMT.replace("CD3E", "CD3E,1.0"),
    "repeats.gmt": GMT + GMT + "no genes\tna\n",
    "pasted.gmt": GMT.replace(" ", "\N{NO-BREAK SPACE}"),
    "plain.csv": CSV,
    "plain.tsv": TSV,
    "tabs.txt": TSV,
    "index.csv": PAIRS.to_csv(),
    "excel.csv": "\ufeff" + PAIRS.to_csv(index=False, sep=";", lineterminator="\r\n") + ";\r\n",
    "title.csv": "My sets,\n\n" + CSV,
    "joined.csv": CSV + CSV,
    "msigdbr.csv": CSV.replace("source,target", "gs_name,gene_symbol"),
    "swapped.csv": PAIRS[["target", "source"]].to_csv(index=False, header=["Gene", "Gene set"]),
    "write_table.tsv": PAIRS.to_csv(sep="\t").lstrip("\t"),
    "stray quote.gmt": GMT.replace("activation\t\t", 'activation\t"cut short\t'),
    "commas.gmt": GMT.replace("ISG15\t1-Mar\t", "ISG15,1-Mar, "),
    "spaces.gmt": GMT.replace("ISG15\t1-Mar\t", "ISG15 1-Mar "),
    "library.gmt.txt": GMT,
    "library.txt": GMT,
    "panglao.tsv": PAIRS.assign(species="Hs").to_csv(sep="\t", header=["cell type", "official gene symbol", "species"]),
    "numbered.csv": PAIRS.assign(n=[1, 1, 2, 2, 2]).to_csv(index=False, header=["cell_type", "gene", "cluster"]),
    "trailing.csv": CSV.replace("\n", ",\n").replace("target,", "target"),
    "lists.csv": pd.DataFrame({"term": list(SETS), "genes": list(SETS.values())}).to_csv(index=False),
    "slashes.tsv": "term\tgeneID\nT cell activation\tCD3E/NA\nIFN, type I\tISG15/1-Mar/CD3E\n",
    "markers.tsv": "cell type\tmarkers\nT cell activation\tCD3E, NA\nIFN, type I\tISG15;1-Mar;CD3E\n",
}


@pytest.mark.parametrize("name", FILES)
def test_files_give_the_same_sets(tmp_path, name):
    path = written(tmp_path, name, FILES[name])
    assert loaded(path) == loaded(str(path)) == EXPECTED


@pytest.mark.parametrize(
    "spec",
    [
        SETS,
        {name: pd.Index(genes * 2) for name, genes in SETS.items()},
        {name: {*genes, None} for name, genes in SETS.items()},
        pd.concat([PAIRS, PAIRS]),
        PAIRS.astype("category"),
        PAIRS.set_axis(["geneset", "genesymbol"], axis=1),
    ],
)
def test_objects_give_the_same_sets(spec):
    assert loaded(spec) == EXPECTED


@pytest.mark.parametrize("extra", [{"padj": 0.01}, {"resources": "A;B", "references": None}])
def test_weights_keep_their_sign_and_repeats_do_not_add_up(extra):
    net = pd.DataFrame({"source": "MYC", "target": ["TERT", "CDKN1A", "TERT"], "weight": [1.5, -1, 1.5], **extra})
    before = net.copy()
    assert loaded(net) == {"MYC": {"TERT": 1.5, "CDKN1A": -1}}
    pd.testing.assert_frame_equal(net, before)


def test_semicolons_come_with_decimal_commas(tmp_path):
    assert loaded(written(tmp_path, "r.csv", "source;target;weight\nMYC;TERT;-1,5\n")) == {"MYC": {"TERT": -1.5}}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.gmt", GMT.replace("\t", " "), "Line 1 has no tab"),
        ("a.gmt", "", "no genes"),
        ("a.gmt", GMT.encode("utf-16"), "Save it as UTF-8"),
        ("a.csv", "T cell,CD3E\nT cell,CD4\n", "needs a column 'source'.*has 'T cell', 'CD3E'"),
        ("a.csv", CSV.replace('"', ""), "Line 4 has 3 fields"),
        ("a.csv", "source,target\nT cell,CD3E\n,CD4\n", "'CD4' is in a set with no name"),
        ("a.csv", "source,target,weight\nT cell,CD3E,high\n", "'CD3E' in 'T cell' is 'high'"),
        (
            "a.gmt",
            GMT.replace("\thttps://example.org", ""),
            "Line 2 has the gene 'ISG15' where its description belongs",
        ),
        ("a.gmt", "A\tgene1\tgene2\tgene3\n", "'gene1' where its description"),
        ("a.gmt", "A\tIFIT1,ISG15\n", "where its description"),
        (
            "a.csv",
            "pathway,gene,source\nIFN,MX1,KEGG\nB,CD19,KEGG\n",
            "Which column names the set: 'source' or 'pathway'",
        ),
        ("a.csv", "cellType,cellName,geneSymbol\nNormal cell,B,CD19\nNormal cell,T,CD4\n", "'cellName' or 'cellType'"),
        ("a.xlsx", "", r"must end in \.gmt"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, name, text, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        load_gene_sets(written(tmp_path, name, text), "human")


def test_other_mistakes(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing\.gmt"):
        load_gene_sets(str(tmp_path / "missing.gmt"), "human")
    with pytest.raises(TypeError, match="'T cell' must be a list of genes"):
        load_gene_sets({"T cell": "CD3E"}, "human")
    with pytest.raises(TypeError, match="not 5"):
        load_gene_sets(5, "human")
