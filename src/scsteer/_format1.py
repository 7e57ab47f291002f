"""Entries of format 1, as format 2 has them. All that knows of an old version is here."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from scsteer.data.checksums import CountsRecord, counts_record, digest, name_keys, row_hashes
from scsteer.data.counts import find_counts
from scsteer.data.genes import GeneIndex
from scsteer.data.target import Target
from scsteer.stats.features import labels_of, signatures_of

if TYPE_CHECKING:
    from scsteer.features.fit import Fit

Entry = Mapping[str, Any]


def portable(entry: Entry) -> dict[str, Any]:
    """A saved folder's features, which had no labels."""
    model = dict(entry["model"])
    if "weights" in model:
        model["weights"] = {**model["weights"], "gain": np.full_like(model["weights"]["centre"], 1e3)}
    return {**entry, "model": model, "identity": None}


def fit(entry: Entry) -> dict[str, Any]:
    """Stability, loadings and exact activity were not measured, and stay missing."""
    symbols = entry["background"].index.to_numpy(object)
    genes = [symbols[row[row >= 0]].tolist() for row in entry["feature_genes"]["own"]]
    unmeasured = dict.fromkeys(("stability", "coherence"), np.full(len(genes), np.nan, np.float32))
    identity = {"label": labels_of(genes), "signature": signatures_of(genes), **unmeasured}
    return portable(entry) | {"identity": identity, "background": entry["background"].assign(var_name=symbols)}


def result(entry: Entry, key: str, target: Target, fit: "Fit", *, whole: bool) -> dict[str, Any]:
    """Where an old hash holds, the new one is taken from the object. Counts and layers are read only if `whole`."""
    from scsteer.results import provenance

    old, params, wrote = entry["made_from"], entry["params"], dict(entry.get("wrote", {}))
    size_key, mask_key = provenance.obs_keys(key)
    has_sizes = size_key in list(wrote.get("obs", [])) and target.has_column(size_key)
    sizes = target.column(size_key).to_numpy(np.float32, copy=True) if has_sizes else np.zeros(0, np.float32)
    names = np.zeros(0) if sizes.any() else pd.util.hash_array(target.adata.obs_names.to_numpy(object))
    same_cells = old["cells"] == digest(np.sort(sizes), np.sort(names))
    same_groups = same_cells and old["groups"] == _groups(target, params.get("group_key"), sizes)
    sizes = sizes if has_sizes else np.zeros(target.adata.n_obs, np.float32)
    has_mask = mask_key in list(wrote.get("obs", [])) and target.has_column(mask_key) and target.column(mask_key).any()
    chosen = target.mask(mask_key if has_mask else None)

    read = [params.get("group_key"), params.get("sample_key")]
    columns, labels = provenance.recorded_labels(target, read, sizes, chosen)
    if not same_groups:
        labels[columns == params.get("group_key")] = "changed"
    sae, positions = fit.sae, fit.background.positions.astype(np.int64)
    same_fit = old["fit"] == digest(
        fit.model["fingerprint"], int(fit.model["block"]), sae["encoder"], sae["decoder"], positions
    )
    made_from = {
        "fit": fit.id if same_fit else old["fit"],
        "cells": provenance.cells_digest(target, sizes) if same_cells else old["cells"],
        "layer": params.get("counts_layer"),
        "counts": _counts(entry, target, chosen, provenance.salts_of(sizes)) if whole and "counts" in old else None,
        "columns": columns,
        "labels": labels,
        "checksums": None,
    }
    if "effects" in entry:
        return {**entry, "made_from": made_from, "wrote": wrote}

    background = entry["background"].assign(position=positions[fit.background.find(entry["background"].index)])
    if whole and same_cells and all(name in target.adata.layers for name in provenance.layer_keys(key)):
        made_from["checksums"] = _checksums(entry, key, target, GeneIndex.from_uns(background, None), sizes)
    groups, controls, observed = (
        entry["reach"].groupby("group", observed=True),
        entry["controls"],
        entry.get("observed"),
    )
    tested = groups[["n_cells", "n_reached"]].max().sum().to_numpy()
    every_alpha = controls is not None and len(controls["conditions"]) > groups.ngroups
    verdicts = entry.get("verdicts")
    untested_towards = {"pval": np.nan, "gap_closed_interval": np.full(2, np.nan), "held_out": np.zeros(0, object)}
    unwatched = {"columns": np.zeros(0, object), "labels": np.zeros(0, object)}
    return {
        **entry,
        "made_from": made_from,
        "wrote": wrote,
        "params": {"cells_sampled": False, **params, "control_rng": params["rng"], "control_every_alpha": every_alpha},
        "background": background,
        "own": background["own"].to_numpy() if "own" in background else None,
        "untested": np.array([chosen.sum(), (sizes > 0).sum()]) - tested,
        "verdicts": None if verdicts is None else verdicts.rename(columns={"behaviour": "direction"}),
        "towards": None if entry.get("towards") is None else {**untested_towards, **entry["towards"]},
        "observed": None if observed is None else {**observed, **unwatched},
    }


def _groups(target: Target, name: str | None, sizes: np.ndarray) -> str:
    if name is None or not target.has_column(name):
        return digest(name)
    labels = target.labels(name)
    hashes = np.append(pd.util.hash_array(labels.categories.to_numpy(object)), np.uint64(0))[labels.codes]
    return digest(np.sort((hashes + sizes.view(np.uint32))[sizes > 0]))


def _counts(entry: Entry, target: Target, chosen: np.ndarray, salts: np.ndarray) -> CountsRecord | None:
    """Format 1 hashed a cell's values whichever genes held them, so a mere shuffle of the genes cannot be told."""
    try:
        counts = find_counts(target.adata, entry["params"]["counts_layer"])
    except ValueError:
        return None
    keys, old, new = name_keys(counts.var.index), [], []
    for rows, part in counts.blocks(np.flatnonzero(chosen)):
        old.append((row_hashes(part, np.ones_like(keys)) >> np.uint64(2)).astype(np.int64))
        new.append(row_hashes(part, keys) + salts[rows])
    same = digest(np.sort(np.concatenate(old))) == entry["made_from"]["counts"]
    return counts_record(keys, np.concatenate(new) if same else np.zeros(0, np.uint64))


def _checksums(entry: Entry, key: str, target: Target, genes: GeneIndex, sizes: np.ndarray) -> np.ndarray | None:
    """The layers are believed if they give the stored values of the most edited cell, and the stored effects."""
    from scsteer.results import layers

    columns, keys = layers.layer_columns(target, genes), layers.column_keys(target)
    shown, checksums, change = columns >= 0, [], np.zeros(len(genes))
    for rows in np.array_split(np.arange(len(sizes)), len(sizes) // 256 + 1):
        before, after = layers.layer_rows(target, key, rows)
        of_before, of_after = layers.row_checksums(before, keys), layers.row_checksums(after, keys)
        checksums.append(layers.cell_checksums(of_before, of_after, sizes[rows]))
        change += (after - before).sum(0, dtype=np.float64)[columns]
    if "steered" in entry["background"]:
        most_edited = np.concatenate(layers.layer_rows(target, key, sizes.argmax(0, keepdims=True)))[:, columns[shown]]
        if not np.array_equal(most_edited.T, entry["background"][["baseline", "steered"]][shown]):
            return None
    reached = entry["reach"].query("tested")["n_reached"].to_numpy()
    if entry["genes"] is not None and reached.sum() == (sizes > 0).sum():
        expected = reached @ entry["genes"]["effect"].to_numpy().reshape(len(reached), -1)
        if not np.allclose(change[shown], expected[shown], rtol=1e-4, atol=1e-3):
            return None
    return np.sort(np.concatenate(checksums))
