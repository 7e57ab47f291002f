"""What the benchmarks share."""

import time
from pathlib import Path

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
B_CELL_TERMS = ["B cell receptor signaling pathway", "B cell activation", "regulation of B cell proliferation"]
VIRAL_TERM = "defense response to virus"
CD4 = ["Naive CD4 T", "Memory CD4 T"]


def add_pbmc3k(parser):
    parser.add_argument(
        "--pbmc3k", type=Path, default=SHARED_DATA / "pbmc3k.h5ad", help="raw counts, with Seurat's labels as cell_type"
    )


def seconds(function, *arguments, **options):
    start = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start
