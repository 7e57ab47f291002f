"""The one rule by which typed text finds a term."""

import re
from functools import lru_cache

import numpy as np

# GO is spelt as in America. These endings are made alike on both sides, so a user's own sets may be spelt either way.
_SPELLINGS = [
    (re.compile(pattern), american)
    for pattern, american in (
        (r"ll(ing|ed)\b", r"l\1"),
        (r"ence(s?)\b", r"ense\1"),
        (r"is(ation|ations|ed|ing|er)\b", r"iz\1"),
        (r"(?<=\w\w)our(?=s?\b|al\b)", "or"),
        (r"(?<=[bt])re(s?)\b", r"er\1"),
        (r"[ao]e(?=\w\w)", "e"),
        (r"sulph", "sulf"),
        (r"leuc(?=o)", "leuk"),
        (r"mme(s?)\b", r"m\1"),
        (r"ageing", "aging"),
    )
]


def plain_words(text: str) -> str:
    """Text as its words between spaces, whatever their case, spelling and punctuation. `GO_1` is `GO:1`."""
    # A sign that ends a word tells CD4+ from CD4-.
    text = re.sub(r"(?<=\w)-(?=[ _]|$)", " minus", text.casefold().replace("+", " plus "), flags=re.MULTILINE)
    text = re.sub(r"(?:[^\w\n]|_)+", " ", text)
    for british, american in _SPELLINGS:
        text = british.sub(american, text)
    return text


@lru_cache(maxsize=4)
def _index(names: tuple[str, ...]) -> list[str]:
    joined = plain_words("\n".join(name.replace("\n", " ") for name in names))
    return [f" {name.strip()} " for name in joined.split("\n")]


def named(text: str, names: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """The terms that have this name or id: as typed, or else as plain words."""
    exact = np.flatnonzero((names == text) | (ids == text))
    if len(exact) or not (wanted := plain_words(" ".join(text.split())).strip()):
        return exact
    spellings = zip(_index(tuple(names)), _index(tuple(ids)), strict=True)
    return np.flatnonzero([f" {wanted} " in pair for pair in spellings])


def containing(text: str, names: np.ndarray) -> np.ndarray:
    """The terms whose names hold these whole words, in this order."""
    wanted = plain_words(" ".join(text.split())).strip()
    return np.flatnonzero([bool(wanted) and f" {wanted} " in name for name in _index(tuple(names))])
