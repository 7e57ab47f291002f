"""The bundled names of human and mouse genes, and the orthologs between them."""

import gzip
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

BUNDLED = files("scsteer.genesets") / "bundled"


def _fields(table: str) -> list[str]:
    """Every field of a bundled table, row by row."""
    return gzip.decompress((BUNDLED / f"{table}.tsv.gz").read_bytes()).decode().replace("\n", "\t").split("\t")


def _mapping(table: str) -> dict[str, str]:
    fields = iter(_fields(table))
    return dict(zip(fields, fields, strict=True))


@cache
def orthologs() -> tuple[list[str], list[str]]:
    """The mouse and the human symbol of each pair of orthologs, the best supported pairs first."""
    fields = _fields("orthologs")
    return fields[0::2], fields[1::2]


@dataclass(frozen=True)
class Catalogue:
    """One species' gene names. Each table loads on first use and leads to the current symbol."""

    species: str

    @cached_property
    def by_symbol(self) -> dict[str, str]:
        """Keyed by the current symbol in upper case."""
        return {symbol.upper(): symbol for symbol in _fields(f"{self.species}_symbols")}

    @cached_property
    def by_id(self) -> dict[str, str]:
        """Keyed by unversioned Ensembl id."""
        return _mapping(f"{self.species}_ids")

    @cached_property
    def by_alias(self) -> dict[str, str]:
        """Keyed by upper-case names that one gene alone has had, and that are no gene's current symbol."""
        if self.species == "human":
            return _mapping("human_aliases")
        # Orthologs that share a symbol are renamed together (SEPT1 and Sept1), so the human aliases serve.
        current = self.by_symbol
        aliases = HUMAN.by_alias.items()
        return {alias: current[symbol] for alias, symbol in aliases if symbol in current and alias not in current}

    @cached_property
    def by_ortholog(self) -> dict[str, str]:
        """Keyed by the other species' symbol; the best supported ortholog where there are several."""
        mouse, human = orthologs()
        theirs, ours = (mouse, human) if self.species == "human" else (human, mouse)
        return dict(zip(reversed(theirs), reversed(ours), strict=True))

    @cached_property
    def _aliases(self) -> dict[str, list[str]]:
        """Keyed by the current symbol in upper case, with the aliases that several genes have had."""
        found: dict[str, list[str]] = {}
        shared = _fields("human_shared_aliases")
        for alias, symbol in [*HUMAN.by_alias.items(), *zip(shared[0::2], shared[1::2], strict=True)]:
            found.setdefault(symbol.upper(), []).append(alias)
        return found

    def other_names(self, name: str) -> list[str]:
        """A gene's current symbol and all its aliases, but for `name` itself."""
        current = self.current(name)
        names = [] if current is None else [current, *self._aliases.get(current.upper(), [])]
        return [other for other in names if other.upper() != name.upper()]

    def current(self, name: str) -> str | None:
        """The current symbol for a symbol or alias in any case, or for an unversioned Ensembl id."""
        name = name.upper()
        if name.startswith("ENS") and name[-11:].isdigit():
            return self.by_id.get(name)
        return self.by_symbol.get(name) or self.by_alias.get(name)


HUMAN, MOUSE = Catalogue("human"), Catalogue("mouse")
CATALOGUES = {"human": HUMAN, "mouse": MOUSE}


def transcription_factors(species: str) -> list[str]:
    """The genes of GO's "DNA-binding transcription factor activity"; for mouse, their orthologs."""
    human = _fields("human_factors")
    if species == "human":
        return human
    factors = set(human)
    return sorted({mouse for mouse, ortholog in zip(*orthologs(), strict=True) if ortholog in factors})
