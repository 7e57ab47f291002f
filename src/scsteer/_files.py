"""Writing a file so that it is either whole or not there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write to, which takes the place of `path` only if all goes well."""
    with TemporaryDirectory(dir=path.parent, prefix=".scsteer-") as folder:
        draft = Path(folder) / path.name
        yield draft
        draft.replace(path)
