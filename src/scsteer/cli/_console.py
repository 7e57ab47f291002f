"""What the command says on stderr: the log, warnings and errors, a line each and in the command's own terms."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from scsteer._messages import logger

_EXPECTED = (ValueError, OSError, ImportError, MemoryError)
_FLAGS = "at_genes|batch_key|block|device|gene_sets|gene_symbols|genes|layer|max_cells|mod|mode|model|sample_key|term"
_PHRASES = {
    r"ss\.tl\.learn_features(\(adata\))?": "`scsteer learn`",
    r"ss\.tl\.steer_feature": "`scsteer steer`",
    r"ss\.tl\.sweep": "`scsteer sweep`",
    r"ss\.tl\.annotate_features\(adata, gene_sets=\.\.\.\)": "--gene-sets",
    r" (If it had some before anndata\.concat|ss\.tl\.screen_features).*": "",
    r" to scsteer\.models\.AidoCell\.from_pretrained": "",
    r" Pass device=None for": " Leave --device out for",
    r"\bout=": "layers=",
    r"\bkey_added=": "key=",
}
_ARGUMENT = re.compile(rf"""\b({_FLAGS}|layers|key)=(?:"([^"]*)"|(\w+|'[^']*'))?""")


def describe(problem: BaseException | str) -> str:
    """An error or a warning on one line, with the Python arguments that it names spelled as options."""
    text = " ".join(str(problem).split())
    if not isinstance(problem, (*_EXPECTED, Warning, str)):
        return f"{type(problem).__name__}: {text} (--debug shows where)"
    for pattern, replacement in _PHRASES.items():
        text = re.sub(pattern, replacement, text)
    return _ARGUMENT.sub(_as_option, text)


def _as_option(argument: re.Match) -> str:
    flag, value = "--" + argument[1].replace("_", "-"), argument[2] or argument[3]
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
            # These are the libraries' notes to programmers, which someone at a shell can do nothing about.
            for category in (DeprecationWarning, FutureWarning):
                warnings.simplefilter("ignore", category)
            warnings.filterwarnings("default", category=UserWarning, module="scsteer")
            warnings.showwarning = lambda message, *_, **__: logger.warning("warning: %s", describe(message))
            yield
    finally:
        logging.root.removeHandler(handler)
        logger.setLevel(level)
