"""The genes that an AIDO.Cell checkpoint was trained on. A token's position is its gene, so no line may slip."""

import re
from collections import Counter
from pathlib import Path

from scsteer._messages import logger
from scsteer.models.aido_network import Config
from scsteer.models.checkpoints import OFFLINE_ADVICE, check_cache

_GENES_URL = (
    "https://raw.githubusercontent.com/genbio-ai/ModelGenerator/db975703fdd755a0d6ab8a770a25001c381f4b02"
    "/modelgenerator/cell/gene_lists/OS_scRNA_gene_index.19264.tsv"
)
_GENES_HASH = "sha256:bb337ea195d94e7b033543abc02a42e7060d6562eba97deb077f7dcecec62661"
N_GENES = 19_264
_HEADER = re.compile(r"\D*(gene|symbol|name|feature|ensembl)\D*|id|x|v1|0", re.IGNORECASE)
_ADVICE = "genes= must be the list that the checkpoint was trained on, in its order."


def default_genes(folder: Path, config: Config) -> Path:
    if (beside := folder / "genes.tsv").is_file():
        return beside
    if config.max_position_embeddings < N_GENES:
        raise ValueError(
            f"This checkpoint has positions for {config.max_position_embeddings:,} genes, too few for the published "
            f"list of {N_GENES:,}. Pass the list that it was trained on as genes=."
        )
    import pooch

    try:
        downloader = pooch.HTTPDownloader(timeout=10)
        return Path(pooch.retrieve(_GENES_URL, _GENES_HASH, path=pooch.os_cache("scsteer"), downloader=downloader))
    except (OSError, ValueError) as error:
        check_cache(error, "XDG_CACHE_HOME")
        fault = "arrived with the wrong hash" if "hash" in str(error) else "could not be downloaded"
        raise ConnectionError(
            f"AIDO.Cell's gene list {fault}. {OFFLINE_ADVICE}, or save {_GENES_URL} and pass it as genes=."
        ) from error


def read_genes(path: Path) -> list[str]:
    """A name on each line, perhaps under a header and beside other columns, such as its number."""
    if not path.is_file():
        raise FileNotFoundError(f"There is no gene list {path}. Pass genes= a file with one gene on each line.")
    lines = path.read_text(encoding="utf-8-sig").strip("\n").rstrip().splitlines()
    rows = [[field.strip().strip('"') for field in re.split("[\t,;]", line)] for line in lines if line[:1] != "#"]
    if len(rows) == 1 and len(rows[0]) > 2:
        raise ValueError(f"The gene list {path} has all its genes on one line. Put each on a line of its own.")
    # Row numbers may come first, with no header of their own.
    last = rows[-1] if rows else [""]
    column = next((place for place, field in enumerate(last) if not field.isdecimal()), 0)
    if rows and (len(rows[0]) <= column or _HEADER.fullmatch(rows[0][column] or "x")):
        rows = rows[1:]
    for place in (place for place, field in enumerate(last) if field.isdecimal() and place != column):
        numbers = [int(row[place]) for row in rows if row[place:] and row[place].isdecimal()]
        if numbers != sorted(numbers) and max(numbers) <= len(rows) == len(set(numbers)):
            raise ValueError(f"The gene list {path} has been sorted out of the order of its own numbers: {_ADVICE}")
    names = [row[column] if row[column:] else "" for row in rows]
    if odd := next((name for name in names if re.search(r"[\s`*<]", name) or _HEADER.fullmatch(name)), None):
        raise ValueError(f"{odd!r} in the gene list {path} is no gene. Keep one header at most, and one gene a line.")
    return names


def check_genes(names: list[str], config: Config) -> None:
    positions = config.max_position_embeddings
    if not 0 < len(names) <= positions:
        raise ValueError(
            f"The gene list has {len(names):,} genes, and the checkpoint takes 1 to {positions:,}: {_ADVICE}"
        )
    if "" in names:
        raise ValueError(f"Gene {names.index('') + 1} of the gene list has no name: {_ADVICE}")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"The gene list repeats {repeated[0]!r}: {_ADVICE}")
    if len(names) < positions:
        logger.warning(f"The gene list fills {len(names):,} of {positions:,} positions. It selects nothing: {_ADVICE}")
