"""Tables in the form that the page reads."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def numbers(values: Iterable[float]) -> list[float | None]:
    """To four digits, which is more than the page shows, and with None where JSON has no number."""
    return [float(f"{value:.4g}") if abs(value) < np.inf else None for value in values]


def columns(table: pd.DataFrame, *names: str) -> dict[str, list]:
    """Those of the named columns that the table has, as lists."""
    present = ((name, table[name]) for name in names if name in table)
    return {name: _listed(column) for name, column in present}


def _listed(column: pd.Series) -> list:
    return numbers(column.tolist()) if column.dtype.kind == "f" else column.to_numpy(object, na_value=None).tolist()
