"""A fit, as `uns["scsteer"]` holds it: the model, the autoencoder and all that is known of the features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NotRequired, Self, TypedDict

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scsteer import _format1
from scsteer._constants import FIT_KEY, FORMAT, SCORES_KEY
from scsteer.data.checksums import CountsRecord, digest
from scsteer.data.genes import GeneIndex
from scsteer.data.target import format_of, stored
from scsteer.genesets import GeneSets


class FitParams(TypedDict):
    verb: str
    rng: int
    layer: str | None
    gene_symbols: str | None
    batch_key: str | None
    counts: str
    species: str | None
    gene_sets: str | None
    edge_threshold: float


class StoredModel(TypedDict):
    """A pretrained model has a `source`, the local one its `genes` and `weights`, and a user's own neither."""

    name: str
    block: int
    output: str
    gene_tokens: bool
    fingerprint: str
    source: dict[str, str] | None
    genes: NotRequired[np.ndarray]
    weights: NotRequired[dict[str, np.ndarray]]
    batch_key: NotRequired[str]
    batches: NotRequired[np.ndarray]


class StoredSAE(TypedDict):
    encoder: np.ndarray
    encoder_bias: np.ndarray
    decoder: np.ndarray
    decoder_bias: np.ndarray
    threshold: NotRequired[np.ndarray]
    k: int
    relu: bool
    row_norm: str
    typical: np.ndarray


class Identity(TypedDict):
    """What the features were where they were learned."""

    label: np.ndarray
    signature: np.ndarray
    stability: np.ndarray
    coherence: np.ndarray


class Portable(TypedDict):
    """All that goes with features to other cells."""

    model: StoredModel
    sae: StoredSAE
    identity: Identity | None


class Reference(TypedDict):
    """The hidden states' covariance, and some real cells' sketched outputs and seeds."""

    covariance: np.ndarray
    sketches: np.ndarray
    seeds: np.ndarray


class GeneLists(TypedDict):
    """For each feature, best first and filled up with -1: its own genes, and those that it raises and lowers."""

    own: np.ndarray
    raises: np.ndarray
    lowers: np.ndarray


class GroupSums(TypedDict):
    """For each group of cells (groups, features): the sums of activations and of their squares, and cells that fire."""

    sums: np.ndarray
    squares: np.ndarray
    firing: np.ndarray


class Activity(TypedDict):
    """What the scoring pass kept, where `X_sae` has only each cell's largest activations."""

    by_labels: dict[str, GroupSums]
    """For `obs` columns, by the hash of their labels."""
    names: np.ndarray
    """The hashed names of a sample of the cells, whose activations are `values`."""
    values: np.ndarray


@dataclass(frozen=True)
class Fit:
    version: str
    params: FitParams
    model: StoredModel
    sae: StoredSAE
    identity: Identity
    fit: dict[str, float]
    """The figures of the fit."""
    cells: str
    counts: CountsRecord | None
    background: GeneIndex
    """The genes that the model covers and the cells express, in the model's order."""
    reference: Reference
    feature_genes: GeneLists
    loadings: np.ndarray | sparse.csr_matrix | None
    activity: Activity | None
    features: pd.DataFrame
    gene_sets: GeneSets | None
    feature_terms: pd.DataFrame
    graph: pd.DataFrame
    inherited: dict[str, np.ndarray]
    """By slot, the layers and columns of results whose own records `anndata.concat` dropped."""

    @classmethod
    def of(cls, adata: AnnData) -> Self:
        return cls.from_uns(stored(adata, FIT_KEY))

    @classmethod
    def from_uns(cls, entry: Mapping[str, Any] | None) -> Self:
        is_old = entry is not None and format_of(entry, f"uns[{FIT_KEY!r}]") == 1
        # anndata.concat drops uns, or with uns_merge keeps only the parts on which the objects agree.
        if entry is None or not {"id", "features", "cells"} <= set(entry):
            raise ValueError(
                "This object has no features: run ss.tl.learn_features(adata) first. If it had some before "
                "anndata.concat, take them from an original with ss.tl.load_features(adata, original)."
            )
        entry = _format1.fit(entry) if is_old else entry
        parts = {field.name: entry.get(field.name) for field in fields(cls)}
        genes = GeneIndex.from_uns(entry["background"], entry["params"]["species"])
        sets = None if entry["gene_sets"] is None else GeneSets.from_uns(entry["gene_sets"], genes.symbols)
        return cls(**parts | {"background": genes, "gene_sets": sets, "inherited": parts["inherited"] or {}})  # type: ignore[arg-type]

    def to_uns(self) -> dict[str, object]:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        sets = None if self.gene_sets is None else self.gene_sets.to_uns()
        return {"format": FORMAT, "id": self.id} | parts | {"background": self.background.to_uns(), "gene_sets": sets}

    @cached_property
    def id(self) -> str:
        """A hash of all that decides what an edit does."""
        sae = [np.asarray(value).astype(np.float32) for name, value in sorted(self.sae.items()) if name != "row_norm"]
        model = (str(self.model["fingerprint"]), int(self.model["block"]))
        return digest(*model, str(self.sae["row_norm"]), *sae, self.background.positions.astype(np.int64))

    @property
    def portable(self) -> Portable:
        return {"model": self.model, "sae": self.sae, "identity": self.identity}

    @property
    def n_features(self) -> int:
        return len(self.sae["typical"])

    @property
    def gene_tokens(self) -> bool:
        return bool(self.model["gene_tokens"])

    @property
    def labels(self) -> np.ndarray:
        return np.asarray(self.identity["label"], object)

    @cached_property
    def own_genes(self) -> list[np.ndarray]:
        """Each feature's rows of the background, best first."""
        return unpadded(self.feature_genes["own"])

    def check_features(self, features: Sequence[object]) -> np.ndarray:
        """The features as integers, if each exists and is alive."""
        alive = np.flatnonzero(self.sae["typical"] != 0)
        for feature in features:
            if isinstance(feature, bool | np.bool_) or not isinstance(feature, int | np.integer):
                raise TypeError(f"A feature is a whole number, a label or a term, not {feature!r}.")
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

    def scores(self, adata: AnnData) -> sparse.csr_array:
        if SCORES_KEY not in adata.obsm or adata.n_obs > self.fit["n_cells"]:
            raise ValueError(
                f"obsm[{SCORES_KEY!r}] is gone, or has cells that these features did not score: score all the cells "
                "with ss.tl.load_features(adata, adata)."
            )
        return scores_in(adata)


def scores_in(adata: AnnData) -> sparse.csr_array:
    scores = adata.obsm[SCORES_KEY]
    return sparse.csr_array(scores.compute() if hasattr(scores, "compute") else scores)


def unpadded(lists: np.ndarray) -> list[np.ndarray]:
    return [row[row >= 0] for row in lists]
