"""How scsteer speaks to its user: the log, warnings, and the wording that errors share."""

import inspect
import logging
import sys
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TypeVar

T = TypeVar("T")
logger = logging.getLogger("scsteer")
_PACKAGE = str(Path(__file__).parent)


def warn(message: str) -> None:
    """Warn about something that the caller should change, pointing at the caller's own line."""
    frame, level, outermost = inspect.currentframe(), 1, 1
    while frame is not None:
        if frame.f_code.co_filename.startswith(_PACKAGE):
            outermost = level
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=outermost + 1)


def hint(message: str, *values: object, verbosity: int = 1) -> None:
    """Say what was decided for the user: at INFO in a log that they have set up, else by scanpy's `verbosity`."""
    theirs = getattr(getattr(sys.modules.get("scanpy"), "settings", None), "verbosity", 1)
    is_set_up = logger.level != logging.NOTSET or logger.isEnabledFor(logging.INFO)
    logger.log(logging.WARNING if theirs >= verbosity and not is_set_up else logging.INFO, message, *values)


def unknown(kind: str, value: object, valid: Iterable[object]) -> ValueError:
    """An error that names a bad value and the nearest valid ones."""
    names = [str(name) for name in valid if name is not None]
    if not names:
        return ValueError(f"Unknown {kind} {value!r}: there is none to choose from.")
    if len(names) <= 10:
        return ValueError(f"Unknown {kind} {value!r}. Choose from {', '.join(map(repr, names))}.")
    by_folded = {name.casefold(): name for name in names}
    nearest = [by_folded[name] for name in get_close_matches(str(value).casefold(), by_folded, n=5, cutoff=0.5)]
    lead = "The nearest are" if nearest else "Valid ones include"
    return ValueError(f"Unknown {kind} {value!r}. {lead} {', '.join(map(repr, nearest or names[:5]))}.")


def require(module: str, purpose: str, install: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {module}: pip install '{install}'") from error
    except TypeError as error:  # as mudata 0.4.1 raises beside anndata 0.14
        raise ImportError(
            f"{purpose} needs {module}, which fails to import beside the libraries installed here ({error}). "
            f"Upgrade {module}, or install an older anndata."
        ) from error


def progress(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """The same items, with a progress bar if they take more than a few seconds."""
    from tqdm import tqdm

    return tqdm(items, desc=description, total=total, delay=3, mininterval=1, leave=False)
