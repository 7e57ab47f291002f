"""Layers written to a zarr store chunk by chunk, so that a killed run goes on where it stopped.

The store is built in `NAME.zarr.partial` and renamed when it is whole, so an unfinished one is never found as
`NAME.zarr`.
"""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import zarr
from filelock import FileLock, Timeout

from scsteer._constants import FIT_KEY, SCORES_KEY
from scsteer._files import replacing
from scsteer._messages import logger
from scsteer.data.checksums import digest, row_hashes
from scsteer.data.target import in_memory
from scsteer.data.writing import check_writable, writable, writing
from scsteer.features.fit import Fit
from scsteer.genesets import GeneSets
from scsteer.models.backbone import Backbone
from scsteer.models.devices import Batcher
from scsteer.results.layers import Layout
from scsteer.results.provenance import layer_keys
from scsteer.results.result import EditSettings, Result, TestSettings
from scsteer.results.run import PER_CELL, SteerJob, Tally
from scsteer.runner import Chunk, Runner
from scsteer.sae.autoencoder import SAE
from scsteer.steering.moments import Moments

_SIGNATURE, _LOCK = "scsteer_signature", "scsteer.lock"
_GENES_A_CHUNK = 4096


@contextmanager
def open_store(
    path: Path,
    runner: Runner,
    fit: Fit,
    key: str,
    edit: EditSettings,
    test: TestSettings,
    terms: GeneSets | None,
    codes: np.ndarray,
    strata: pd.DataFrame,
    layout: Layout,
) -> Iterator["Store"]:
    """The store of this very run, locked against any other. The lock goes with the process that holds it."""
    cells = runner.counts.blocks(np.arange(runner.counts.n_cells))
    signature = digest(
        key,
        fit.id,
        [np.asarray(value).tolist() for value in (*vars(replace(edit, cells=None)).values(), *vars(test).values())],
        *(() if terms is None else (terms.names.tolist(), terms.members.indices, terms.members.data)),
        runner.target.adata.var_names.tolist(),
        strata.to_numpy().tolist(),
        codes,
        *(row_hashes(counts, runner.gene_keys) for _, counts in cells),
        *runner.covariates.values(),
        *(() if layout.totals is None else [layout.totals]),
    )
    store = Store(path.expanduser().absolute(), runner, key, signature)
    if store.is_finished:
        yield store
        return
    store.check_owner()
    for name in ("obs", "var"):
        check_writable(writable(in_memory(getattr(runner.target.adata, name))), name)
    store.folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(store.folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise FileExistsError(f"Another run is writing {store.path}. Wait for it, or choose another out=.") from None
    try:
        with lock:
            store.check_signature()
            try:
                yield store
            except ValueError:
                # The same call would fail again, so there is nothing to resume.
                store.discard()
                raise
            store.discard()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        advice = "What is written is kept: free some space and make the same call again."
        raise OSError(error.errno, f"The disk is full, writing {store.folder}. {advice}") from error
    finally:
        if not (store.folder / _SIGNATURE).exists():
            with suppress(OSError):
                (store.folder / _LOCK).unlink(missing_ok=True)
                store.folder.rmdir()


@dataclass(frozen=True)
class Store:
    path: Path
    runner: Runner
    key: str
    signature: str

    @property
    def folder(self) -> Path:
        return self.path.with_name(f"{self.path.name}.partial")

    @property
    def is_finished(self) -> bool:
        """Whether this run's store stands under its name. Anything else there is refused."""
        if not self.path.is_file() and not (self.path.exists() and any(self.path.iterdir())):
            return False
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            if zarr.open_group(self.path, mode="r", use_consolidated=False).attrs.get(_SIGNATURE) == self.signature:
                return True
        raise _not_ours(self.path)

    def check_owner(self) -> None:
        """The folder is scsteer's if it is empty, or has a signature."""
        names = {path.name for path in self.folder.glob("*")} - {_LOCK}
        if self.folder.is_file() or (names and _SIGNATURE not in names):
            raise _not_ours(self.folder)

    def check_signature(self) -> None:
        """An empty one is that of a run which was killed as it began."""
        record = self.folder / _SIGNATURE
        if record.exists() and record.read_bytes() not in (self.signature.encode(), b""):
            raise _not_ours(self.folder)

    def fill(self, job: SteerJob, sae: SAE, layout: Layout, codes: np.ndarray) -> Tally:
        """Steer and write the chunks that are missing. Returns the tally of all."""
        parts = self.runner.parts(np.arange(len(codes)))
        if not (self.folder / "tallies").exists():
            self._create(len(parts[0]))
        files = [_tally_file(self.folder, rows[0]) for rows in parts]
        missing = [rows for rows, file in zip(parts, files, strict=True) if not file.exists()]
        logger.info("%d of %d chunks are still to be written to %s.", len(missing), len(parts), self.folder)
        for _ in self.runner.map(partial(_write, job, layout, self.folder, self.key), sae, missing, "Steering", codes):
            pass
        return Tally.joined(map(_load, files))

    def _create(self, n_rows: int) -> None:
        shape = self.runner.target.adata.shape
        (self.folder / _SIGNATURE).write_text(self.signature)
        root = zarr.open_group(self.folder / "store", mode="w", zarr_format=2)
        ad.io.write_elem(root, "layers", {})
        for name in layer_keys(self.key):
            chunks = (n_rows, min(_GENES_A_CHUNK, shape[1]))
            array = root.create_array(f"layers/{name}", shape=shape, chunks=chunks, dtype="f4", fill_value=0)
            array.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        root.attrs[_SIGNATURE] = self.signature
        (self.folder / "tallies").mkdir()

    def finish(self, fit: Fit, result: Result, obs: dict[str, np.ndarray], var: dict[str, object]) -> None:
        """Add the tables and the features, and give the store its name."""
        adata, provenance = self.runner.target.adata, result.provenance
        with_layers = replace(provenance, wrote=provenance.wrote | {"layers": np.array(layer_keys(self.key), object)})
        elements = {
            "obs": writable(in_memory(adata.obs)).assign(**obs),
            "var": writable(in_memory(adata.var)).assign(**var),
            "obsm": {name: adata.obsm[name] for name in [SCORES_KEY] if name in adata.obsm},
            "uns": {FIT_KEY: fit.to_uns(), self.key: replace(result, provenance=with_layers).to_uns()},
        }
        root = zarr.open_group(self.folder / "store", mode="r+", use_consolidated=False)
        with writing():
            for name, element in elements.items():
                ad.io.write_elem(root, name, element)
        root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
        zarr.consolidate_metadata(root.store)
        if self.path.is_dir():
            self.path.rmdir()  # Windows replaces no folder, even an empty one.
        (self.folder / "store").replace(self.path)

    def discard(self) -> None:
        """Remove what scsteer wrote in the folder, and nothing else."""
        if (self.folder / _SIGNATURE).exists():
            for name in ("tallies", "store"):
                shutil.rmtree(self.folder / name, ignore_errors=True)
            (self.folder / _SIGNATURE).unlink()

    def finished(self, fit: Fit) -> tuple[Result, dict[str, np.ndarray]]:
        """The finished store's result and `obs` columns, without its layers."""
        root = zarr.open_group(self.path, mode="r")
        entry = ad.io.read_elem(root[f"uns/{self.key}"])
        entry["wrote"] = {"obs": entry["wrote"]["obs"]}
        columns = {name: ad.io.read_elem(root[f"obs/{name}"]) for name in entry["wrote"]["obs"]}
        return Result.from_uns(self.key, entry, fit.background.species), columns


def _not_ours(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} was made with other parameters, features or cells, or not by scsteer. Choose another out=, or "
        "delete it."
    )


def _write(
    job: SteerJob,
    layout: Layout,
    folder: Path,
    key: str,
    model: Backbone,
    sae: SAE,
    batcher: Batcher,
    chunk: Chunk,
) -> None:
    """Steer a chunk, write its rows, and only then its tally: a chunk with a tally is done."""
    tally, first = job(model, sae, batcher, chunk), int(chunk.rows[0])
    steered, baseline = np.empty((2, len(chunk), len(layout.sources)), np.float32)
    layout.fill(steered, baseline, tally.outputs, first)
    for name, values in zip(layer_keys(key), (steered, baseline), strict=True):
        zarr.open_array(folder / "store" / "layers" / name, mode="r+")[first : first + len(chunk)] = values
    _save(tally, _tally_file(folder, first))


def _tally_file(folder: Path, first_row: int) -> Path:
    return folder / "tallies" / f"{first_row}.npz"


def _save(tally: Tally, path: Path) -> None:
    (moments,) = tally.moments
    cells, sums = moments.stacked(moments.cells)
    arrays = {name: getattr(tally, name) for name in PER_CELL}
    with replacing(path) as file:
        np.savez(file, strata=np.array(list(moments.cells)), cells=cells, sums=sums, **arrays)


def _load(path: Path) -> Tally:
    with np.load(path) as saved:
        strata = saved["strata"].tolist()
        moments = Moments(
            dict(zip(strata, saved["cells"].tolist(), strict=True)), dict(zip(strata, saved["sums"], strict=True))
        )
        return Tally([moments], **{name: saved[name] for name in PER_CELL}, outputs=[])
