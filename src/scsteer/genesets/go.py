"""The bundled Gene Ontology."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import sparse

from scsteer.genesets.names import BUNDLED, CATALOGUES, orthologs
from scsteer.genesets.sets import GeneSets

ASPECTS = ("GO_BP", "GO_MF", "GO_CC")
MIN_GENES, MAX_GENES = 10, 500


@cache
def load_go(aspects: tuple[str, ...], species: str | None) -> GeneSets:
    """The terms of these aspects in one species' symbols, read-only; none for a species that is not bundled."""
    if species not in CATALOGUES:
        nothing = np.array([], dtype=object)
        return GeneSets(nothing, nothing, nothing, sparse.csr_array((0, 0), dtype=np.float32))
    sets = _read_human(aspects) if species == "human" else _for_mouse(load_go(aspects, "human"))
    sets.members.sum_duplicates()  # records that the matrix is canonical, so that scipy never tries to sort it
    for array in (sets.ids, sets.names, sets.genes, sets.members.data, sets.members.indices, sets.members.indptr):
        array.flags.writeable = False  # every caller shares them
    return sets


def _read_human(aspects: tuple[str, ...]) -> GeneSets:
    with (BUNDLED / "go.npz").open("rb") as file, np.load(file) as arrays:

        def text(key: str) -> np.ndarray:
            return np.array(arrays[key].tobytes().decode().split("\n"), dtype=object)

        ids, names = (np.concatenate([text(f"{aspect}_{field}") for aspect in aspects]) for field in ("ids", "names"))
        sizes = np.concatenate([arrays[f"{aspect}_sizes"] for aspect in aspects])
        columns = np.concatenate([arrays[f"{aspect}_columns"] for aspect in aspects]).astype(np.int32)
        genes = text("genes")
    used = np.bincount(columns, minlength=len(genes)) > 0
    columns = (np.cumsum(used, dtype=np.int32) - 1)[columns]
    starts = np.r_[0, np.cumsum(sizes, dtype=np.int64)].astype(np.int32)
    members = sparse.csr_array((np.ones(len(columns), np.float32), columns, starts), shape=(len(ids), used.sum()))
    return GeneSets(ids, names, genes[used], members)


def _for_mouse(human: GeneSets) -> GeneSets:
    """A mouse gene belongs to every term of its human orthologs."""
    mouse_symbols, human_symbols = (np.array(symbols, dtype=object) for symbols in orthologs())
    rows = pd.Index(human.genes).get_indexer(human_symbols)
    columns, genes = pd.factorize(mouse_symbols[rows >= 0], sort=True)
    links = (np.ones(len(columns), np.float32), (rows[rows >= 0], columns))
    members = human.members @ sparse.csr_array(links, shape=(len(human.genes), len(genes)))
    members.data[:] = 1
    sizes = np.diff(members.indptr)
    kept = np.flatnonzero((sizes >= MIN_GENES) & (sizes <= MAX_GENES))
    return GeneSets(human.ids[kept], human.names[kept], genes, members[kept])
