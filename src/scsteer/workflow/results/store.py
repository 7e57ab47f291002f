"""Layers written to a zarr store chunk by chunk, so that a killed run goes on where it stopped.

The store is built in `NAME.zarr.partial` and renamed when it is whole, so an unfinished one is never found as
`NAME.zarr`.
"""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import anndata as ad
import numpy as np
import zarr

from scsteer._files import replacing
from scsteer._messages import logger
from scsteer.data.cells import Chunk
from scsteer.data.fit import FIT_KEY, SCORES_KEY
from scsteer.data.results import Result, digest, layer_keys
from scsteer.data.target import Changes, in_memory
from scsteer.steering.moments import Moments
from scsteer.workflow.results.experiment import Experiment
from scsteer.workflow.results.layers import Spreader
from scsteer.workflow.results.tally import SteerJob, Tally
from scsteer.workflow.tasks import Machine

_SIGNATURE = "scsteer_signature"
_GENES_A_CHUNK = 4096


@dataclass(frozen=True)
class _WriteJob:
    """Steers a chunk, writes its rows, and only then its tally: a chunk with a tally is done."""

    job: SteerJob
    spreader: Spreader
    folder: Path
    key: str

    def __call__(self, machine: Machine, chunk: Chunk, chosen: np.ndarray, strata: np.ndarray) -> Tally:
        tally, first = self.job(machine, chunk, chosen, strata), int(chunk.rows[0])
        steered, baseline = np.empty((2, len(chunk), len(self.spreader.sources)), np.float32)
        self.spreader.fill(steered, baseline, tally.outputs, first)
        tally.outputs = []
        for name, values in zip(layer_keys(self.key), (steered, baseline), strict=True):
            zarr.open_array(self.folder / "store" / "layers" / name, mode="r+")[first : first + len(chunk)] = values
        _save(tally, _tally_file(self.folder, first))
        return tally


class Store:
    def __init__(self, path: Path, experiment: Experiment, result: Result) -> None:
        self.path, self.experiment, self.key = path.expanduser().absolute(), experiment, result.key
        self.folder = self.path.with_name(f"{self.path.name}.partial")
        session, design = experiment.session, experiment.design
        self.adata = session.target.adata
        settings = [(name, np.asarray(value).tolist()) for name, value in sorted(result.params.items())]
        terms = result.gene_sets
        self.signature = digest(
            self.key,
            settings,
            result["made_from"]["fit"],
            *(() if terms is None else (terms.names.tolist(), terms.weights.indices)),
            self.adata.var_names.tolist(),
            design.groups.categories.tolist(),
            design.chosen,
            design.strata,
            session.cells.seeds(np.arange(self.adata.n_obs)),
            *session.cells.covariates.values(),
        )
        self.is_finished = self.path.is_file() or (self.path.exists() and any(self.path.iterdir()))
        if self.is_finished:
            self._check_signature(self.path, self.path)
        elif _signature_of(self.folder / "store"):
            self._check_signature(self.folder / "store", self.folder)

    def _check_signature(self, store: Path, shown: Path) -> None:
        if _signature_of(store) != self.signature:
            raise FileExistsError(
                f"{shown} was made with other parameters, features or cells, or not by scsteer. Choose another "
                "out=, or delete it."
            )

    def fill(self, job: SteerJob, spreader: Spreader) -> Tally:
        """Steer and write the chunks that are missing. Returns the tally of all."""
        parts = self.experiment.session.parts(np.arange(self.adata.n_obs))
        with self._writing():
            if not _signature_of(self.folder / "store"):
                self._create(len(parts[0]))
            files = [_tally_file(self.folder, rows[0]) for rows in parts]
            missing = [rows for rows, file in zip(parts, files, strict=True) if not file.exists()]
            logger.info("%d of %d chunks are still to be written to %s.", len(missing), len(parts), self.folder)
            for _ in self.experiment.run(_WriteJob(job, spreader, self.folder, self.key), missing, "Steering"):
                pass
        return Tally.joined(map(_load, files))

    def _create(self, n_rows: int) -> None:
        (self.folder / "tallies").mkdir(parents=True, exist_ok=True)
        root = zarr.open_group(self.folder / "store", mode="w", zarr_format=2)
        ad.io.write_elem(root, "layers", {})
        for name in layer_keys(self.key):
            chunks = (n_rows, min(_GENES_A_CHUNK, self.adata.n_vars))
            array = root.create_array(f"layers/{name}", shape=self.adata.shape, chunks=chunks, dtype="f4", fill_value=0)
            array.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        root.attrs[_SIGNATURE] = self.signature

    def finish(self, changes: Changes) -> None:
        """Add the tables and the features, and give the store its name."""
        adata = self.adata
        elements = {
            "obs": in_memory(adata.obs).assign(**changes["obs"]),
            "var": in_memory(adata.var).assign(**changes["var"]),
            "obsm": {name: adata.obsm[name] for name in [SCORES_KEY] if name in adata.obsm},
            "uns": {FIT_KEY: self.experiment.session.fit.entry, **changes["uns"]},
        }
        with self._writing():
            root = zarr.open_group(self.folder / "store", mode="r+", use_consolidated=False)
            for name, element in elements.items():
                ad.io.write_elem(root, name, element)
            root.attrs.update({"encoding-type": "anndata", "encoding-version": "0.1.0"})
            zarr.consolidate_metadata(root.store)
        (self.folder / "store").replace(self.path)
        self.discard()

    def discard(self) -> None:
        shutil.rmtree(self.folder)

    def stored_changes(self) -> Changes:
        """What the finished store holds of the result, less its layers."""
        root = zarr.open_group(self.path, mode="r")
        entry = ad.io.read_elem(root[f"uns/{self.key}"])
        return {
            "uns": {self.key: entry},
            "obs": {name: ad.io.read_elem(root[f"obs/{name}"]) for name in entry["wrote"]["obs"]},
        }

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise OSError(
                error.errno,
                f"The disk is full, writing {self.folder}. What is written is kept: free some space and make the "
                "same call again.",
            ) from error


def _signature_of(store: Path) -> object:
    """What made a store. It is written once the empty layers stand, and is None before that."""
    try:
        return zarr.open_group(store, mode="r", use_consolidated=False).attrs.get(_SIGNATURE)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def _tally_file(folder: Path, first_row: int) -> Path:
    return folder / "tallies" / f"{first_row}.npz"


def _save(tally: Tally, path: Path) -> None:
    (moments,) = tally.moments
    cells, sums = moments.stacked(moments.cells)
    arrays = {name: getattr(tally, name) for name in Tally.PER_CELL}
    with replacing(path) as file:
        np.savez(file, strata=np.array(list(moments.cells)), cells=cells, sums=sums, **arrays)


def _load(path: Path) -> Tally:
    with np.load(path) as saved:
        strata = saved["strata"].tolist()
        moments = Moments(
            dict(zip(strata, saved["cells"].tolist(), strict=True)), dict(zip(strata, saved["sums"], strict=True))
        )
        return Tally([moments], *(saved[name] for name in Tally.PER_CELL))
