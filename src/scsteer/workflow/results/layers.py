"""Steered expression as two layers: making them, and reading them back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse

from scsteer.data.cells import split
from scsteer.data.fit import MODELLED_KEY
from scsteer.data.genes import read_genes
from scsteer.data.results import Result, layer_keys
from scsteer.data.target import Target, in_memory
from scsteer.steering.moments import Moments
from scsteer.workflow.results.tally import Outputs, Tally
from scsteer.workflow.session import Session


@dataclass(frozen=True)
class Spreader:
    """Puts decoded genes in their `var` columns."""

    sources: np.ndarray
    """For each column of `var`, its place among the decoded genes; one past the end for a gene outside the model."""

    @classmethod
    def of(cls, session: Session, genes: np.ndarray) -> Self:
        in_var = session.inputs.counts.in_var
        columns = session.cells.columns[genes]
        shown = np.flatnonzero((columns >= 0) & (in_var[columns] >= 0))
        sources = np.full(session.target.adata.n_vars, len(genes))
        sources[in_var[columns[shown]]] = shown
        return cls(sources)

    def fill(self, steered: np.ndarray, baseline: np.ndarray, outputs: Iterable[Outputs], first_row: int = 0) -> None:
        for part in outputs:
            steered[part.rows - first_row] = baseline[part.rows - first_row] = self._spread(part.baseline)
            steered[part.reached - first_row] = self._spread(part.steered)

    def reader(self, layers: dict[str, np.ndarray], n_tested: int) -> "StoredLayers | None":
        """The tested genes of layers that this has filled, if there are any and `var` has all those genes."""
        columns = np.argsort(self.sources)[:n_tested]
        if not layers or not np.array_equal(self.sources[columns], np.arange(n_tested)):
            return None
        steered, baseline = layers.values()
        return StoredLayers(steered, baseline, columns)

    def witness(self, layers: dict[str, np.ndarray], sizes: np.ndarray, n_tested: int) -> dict[str, np.ndarray]:
        """The most edited cell's values of the tested genes, by which to tell later that the layers are unchanged."""
        values = np.full((2, self.sources.max() + 1 + n_tested), np.nan, np.float32)
        values[:, self.sources] = [layer[sizes.argmax()] for layer in layers.values()]
        return {"steered": values[0, :n_tested], "baseline": values[1, :n_tested]}

    def _spread(self, output: np.ndarray) -> np.ndarray:
        padded = torch.nn.functional.pad(torch.from_numpy(output), (0, 1))
        return padded.gather(1, torch.from_numpy(self.sources).expand(len(output), -1)).numpy()


def into_memory(key: str, shape: tuple[int, int], spreader: Spreader, tallies: Iterable[Tally]) -> tuple[Tally, dict]:
    """The whole tally, and the two layers by name."""
    steered, baseline = np.empty(shape, np.float32), np.empty(shape, np.float32)

    def drained() -> Iterator[Tally]:
        for tally in tallies:
            spreader.fill(steered, baseline, tally.outputs)
            tally.outputs = []
            yield tally

    return Tally.joined(drained()), dict(zip(layer_keys(key), (steered, baseline), strict=True))


@dataclass(frozen=True)
class StoredLayers:
    """A result's layers, for some of its tested genes."""

    steered: Any
    baseline: Any
    columns: np.ndarray

    @classmethod
    def of(cls, target: Target, result: Result, genes: Sequence[int] | np.ndarray | None = None) -> Self | None:
        """None unless the layers are there, hold all those genes, and have not been changed."""
        adata, names = target.adata, layer_keys(result.key)
        if not all(name in adata.layers for name in names) or "steered" not in result["background"]:
            return None
        background = result["background"] if genes is None else result["background"].iloc[genes]
        var = in_memory(adata.var)
        # An antibody's row may have a gene's name, but is never modelled.
        modelled = np.flatnonzero(var.get(MODELLED_KEY, np.ones(len(var))))
        var = var.iloc[modelled]
        found = var.index.get_indexer(background["var_name"]) if var.index.is_unique else np.array([-1])
        if (found < 0).any() and ((found := read_genes(var).match(background.index)) < 0).any():
            return None
        layers = cls(adata.layers[names[0]], adata.layers[names[1]], modelled[found])
        witness = np.concatenate(layers.values(0, result.edit_sizes(target).argmax(0, keepdims=True)))
        return layers if np.array_equal(witness.T, background[["baseline", "steered"]]) else None

    def values(self, edit: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The baseline and steered values of some cells. Layers hold one edit."""
        parts = (layer[rows] for layer in (self.baseline, self.steered))
        baseline, steered = (
            np.take(p.toarray() if sparse.issparse(p) else np.asarray(p), self.columns, 1) for p in parts
        )
        return baseline, steered

    def moments(self, rows: np.ndarray, strata: np.ndarray, totals: np.ndarray | None) -> Moments:
        """The sums that the engine made of these cells. `strata` and `totals` are of all cells."""
        moments = Moments()
        for part in split(rows, 256):
            baseline, steered = map(torch.from_numpy, self.values(0, part))
            moments += Moments.of(baseline, steered, strata[part], None if totals is None else totals[part])
        return moments
