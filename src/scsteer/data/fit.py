"""What `uns["scsteer"]` holds: the model, the autoencoder and the features' annotation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scsteer.data.genes import Genes
from scsteer.data.migration import from_format_1
from scsteer.data.target import stored
from scsteer.data.terms import stored_genes, unpack
from scsteer.stats.enrichment import Terms
from scsteer.stats.features import MAX_GENES

FORMAT = 2
FIT_KEY = "scsteer"
SCORES_KEY = "X_sae"
MODELLED_KEY = "scsteer_modelled"


def check_format(entry: Any, what: str) -> None:
    if not isinstance(entry, Mapping) or not isinstance(entry.get("format"), int | np.integer):
        raise ValueError(f"{what} was not written by scsteer. Rename it, or remove it.")
    if entry["format"] > FORMAT:
        raise ValueError(
            f"{what} is in format {entry['format']}, from a newer scsteer; this one reads up to format {FORMAT}. "
            "Upgrade scsteer."
        )


def current(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """A fit's entry in this version's format."""
    return from_format_1(entry) if entry["format"] == 1 else entry


@dataclass(frozen=True)
class Fit:
    """A view of the stored entry. The manual's page on stored keys lists its parts."""

    entry: Mapping[str, Any]

    @classmethod
    def of(cls, adata: AnnData) -> Self:
        if (entry := stored(adata, FIT_KEY)) is not None:
            check_format(entry, f"uns[{FIT_KEY!r}]")
        # anndata.concat drops uns, or with uns_merge keeps only the parts on which the objects agree.
        if entry is None or "id" not in entry or "features" not in entry:
            raise ValueError(
                "This object has no features: run ss.tl.learn_features(adata) first. If it had some before "
                "anndata.concat, take them from an original with ss.tl.load_features(adata, original)."
            )
        return cls(current(entry))

    def __getitem__(self, part: str) -> Any:
        return self.entry[part]

    @property
    def n_features(self) -> int:
        return len(self["sae"]["typical"])

    @property
    def gene_tokens(self) -> bool:
        return bool(self["model"]["gene_tokens"])

    @property
    def background(self) -> pd.DataFrame:
        """The genes that the model covers and the data expresses, by symbol, with their `position` in the model."""
        return self["background"]

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self["identity"]["label"], object)

    @cached_property
    def genes(self) -> Genes:
        return stored_genes(self.background, self["params"]["species"])

    @cached_property
    def terms(self) -> Terms | None:
        return unpack(self["gene_sets"])

    def gene_lists(self, kind: str = "own") -> list[np.ndarray]:
        """For each feature, best first, the background genes that are its "own", or that it "raises" or "lowers"."""
        return [row[row >= 0] for row in self["feature_genes"][kind]]

    def check_features(self, features: Sequence[Any]) -> np.ndarray:
        """The features as integers, if each exists and is alive."""
        alive = np.flatnonzero(self["sae"]["typical"] != 0)
        for feature in features:
            if isinstance(feature, bool | np.bool_) or not isinstance(feature, int | np.integer):
                raise TypeError(
                    f"A feature is a whole number, not {feature!r}. Find one with ss.get.features(adata, "
                    "term=...).index."
                )
            if not 0 <= feature < self.n_features:
                raise ValueError(f"There is no feature {feature}: they run from 0 to {self.n_features - 1}.")
            if feature not in alive:
                nearest = sorted(alive[np.argsort(np.abs(alive - feature))[:3]].tolist())
                raise ValueError(
                    f"Feature {feature} is dead: it fired in no cell. The nearest live ones are {nearest}."
                )
        if not len(features) or len(set(features)) < len(features):
            raise ValueError(f"Name at least one feature, and each once, not {list(features)}.")
        return np.array(features, dtype=np.int64)


def scores_of(adata: AnnData) -> sparse.csr_array:
    if SCORES_KEY not in adata.obsm or adata.n_obs > int(adata.uns[FIT_KEY]["fit"]["n_cells"]):
        raise ValueError(
            f"obsm[{SCORES_KEY!r}] is gone, or has cells that these features did not score: score all the cells with "
            "ss.tl.load_features(adata, adata)."
        )
    scores = adata.obsm[SCORES_KEY]
    return sparse.csr_array(scores.compute() if hasattr(scores, "compute") else scores)


def padded(lists: Sequence[np.ndarray]) -> np.ndarray:
    """Gene lists as the rows of one array, filled up with -1."""
    rows = np.full((len(lists), MAX_GENES), -1, np.int32)
    for row, genes in zip(rows, lists, strict=True):
        row[: len(genes)] = genes
    return rows
