"""The verbs' arguments: their types, and checks that are made before any work."""

from collections.abc import Mapping, Sequence
from numbers import Real
from os import PathLike
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from scsteer._messages import unknown

Data = Any
"""An AnnData or a MuData. mudata is never imported: some of its releases fail to."""
Features = int | str | Sequence[int | str]
"""By number, label or term."""
Rng = int | np.random.Generator | None
Out = str | PathLike | None


class Compute(TypedDict, total=False):
    """What the caller says of the live model, and of where and how it runs."""

    model: object
    device: str | None
    batch_size: int | None
    client: Any


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def finite_number(name: str, value: Any, least: float = -1e6) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= 1e6:
        raise ValueError(f"{name} must be a finite number from {least:g} to 1e6, not {value!r}.")
    return float(value)


def one_of(name: str, value: Any, choices: tuple) -> Any:
    if not isinstance(value, str | None) or value not in choices:
        raise unknown(name, value, choices)
    return value


def seed_of(rng: Rng) -> int:
    """The number that is stored with a result and repeats it."""
    if isinstance(rng, np.random.Generator | None):
        return int(np.random.default_rng(rng).integers(2**31))
    return whole_number("rng", rng, least=0)


def as_list(value: Any) -> list:
    if isinstance(value, Mapping):
        raise TypeError(f"Pass one value or a list here, not the dict {value!r}.")
    if isinstance(value, np.ndarray):
        return np.atleast_1d(value).tolist()
    return list(value) if pd.api.types.is_list_like(value) else [value]


def features_and_alphas(feature: Any, alpha: Any) -> tuple[list, np.ndarray]:
    """Features with an alpha each, from one or a list of each, or from a dict of feature to alpha."""
    if isinstance(alpha, pd.Series):
        if not (missing := [each for each in as_list(feature) if each not in alpha.index]):
            alpha = alpha.loc[as_list(feature)]
        elif not alpha.index.equals(pd.RangeIndex(len(alpha))):
            raise ValueError(f"The index of alpha lacks the features {missing}. Pass a list to go by position.")
    if isinstance(feature, Mapping):
        if alpha is not None:
            raise ValueError("With a dict of feature to alpha, leave alpha out.")
        feature, alpha = list(feature), list(feature.values())
    if alpha is None:
        raise ValueError("Give alpha: with the default mode, 2 doubles a feature, 0 removes it and -2 inverts it.")
    features, alphas = as_list(feature), [finite_number("alpha", value) for value in as_list(alpha)]
    if len(alphas) not in (1, len(features)):
        raise ValueError(
            f"There are {len(features)} features and {len(alphas)} alphas: give one alpha, or one for each feature. "
            "To try several alphas, use ss.tl.sweep."
        )
    return features, np.array(alphas * len(features) if len(alphas) == 1 else alphas)
