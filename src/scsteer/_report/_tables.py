"""Tables in the form that the page reads: by column, with numbers as bytes, so that only the page rounds them."""

from base64 import b64encode
from typing import Any

import numpy as np
import pandas as pd

_LONG = 2**16


def columns(table: pd.DataFrame, *names: str) -> dict[str, Any]:
    """Those of the named columns that the table has."""
    return {name: packed(table[name], is_pval=name in ("pval", "pval_adj")) for name in names if name in table}


def packed(values: Any, *, is_pval: bool = False) -> Any:
    """P-values go as logarithms, since many are below what float32 holds."""
    if not isinstance(values.dtype, np.dtype) or values.dtype.kind not in "biuf":
        return pd.Series(values).to_numpy(object, na_value=None).tolist()
    if len(values) > _LONG and values.dtype.kind == "f":
        codes, levels = pd.factorize(np.asarray(values), use_na_sentinel=False)
        if len(levels) < 2**16:
            return {"levels": packed(levels, is_pval=is_pval), "codes": _text(codes, "<u2")}
    if is_pval:
        return {"log10": _text(np.log10(np.maximum(values, 1e-320)), "<f4")}
    kind, dtype = {"f": ("float32", "<f4"), "b": ("bool", "u1")}.get(values.dtype.kind, ("int32", "<i4"))
    return {kind: _text(values, dtype)}


def rounded(values: np.ndarray, digits: int) -> np.ndarray:
    """To significant digits, which packs far smaller."""
    values = values.astype(np.float64)
    scale = 10.0 ** (digits - 1 - np.floor(np.log10(np.maximum(np.abs(values), 1e-300))))
    return np.rint(values * scale) / scale


def plain(value: Any) -> Any:
    """As JSON has it, with None where it has no number."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {name: plain(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return None if isinstance(value, float) and not np.isfinite(value) else value


def _text(values: Any, dtype: str) -> str:
    return b64encode(np.asarray(values).astype(dtype).tobytes()).decode()
