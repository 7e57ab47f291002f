"""Writing a file so that it is either whole or not there."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write to, which takes the place of `path` only if all goes well."""
    # Not tempfile's folder: it is for its owner alone, and on Windows a file keeps the rights of where it was made.
    folder = path.parent / f".scsteer-{uuid4().hex[:12]}"
    folder.mkdir()
    try:
        yield folder / path.name
        (folder / path.name).replace(path)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
