"""Writing back what other programs wrote: anndata reads some tables that it then refuses to write."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO

import anndata as ad
import h5py
import pandas as pd

from scsteer._arguments import Data

_RESERVED = "_index"


@contextmanager
def writing() -> Iterator[None]:
    """Text as pandas 3 stores it is written as it was read."""
    with ad.settings.override(allow_write_nullable_strings=True):
        yield


def writable(table: pd.DataFrame) -> pd.DataFrame:
    """SeuratDisk leaves the names in a column that anndata reserves."""
    if _RESERVED not in table.columns:
        return table
    names = pd.Index(table[_RESERVED].to_numpy(object), dtype=object)
    if names.equals(table.index) or table.index.astype(str).str.isdecimal().all():
        return table.drop(columns=_RESERVED).set_axis(names.astype(str))
    return table.rename(columns={_RESERVED: "original_index"})


def make_writable(data: Data) -> None:
    """Mend the tables of an object that the command has read, and refuse it if it could still not be saved."""
    for part in [data, *getattr(data, "mod", {}).values()]:
        elements = {}
        for name in ("obs", "var"):
            if _RESERVED in getattr(part, name).columns:
                setattr(part, name, writable(getattr(part, name)))
            elements[name] = getattr(part, name)
        if (raw := getattr(part, "raw", None)) is not None:
            if _RESERVED in raw.var.columns:
                part.raw = ad.AnnData(raw.X, obs=part.obs[[]], var=writable(raw.var), varm=dict(raw.varm))
            elements["raw.var"] = part.raw.var
        for slot in ("obsm", "varm", "uns"):
            entries = getattr(part, slot).items()
            elements |= {
                f"{slot}[{key!r}]": entry for key, entry in entries if slot == "uns" or hasattr(entry, "columns")
            }
        for name, element in elements.items():
            check_writable(element, name)


def check_writable(element: object, name: str) -> None:
    """By a trial in memory, which is cheap for all but the matrices."""
    if isinstance(element, pd.DataFrame):
        # As when an AnnData is saved, text columns become categories, which may have missing values.
        texts = [column for column, values in element.items() if pd.api.types.infer_dtype(values) == "string"]
        element = element.astype({column: "category" for column in texts if element[column].hasnans})
    try:
        with writing(), h5py.File(BytesIO(), "w") as file:
            ad.io.write_elem(file, "trial", element)
    except Exception as error:  # anndata's writers have no common error
        raise ValueError(f"The input's {name} could not be written back ({error}). Mend or remove it first.") from error
