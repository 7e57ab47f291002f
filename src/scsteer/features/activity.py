"""Exact activations by group and by cell, also where `X_sae` has only each cell's largest."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy import sparse

from scsteer._arguments import Compute
from scsteer.data.checksums import digest, name_keys, row_hashes
from scsteer.data.target import Target
from scsteer.features.fit import Fit, GroupSums
from scsteer.stats.features import group_totals
from scsteer.stats.sampling import at_most

if TYPE_CHECKING:
    from scsteer.runner import Runner
    from scsteer.sae.autoencoder import SAE

SCORES_PER_CELL = 64
_ALL_GROUPS, _KEPT_CELLS, _COMPARED_CELLS = 600, 1024, 20_000
_SAMPLED_CELLS = 48


def is_cut(n_features: int, *, gene_tokens: bool) -> bool:
    """Whether `X_sae` leaves activations out."""
    return gene_tokens and n_features > SCORES_PER_CELL


def activity_by_group(target: Target, fit: Fit, codes: np.ndarray, compute: Compute) -> GroupSums:
    """`codes` is each cell's group, or -1. Groups that the scoring pass did not see take another pass."""
    scores = fit.scores(target.adata)
    if not is_cut(fit.n_features, gene_tokens=fit.gene_tokens):
        sums, squares, firing = group_totals(scores, codes, codes.max() + 1)
        return GroupSums(sums=sums, squares=squares, firing=firing)
    key, order = grouping_key(scores, codes)
    if fit.activity is not None and key in fit.activity["by_labels"]:
        found, rows = fit.activity["by_labels"][key], np.argsort(order)
        return GroupSums(sums=found["sums"][rows], squares=found["squares"][rows], firing=found["firing"][rows])
    from scsteer.features.scoring import Scores

    runner, sae = _scorer(target, fit, compute)
    runner.announce(len(codes), 0)
    return Scores.of(runner, sae, np.zeros(0, int), [codes]).groups[0]


def activations_of(target: Target, fit: Fit, rows: np.ndarray, compute: Compute) -> sparse.csr_array:
    """Of sorted `rows`. Cells whose activations were not all kept take another pass."""
    if not is_cut(fit.n_features, gene_tokens=fit.gene_tokens):
        return fit.scores(target.adata)[rows]
    if fit.activity is not None and ((places := _kept_places(target, fit)[rows]) >= 0).all():
        return sparse.csr_array(fit.activity["values"][places])
    from scsteer.features.scoring import mean_activations
    from scsteer.models.devices import check_memory

    what = f"The activations of {len(rows):,} cells"
    check_memory(24 * len(rows) * fit.n_features, what, "Take a sample of the cells first.")
    return mean_activations(*_scorer(target, fit, compute), rows)


def activations_among(target: Target, fit: Fit, chosen: np.ndarray, compute: Compute) -> sparse.csr_array:
    """Of the `chosen` cells, or of a sample of them where `X_sae` leaves activations out."""
    rows = np.flatnonzero(chosen)
    if is_cut(fit.n_features, gene_tokens=fit.gene_tokens):
        kept = rows[_kept_places(target, fit)[rows] >= 0]
        rows = kept if len(kept) >= _SAMPLED_CELLS else at_most(rows, _SAMPLED_CELLS, np.random.default_rng(0))
    return activations_of(target, fit, rows, compute)


def _kept_places(target: Target, fit: Fit) -> np.ndarray:
    """Each cell's row among the kept activations, or -1. Its scores vouch that the name is still that cell's."""
    if fit.activity is None:
        return np.full(target.adata.n_obs, -1)
    places = pd.Index(fit.activity["names"]).get_indexer(cell_names(target.adata))
    named = np.flatnonzero(places >= 0)
    shown = fit.scores(target.adata)[named].tocoo()
    places[named[shown.row[fit.activity["values"][places[named[shown.row]], shown.col] != shown.data]]] = -1
    return places


def _scorer(target: Target, fit: Fit, compute: Compute) -> tuple["Runner", "SAE"]:
    from scsteer.features.weights import restore_sae, resume

    if compute.get("model") is None and fit.model["source"] is None:
        raise ValueError(
            f"These cells or groups are new since {fit.model['name']} scored them, and it is not stored. Pass it as "
            "model= where the call takes one, or score them again with ss.tl.load_features(adata, adata, model=...)."
        )
    return resume(target, fit, None, None, compute), restore_sae(fit.sae)


def grouping_key(scores: sparse.csr_array, codes: np.ndarray) -> tuple[str, np.ndarray]:
    """A hash of which cells are together, whatever they and their groups are called, and the groups in its order."""
    hashes = np.zeros(codes.max() + 2, np.uint64)
    np.add.at(hashes, codes, cell_hashes(scores))
    return digest(np.sort(hashes[:-1])), np.argsort(hashes[:-1], kind="stable")


def cell_hashes(scores: sparse.csr_array) -> np.ndarray:
    """Cells are known by their activations, which follow them through renaming and sorting."""
    return row_hashes(scores.astype(np.float32, copy=False), name_keys(np.arange(scores.shape[1]).astype(str)))


def groupings(target: Target) -> Iterator[np.ndarray]:
    """The codes of the `obs` columns that could be groups: those of fewest values first, while there is room."""
    room = _ALL_GROUPS
    for labels in target.label_columns().values():
        if (room := room - len(labels.categories)) >= 0:
            yield labels.codes.astype(np.int64)


def is_known(target: Target, fit: Fit, codes: np.ndarray) -> bool:
    """Whether these groups' activity can be had without the model."""
    if not is_cut(fit.n_features, gene_tokens=fit.gene_tokens):
        return True
    return fit.activity is not None and grouping_key(fit.scores(target.adata), codes)[0] in fit.activity["by_labels"]


def cell_names(adata: AnnData) -> np.ndarray:
    return name_keys(make_index_unique(adata.obs_names.astype(str)))


def kept_rows(adata: AnnData) -> np.ndarray:
    """A sample that follows from the cells' names, so that two fits of the same cells keep the same."""
    return np.argsort(cell_names(adata))[:_KEPT_CELLS]


def cell_activations(adata: AnnData, fit: Fit) -> pd.DataFrame | None:
    """All the activations of a sample of the cells, by their hashed names; None if the fit kept none."""
    if not is_cut(fit.n_features, gene_tokens=fit.gene_tokens):
        names = cell_names(adata)
        rows = np.argsort(names)[:_COMPARED_CELLS]
        return pd.DataFrame(fit.scores(adata)[rows].toarray(), names[rows])
    return None if fit.activity is None else pd.DataFrame(fit.activity["values"], fit.activity["names"])
