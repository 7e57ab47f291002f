"""What a gene's name can be wrapped in, and which species a list of names is from."""

import re
from collections import Counter

from scsteer.genesets.names import HUMAN, MOUSE

_GENOME = r"(?:hg(?:19|38)|mm(?:9|10|39)|GRC[a-z]\d\d)"
GENOME_PREFIX = re.compile(rf"{_GENOME}(?:[\w.-]*?_+|-+)(?=[^_-])", re.IGNORECASE)
_ENSEMBL = r"(ENS[A-Z]{0,4}G\d{11})(?:\.\d+)?(?:_PAR_Y|-\d+)?"
# scater and CELLxGENE tell repeated symbols apart as SYMBOL_ID.
_WITH_ID = re.compile(rf"(?:(.+?)[_|:-])??{_ENSEMBL}", re.IGNORECASE)
_SPECIES_OF_ID = {"ENSG": "human", "ENSMUSG": "mouse"}
_OTHER_ID = re.compile(r"FBgn\d{7}|WBGene\d{8}|AT[1-5CM]G\d{5}")
_CLONE = re.compile(r"[A-Z]{1,2}\d{5,6}\.\d+|(?:RP\d+|CT[A-D]|XX[A-Z]+|LL\w+)-\w+\.\d+|LOC\d+")
_MOUSE_ONLY = re.compile(r"\w+RIK\d?|GM\d{3,}")
_MAX_NAMES = 2000


def split_id(name: str) -> tuple[str, str]:
    """The symbol and the unversioned Ensembl id in a name; either may be empty."""
    if len(name) == 15 and name.startswith("ENSG") and name[4:].isdigit():
        return "", name
    found = _WITH_ID.fullmatch(name) if len(name) >= 15 else None
    if not found:
        return name, ""
    symbol = found[1] or ""
    return symbol, found[2].upper()


def without_prefix(name: str) -> str:
    found = GENOME_PREFIX.match(name)
    return name[found.end() :] if found else name


def dashed(name: str) -> str:
    return name.replace(".", "-").replace("_", "-")


def looks_like_genes(names: list) -> bool:
    """Whether many are known symbols or ids."""
    known = (
        name.upper() in HUMAN.by_symbol or split_id(name)[1] or _OTHER_ID.fullmatch(name) for name in map(str, names)
    )
    return sum(map(bool, known)) > 0.4 * len(names)


def is_placeholder(name: str) -> bool:
    """Whether a name is a number or a database's id, and so no symbol."""
    return name.isdigit() or not split_id(without_prefix(name))[0] or bool(_OTHER_ID.fullmatch(name))


def spread(names: list[str]) -> list[str]:
    """Enough of the names to judge them all by."""
    return names[:: len(names) // _MAX_NAMES + 1]


def find_species(symbols: list[str], ids: list[str]) -> str | None:
    """Human, mouse or neither: by the Ensembl ids if most genes have one, otherwise by the symbols."""
    ids = spread(ids)
    by_prefix = Counter(gene_id[:-11] for gene_id in ids if gene_id)
    names = _telling_names(spread(symbols))
    if by_prefix and by_prefix.total() >= len(names) / 2:
        return _SPECIES_OF_ID.get(by_prefix.most_common(1)[0][0])

    upper = [name.upper() for name in names]
    human = {name for name in upper if name in HUMAN.by_symbol}
    mouse = {name for name in upper if name in MOUSE.by_symbol or _MOUSE_ONLY.fullmatch(name)}
    strangers = [name for name in upper if name not in human and name not in mouse and name not in HUMAN.by_alias]
    if len(strangers) * 2 >= len(names) + 1 or not names or _is_zebrafish(names, strangers):
        return None
    # Many symbols that only one species has outweigh the case, which users change. A few only break a tie.
    lean = sum(name not in HUMAN.by_alias for name in mouse - human) - len(human - mouse)
    if abs(lean) < max(10, 0.02 * len(names)):
        as_mouse = sum(name[0].isupper() and name[1:].islower() for name in names)
        lean = as_mouse - sum(name.isupper() for name in names) or len(mouse) - len(human)
    return "mouse" if lean > 0 else "human"


def _telling_names(symbols: list[str]) -> list[str]:
    """The names without those that say nothing of the species: clones, numbers and a series such as gene0, gene1, …."""
    names = [name for name in symbols if name and not name.isdigit() and not _CLONE.fullmatch(name.upper())]
    stems = Counter(name.rstrip("0123456789") for name in names if name.upper() not in HUMAN.by_symbol)
    series = {stem for stem, n in stems.items() if n > max(1, len(names) / 2)}
    return [name for name in names if name.rstrip("0123456789") not in series]


def _is_zebrafish(names: list[str], strangers: list[str]) -> bool:
    """Zebrafish symbols are human ones in lower case, but for clones (si:, zgc:) and gene pairs (pax6a, pax6b)."""
    signs = sum(":" in name or (name[-1] in "AB" and name[:-1] in HUMAN.by_symbol) for name in strangers)
    return signs > 0.03 * len(names) and sum(name.islower() for name in names) > len(names) / 2
