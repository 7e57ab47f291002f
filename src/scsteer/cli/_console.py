"""What the command says on stderr: the log, warnings and errors, a line each and in the command's own terms."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from scsteer._messages import logger
from scsteer.cli._options import OPTIONS

_EXPECTED = (ValueError, OSError, ImportError, MemoryError)
# A parameter has the option of its own name, but for these.
_RENAMED = {"n_controls": "controls", "out": "layers", "key_added": "key", "rng": "seed", "client": "scheduler"}
_RENAMED |= {"mask": "cells", "alphas": "alpha"}
_OWN_OPTIONS = (
    "term",
    "gene",
    "feature",
    "alpha",
    "max_features",
    "objective",
    "condition_key",
    "reference",
    "explain",
)
_FLAGS = {name: "--" + name.replace("_", "-") for name in (*OPTIONS, *_OWN_OPTIONS)}
_FLAGS |= {parameter: _FLAGS[option] for parameter, option in _RENAMED.items()}
_COMMANDS = {
    "tl.learn_features": "`scsteer learn`",
    "tl.load_features": "`scsteer learn --load-features`",
    "tl.annotate_features": "--gene-sets",
    "tl.rank_features": "`scsteer rank`",
    "tl.steer_feature": "`scsteer steer`",
    "tl.sweep": "`scsteer sweep`",
    "tl.steer_towards": "`scsteer towards`",
    "get.features": "`scsteer features`",
}
_NAMES = re.compile(
    r"""(?P<quoted>(?<!\w)'[^']*'|\S*[/\\]\S*)"""
    r"""|ss\.(?P<verb>\w+\.\w+)(?:\([^)]*\))?"""
    r"""|(?<![\w.-])(?<!\w\()(?P<name>\w+(?==)|[a-z]+(?:_[a-z]+)+\b(?!\.\w))(?:=(?:"(?P<text>[^"]*)"|(?P<value>\w+|'[^']*'))?)?"""
)


def describe(problem: BaseException | str) -> str:
    """An error or a warning on one line, with the parameters and verbs that it names spelt as the command has them."""
    text = " ".join(str(problem).split())
    if not isinstance(problem, (*_EXPECTED, Warning, str)):
        return f"{type(problem).__name__}: {text} (--debug shows where)"
    return _NAMES.sub(_for_the_shell, text)


def _for_the_shell(found: re.Match) -> str:
    """It goes by names alone, whatever the sentence. Quoted text and paths are the user's, and stay."""
    if found["verb"] is not None:
        return _COMMANDS.get(found["verb"], f"{found[0]} in Python")
    if found["name"] not in _FLAGS:
        return found[0]
    flag, value = _FLAGS[found["name"]], found["text"] or found["value"]
    return flag if value is None else f"{flag} {'none' if value == 'None' else value}"


@contextmanager
def logging_to_stderr(*, quiet: bool) -> Iterator[None]:
    handler, level, said = logging.StreamHandler(sys.stderr), logger.level, set()

    def is_new(record: logging.LogRecord) -> bool:
        # Each verb of a run would say again where the counts are.
        seen = record.getMessage() in said
        said.add(record.getMessage())
        return not seen

    handler.addFilter(is_new)
    handler.setFormatter(logging.Formatter("scsteer: %(message)s"))
    # On the root, where it also keeps a library's call of basicConfig from adding a second.
    logging.root.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("default", category=UserWarning, module="scsteer")
            warnings.showwarning = _show_warning
            yield
    finally:
        logging.root.removeHandler(handler)
        logger.setLevel(level)


def _show_warning(message: Warning | str, category: type[Warning], *_: object, **__: object) -> None:
    # Someone at a shell can do nothing about notes to programmers. A filter would not hold: libraries add their own.
    if not issubclass(category, DeprecationWarning | PendingDeprecationWarning | FutureWarning):
        logger.warning("warning: %s", describe(message))
