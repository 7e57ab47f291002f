"""The one table of genes, and the one way to find a gene in it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from scsteer._messages import unknown
from scsteer.data.genes.spelling import dashed, split_id, without_prefix
from scsteer.genesets.names import CATALOGUES, HUMAN, MOUSE

_Key = Callable[[int], str | None]


@dataclass(frozen=True)
class GeneIndex:
    """A row for each gene: its names, and its places, each -1 where it has none."""

    symbols: np.ndarray
    """A unique name to show."""
    ids: np.ndarray
    """The unversioned Ensembl id where the data gives one, else empty."""
    var_names: np.ndarray
    given: np.ndarray
    """The symbol as the data spells it."""
    columns: np.ndarray
    """In the counts."""
    in_var: np.ndarray
    """In `adata.var`, which may have fewer genes than the counts in `.raw`."""
    positions: np.ndarray
    """In the model."""
    species: str | None
    """Human, mouse, or None for anything else."""

    def __len__(self) -> int:
        return len(self.symbols)

    def take(self, rows: np.ndarray) -> "GeneIndex":
        columns = {name: values[rows] for name, values in vars(self).items() if name != "species"}
        return GeneIndex(**columns, species=self.species)

    def to_uns(self) -> pd.DataFrame:
        """Without the places in the object, which change."""
        columns = {"gene_ids": self.ids, "var_name": self.var_names, "position": self.positions}
        return pd.DataFrame(columns, index=pd.Index(self.symbols, dtype=object))

    @classmethod
    def from_uns(cls, table: pd.DataFrame, species: str | None) -> Self:
        symbols, nowhere = table.index.to_numpy(object), np.full(len(table), -1)
        ids, var_names = table["gene_ids"].to_numpy(object), table["var_name"].to_numpy(object)
        return cls(symbols, ids, var_names, symbols, nowhere, nowhere, table["position"].to_numpy(np.int64), species)

    def rows_of(self, names: str | Sequence[str], among: str) -> np.ndarray:
        """The rows of genes that a user has named, each once. `among` describes this table in an error."""
        wanted = [names] if isinstance(names, str) else [str(name) for name in dict.fromkeys(names)]
        rows = self.find(wanted, each_alone=True)
        for entry in np.flatnonzero(rows < 0):
            raise unknown(f"gene ({among})", wanted[entry], self.symbols)
        return pd.unique(rows)

    def find(self, vocabulary: Sequence[str] | np.ndarray, *, each_alone: bool = False) -> np.ndarray:
        """For each entry the row that is that gene, or -1. No row is used twice, unless each is looked up alone.

        An exact name wins, then an Ensembl id, then another case or prefix, an unambiguous alias, and an ortholog.
        Among equals, the first entry gets the first row.
        """
        words = [str(word) for word in (vocabulary.tolist() if hasattr(vocabulary, "tolist") else vocabulary)]
        symbols = self.symbols.tolist()
        column_of = dict(zip(symbols, range(len(symbols)), strict=True))
        found = [(column_of.get if each_alone else column_of.pop)(word, -1) for word in words]
        entries = [entry for entry, column in enumerate(found) if column < 0]
        columns = list(column_of.values())
        if entries and columns:
            for entry_key, column_key in self._looser_keys(words, entries):
                entries, columns = _pair(entries, entry_key, columns, column_key, found, each_alone=each_alone)
        return np.array(found, dtype=np.int64)

    def _looser_keys(self, words: list[str], entries: list[int]) -> Iterator[tuple[_Key, _Key]]:
        """Ways to recognise a gene from an entry and from a column, the surest first."""
        symbols, ids = self.symbols.tolist(), self.ids.tolist()
        ids_given = any(ids)
        for spelling in (self.var_names.tolist(), self.given.tolist()):
            yield words.__getitem__, spelling.__getitem__
        parts = {entry: split_id(without_prefix(words[entry].strip())) for entry in entries}
        yield lambda entry: parts[entry][1], ids.__getitem__
        by_case = (lambda entry: dashed(parts[entry][0].upper()), lambda column: dashed(symbols[column].upper()))
        if self.species is None:
            yield by_case
            return

        ours = CATALOGUES[self.species]
        theirs = MOUSE if ours is HUMAN else HUMAN

        def of_entry(entry: int) -> str | None:
            symbol, gene_id = parts[entry]
            return (gene_id and ours.by_id.get(gene_id)) or ours.current(symbol)

        def of_column(column: int) -> str | None:
            return (ids[column] and ours.by_id.get(ids[column])) or ours.current(symbols[column])

        def foreign(entry: int) -> str | None:
            """The entry's gene in the other species, if it is spelt as that species spells it."""
            symbol, gene_id = parts[entry]
            if ours.by_symbol.get(symbol.upper()) == symbol:
                return None
            spelt_so = theirs.by_symbol.get(symbol.upper()) == symbol or symbol.isupper() == (theirs is HUMAN)
            return theirs.current(gene_id or symbol) if gene_id or spelt_so else None

        def by_id(column: int) -> str | None:
            return ids[column] and ours.by_id.get(ids[column])

        yield lambda entry: ours.by_id.get(parts[entry][1]) if parts[entry][1] else None, symbols.__getitem__
        yield lambda entry: ours.by_symbol.get(parts[entry][0].upper()) if ids_given else None, by_id
        yield by_case
        yield of_entry, symbols.__getitem__
        yield of_entry, of_column
        yield lambda entry: (gene := foreign(entry)) and ours.by_ortholog.get(gene), of_column
        yield foreign, lambda column: theirs.by_ortholog.get(of_column(column) or "")


def _pair(
    entries: list[int], entry_key: _Key, columns: list[int], column_key: _Key, found: list[int], *, each_alone: bool
) -> tuple[list[int], list[int]]:
    """Note in `found` the entries and columns that share a key, and return those that are left."""
    waiting: dict[str | None, list[int]] = {}
    for entry in reversed(entries if columns else []):
        if key := entry_key(entry):
            waiting.setdefault(key, []).append(entry)
    if not waiting:
        return entries, columns
    free = []
    for column, rivals in zip(columns, map(waiting.get, map(column_key, columns)), strict=True):
        if each_alone or not rivals:
            free.append(column)
        while rivals:
            found[rivals.pop()] = column
            if not each_alone:
                break
    return [entry for entry in entries if found[entry] < 0], free
