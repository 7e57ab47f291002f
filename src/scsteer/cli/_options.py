"""The options that several subcommands share, and the types of their values."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from pathlib import Path
from typing import Any

_COMPRESSIONS = (".gz", ".bz2", ".xz", ".zip")


def whole(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
        return int(text)

    return whole_number


def feature(text: str) -> int | str:
    """A number, or else a label."""
    return whole(0)(text) if text.lstrip("-").replace(".", "").isdecimal() or not text else text


def number(text: str) -> float:
    if not math.isfinite(value := float(text)) or abs(value) > 1e6:
        raise ArgumentTypeError(f"{text!r} is not a number from -1e6 to 1e6")
    return value


def path(text: str) -> Path:
    if not text:
        raise ArgumentTypeError("the path is empty")
    return Path(text).expanduser()


def table_path(text: str) -> Path:
    """A name that promises another format would get a file that its program cannot open."""
    suffixes = [suffix.lower() for suffix in path(text).suffixes]
    formats = suffixes[:-1] if suffixes and suffixes[-1] in _COMPRESSIONS else suffixes
    if formats and formats[-1] not in (".csv", ".tsv", ".tab", ".txt"):
        raise ArgumentTypeError(f"tables are written as text, so {text!r} has to end in .csv or .tsv")
    return path(text)


def _layers(text: str) -> str | Path:
    if text not in ("memory", "none") and path(text).suffix != ".zarr":
        raise ArgumentTypeError(f"{text!r} is not memory, none, or a path that ends in .zarr")
    return text if text in ("memory", "none") else path(text)


def _option(*flags: str, **settings: Any) -> tuple[str, tuple[tuple[str, ...], dict[str, Any]]]:
    return flags[-1].lstrip("-").replace("-", "_"), (flags, settings)


COUNT: dict[str, Any] = {"type": whole(1), "metavar": "N"}
_SWITCH = {"action": "store_true"}
_FILE = {"type": path, "metavar": "FILE"}
_TABLE = {"type": table_path, "metavar": "FILE"}
OPTIONS = dict(
    [
        _option(
            "--layer", metavar="NAME", help="the layer that has the counts, or X or raw (default: they are looked for)"
        ),
        _option("--gene-symbols", metavar="COLUMN", help="the var column of gene symbols (default: it is looked for)"),
        _option("--mod", metavar="NAME", default="rna", help="the RNA modality of a MuData (default: rna)"),
        _option(
            "--backed", **_SWITCH, help="leave the matrices of an .h5ad or .zarr on disk, for files larger than memory"
        ),
        _option(
            "--model",
            metavar="MODEL",
            help="local (a small network fitted to these cells), a pretrained model such as "
            "aido-cell-100m, or a checkpoint's folder (default: the one that the features belong to, else local)",
        ),
        _option("--genes", **_FILE, help="the gene list that an AIDO.Cell checkpoint was trained on"),
        _option("--block", type=whole(0), metavar="N", help="the block, from 0, whose output is split into features"),
        _option("--n-features", **COUNT, help="the number of features (default: it follows the model and the cells)"),
        _option("--k", **COUNT, help="how many features may be active at once"),
        _option(
            "--batch-key", metavar="COLUMN", help="the obs column of technical batches, which the local model is given"
        ),
        _option(
            "--load-features",
            type=path,
            metavar="SOURCE",
            help="learn none, but use those of another .h5ad, of a folder "
            "from --save-features, or of another project's autoencoder (which needs --model and --block)",
        ),
        _option(
            "--save-features", type=path, metavar="DIR", help="also save the model and features alone, without cells"
        ),
        _option("--relearn", **_SWITCH, help="learn features although the input has some"),
        _option(
            "--gene-sets",
            metavar="SETS",
            help="GO_BP, GO_MF, GO_CC, GO, a GMT, CSV or TSV file, or none (default: those "
            "that annotated the features, else GO_BP)",
        ),
        _option(
            "--mode",
            choices=("scale", "add", "set"),
            default="scale",
            help="scale multiplies the feature by alpha; add "
            "adds alpha typical activations, also where it is silent; set makes it that many (default: scale)",
        ),
        _option(
            "--cells",
            nargs="+",
            action="append",
            metavar=("COLUMN", "VALUE"),
            help="take only the cells with one of these "
            "values in an obs column, or, with no value, where it is true; repeat it to require several",
        ),
        _option("--max-cells", **COUNT, help="edit a random sample of at most this many cells"),
        _option("--at-genes", nargs="+", metavar="GENE", help="edit only these genes' tokens, in a gene-token model"),
        _option(
            "--groupby",
            metavar="COLUMN",
            help="an obs column, such as the cell type, whose groups each get their tables",
        ),
        _option(
            "--sample-key", metavar="COLUMN", help="the obs column of donors or animals, to test samples and not cells"
        ),
        _option(
            "--de",
            choices=("paired", "wilcoxon", "t-test", "deseq2"),
            default="paired",
            help="the test of steered against unsteered; deseq2 needs --sample-key (default: paired)",
        ),
        _option(
            "--controls",
            type=whole(0),
            metavar="N",
            help="how many random directions to compare with (default: 99, or none for a gene-token model)",
        ),
        _option(
            "--layers",
            type=_layers,
            metavar="WHERE",
            help="where the steered expression goes: memory (into the output "
            "file), none, or PATH.zarr, which a killed run resumes (default: memory, or none with --backed)",
        ),
        _option("--key", metavar="NAME", help="the name to store the result under (default: %(default)s)"),
        _option("--gene-table", **_TABLE, help="write every gene's effect, as CSV or .tsv"),
        _option("--term-table", **_TABLE, help="write every term's enrichment, as CSV or .tsv"),
        _option("--summary", **_FILE, help="write the headline facts, as JSON"),
        _option("--title", metavar="TEXT", help="the report's title"),
        _option("--device", help="such as cpu or cuda:1 (default: the best that there is)"),
        _option("--batch-size", **COUNT, help="cells to run together (default: as many as fit)"),
        _option(
            "--scheduler", metavar="ADDRESS", help="a Dask scheduler, such as tcp://127.0.0.1:8786, to share the cells"
        ),
        _option("--seed", type=whole(0), metavar="N", default=0, help="the seed of all that is random (default: 0)"),
        _option("--threads", **COUNT, help="CPU threads (default: all cores)"),
        _option("-q", "--quiet", **_SWITCH, help="log only warnings"),
        _option("--debug", **_SWITCH, help="show an error's traceback"),
    ]
)
