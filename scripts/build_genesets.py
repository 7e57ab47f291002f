r"""Rebuild the GO terms, gene names, transcription factors and orthologs in src/scsteer/genesets/bundled.

The inputs are Debian 12's and conda-forge's R packages, but R is not needed. The same inputs give the same bytes.

    apt-get download r-bioc-go.db r-bioc-org.hs.eg.db
    for deb in r-bioc-*.deb; do dpkg-deb -x "$deb" debs; done
    micromamba create -y -p ./babelgene -c conda-forge --no-deps r-babelgene=22.9
    pip install rdata
    library=debs/usr/lib/R/site-library
    python scripts/build_genesets.py $library/{GO.db/extdata/GO,org.Hs.eg.db/extdata/org.Hs.eg}.sqlite \
        babelgene/lib/R/library/babelgene
"""

import argparse
import gzip
import lzma
import sqlite3
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import rdata

from scsteer.genesets.go import ASPECTS, MAX_GENES, MIN_GENES

MOUSE_TAXON = 10090
TRANSCRIPTION_FACTOR = "GO:0003700"  # DNA-binding transcription factor activity, too large a term for go.npz
MAX_TIES = 5  # a gene with more equally good orthologs than this has none to speak of
MIN_DATABASES = 3  # how many of HCOP's sources must agree on an ortholog that MGI does not list


def query(database: Path, sql: str) -> pd.DataFrame:
    with closing(sqlite3.connect(f"{database.resolve().as_uri()}?mode=ro", uri=True)) as connection:
        return pd.read_sql_query(sql, connection)


def read_r_table(package: Path, name: str) -> pd.DataFrame:
    """A table from an installed R package's internal data, which holds each object as raw LZMA2 after five bytes."""
    start, length = rdata.read_rds(package / "R/sysdata.rdx")["variables"][name]
    packed = (package / "R/sysdata.rdb").read_bytes()[start + 5 : start + length]
    unpacker = lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA2, "preset": 9}])
    parsed = rdata.parser.parse_data(unpacker.decompress(packed), extension=".rds")
    return rdata.conversion.convert(parsed, default_encoding="utf-8")


def unambiguous(pairs: pd.DataFrame, key: str) -> pd.DataFrame:
    """The rows whose `key` belongs to one symbol alone."""
    return pairs[[key, "symbol"]].dropna().drop_duplicates().drop_duplicates(key, keep=False).sort_values(key)


def human_genes(org: Path) -> pd.DataFrame:
    """NCBI's genes. Its symbols are HGNC's except in the mitochondrion (COX1 for MT-CO1), where data has HGNC's."""
    genes = query(org, "select _id, symbol, symbol as ncbi_symbol, gene_type from gene_info join genetype using (_id)")
    mitochondrial = genes["_id"].isin(query(org, "select _id from chromosomes where chromosome = 'MT'")["_id"])
    mitochondrial &= genes["symbol"].str.fullmatch(r"(ND|COX|ATP|RNR|TRN)\w+|CYTB")
    short = genes.loc[mitochondrial, "symbol"].replace({"^COX": "CO", "^CYTB": "CYB", "^TRN": "T"}, regex=True)
    genes.loc[mitochondrial, "symbol"] = "MT-" + short
    return genes


def human_tables(org: Path, genes: pd.DataFrame) -> dict[str, pd.DataFrame]:
    genes = genes[genes["gene_type"] != "biological-region"]
    ids = query(org, "select _id, ensembl_id from ensembl").merge(genes)
    # An id that NCBI gives to several genes goes to the one that Ensembl names, if that is a single one.
    by_ensembl = query(org, "select _id, ensembl_id from ensembl2ncbi").merge(genes)
    named = ids[~ids["symbol"].str.match(r"LOC\d+$")]
    ids = pd.concat([unambiguous(pairs, "ensembl_id") for pairs in (ids, named, by_ensembl)])
    ids = ids.drop_duplicates("ensembl_id").sort_values("ensembl_id")

    aliases = query(org, "select _id, upper(alias_symbol) as alias from alias").merge(genes)
    aliases = aliases[~aliases["alias"].isin(genes["symbol"].str.upper()) & aliases["alias"].str.match(r".*[A-Z]")]
    placeholder = genes["symbol"].str.match(r"LOC\d+$") & ~genes["symbol"].isin(ids["symbol"])
    symbols = genes.loc[~placeholder | (genes["gene_type"] == "protein-coding"), ["symbol"]]
    every_alias, aliases = aliases[["alias", "symbol"]].drop_duplicates(), unambiguous(aliases, "alias")
    shared = every_alias[~every_alias["alias"].isin(aliases["alias"]) & every_alias["symbol"].isin(symbols["symbol"])]
    factors = query(org, f"select _id from go_mf_all where go_id = '{TRANSCRIPTION_FACTOR}'").merge(genes)
    return {
        "human_factors": factors[["symbol"]].drop_duplicates().sort_values("symbol"),
        "human_symbols": symbols.drop_duplicates().sort_values("symbol"),
        "human_ids": ids,
        "human_aliases": aliases[aliases["symbol"].isin(symbols["symbol"])],
        "human_shared_aliases": shared.sort_values(["alias", "symbol"]),
    }


def mouse_tables(babelgene: Path, human: pd.DataFrame) -> dict[str, pd.DataFrame]:
    hcop = read_r_table(babelgene, "orthologs_df").query(f"taxon_id == {MOUSE_TAXON}").dropna(subset="symbol")
    mgi = read_r_table(babelgene, "mgi_orthologs_df").rename(columns={"mouse_symbol": "symbol"}).assign(in_mgi=True)
    pairs = hcop.merge(mgi, how="outer", on=["human_symbol", "symbol"]).fillna({"support_n": 0})
    symbols = pairs[["symbol"]].drop_duplicates().sort_values("symbol")

    pairs = pairs[pairs["in_mgi"].notna() | (pairs["support_n"] >= MIN_DATABASES)]
    renamed = human[human["symbol"] != human["ncbi_symbol"]].set_index("ncbi_symbol")["symbol"]
    pairs = pairs.replace({"human_symbol": renamed.to_dict()})
    pairs = pairs[pairs["human_symbol"].isin(human["symbol"])]
    pairs = pairs.assign(
        rank=pairs["support_n"] + 100 * (pairs["symbol"].str.upper() == pairs["human_symbol"].str.upper())
    )
    # Whole families are listed as each other's orthologs: keep the pairs that are the best for one of their two genes.
    kept = pd.Series(data=False, index=pairs.index)
    for side in ("symbol", "human_symbol"):
        best = pairs["rank"] == pairs.groupby(side)["rank"].transform("max")
        kept |= best & (best.groupby(pairs[side]).transform("sum") <= MAX_TIES)
    pairs = pairs[kept].sort_values(["rank", "symbol", "human_symbol"], ascending=[False, True, True])
    return {
        "mouse_symbols": symbols,
        "mouse_ids": unambiguous(hcop, "ensembl"),
        "orthologs": pairs[["symbol", "human_symbol"]].drop_duplicates(),
    }


def go_arrays(go: Path, org: Path, genes: pd.DataFrame) -> dict[str, np.ndarray]:
    def as_text(values: pd.Series) -> np.ndarray:
        return np.frombuffer("\n".join(values).encode(), dtype=np.uint8)

    names = query(go, "select go_id, term from go_term").set_index("go_id")["term"]
    annotated = genes.merge(query(org, "select distinct _id from go_all"))
    symbols = pd.Index(annotated["symbol"]).unique().sort_values()
    arrays = {"genes": as_text(symbols)}
    for aspect in ASPECTS:
        pairs = query(org, f"select distinct go_id, _id from {aspect}_all").merge(genes)
        pairs = pairs.drop_duplicates(["go_id", "symbol"])
        pairs = pairs[pairs.groupby("go_id")["symbol"].transform("size").between(MIN_GENES, MAX_GENES)]
        pairs = pairs.sort_values(["go_id", "symbol"])
        sizes = pairs.groupby("go_id").size()
        arrays |= {
            f"{aspect}_ids": as_text(sizes.index),
            f"{aspect}_names": as_text(names[sizes.index]),
            f"{aspect}_sizes": sizes.to_numpy(np.uint16),
            f"{aspect}_columns": symbols.get_indexer(pairs["symbol"]).astype(np.uint16),
        }
    return arrays


def write_npz(path: Path, arrays: dict[str, np.ndarray]) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            entry = zipfile.ZipInfo(f"{name}.npy")  # with a fixed date
            entry.compress_type = zipfile.ZIP_DEFLATED
            with archive.open(entry, "w") as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("go", type=Path, help="GO.sqlite, from Bioconductor's GO.db")
    parser.add_argument("org", type=Path, help="org.Hs.eg.sqlite, from Bioconductor's org.Hs.eg.db")
    parser.add_argument("babelgene", type=Path, help="the folder of the installed R package babelgene")
    parser.add_argument("-o", "--out", type=Path, default=Path(__file__).parents[1] / "src/scsteer/genesets/bundled")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    genes = human_genes(args.org)
    tables = human_tables(args.org, genes)
    tables |= mouse_tables(args.babelgene, genes[genes["symbol"].isin(tables["human_symbols"]["symbol"])])
    for name, table in tables.items():
        text = "\n".join("\t".join(row) for row in table.itertuples(index=False))
        (args.out / f"{name}.tsv.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
        print(f"{name}: {len(table):,} rows")
    write_npz(args.out / "go.npz", go_arrays(args.go, args.org, genes))


if __name__ == "__main__":
    main()
