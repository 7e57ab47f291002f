from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from scsteer._arguments import Data
from scsteer._docs import shared_parameters
from scsteer.data.target import Target, stored
from scsteer.features.fit import Fit
from scsteer.results.provenance import is_result
from scsteer.results.ranking import Ranking
from scsteer.results.result import Result
from scsteer.results.screen import Screen
from scsteer.stats.features import STABLE

_PARTS = ["genes", "terms", "controls", "observed"]


@shared_parameters
def results(adata: Data, *, mod: str = "rna") -> pd.DataFrame:
    """The stored results, indexed by their key.

    Parameters
    ----------
    {adata, mod}

    Returns
    -------
    The `verb` that made each; whether it has `genes`, `terms`, `controls` and an `observed` comparison; and the
    `problem` that keeps it from being read, such as a refit or a subset, which is empty where there is none.
    """
    target, rows = Target.of(adata, mod), {}
    for key, entry in target.adata.uns.items():
        if is_result(entry):
            verb, problem = _verb(target, key), ""
            try:
                result = _read(target, key)
                if isinstance(result, Result):
                    entry = {**entry, "observed": result.current_observed(target)}
            except ValueError as error:
                problem = str(error)
            rows[key] = [verb, *(entry.get(part) is not None for part in _PARTS), problem]
    return pd.DataFrame.from_dict(rows, orient="index", columns=["verb", *_PARTS, "problem"]).rename_axis("key")


@shared_parameters
def parameters(adata: Data, key: str | None = None, *, mod: str = "rna") -> dict[str, Any]:
    """How the features or a result were made, as plain values that hold no file path.

    Parameters
    ----------
    {adata}
    key
        A result's `key_added`. By default the features' own parameters are given, with the figures of their fit.
    {mod}

    Returns
    -------
    Always the `verb`, and the `model` with its `block` and `output`. `gene_sets` is None where no enrichment
    ran. A result that was compared with a measured contrast has that call's parameters as `observed`.
    """
    target = Target.of(adata, mod)
    if key is None:
        return _plain(_of_fit(Fit.of(target.adata)))
    result = _read(target, key)
    if isinstance(result, Screen):
        return _plain(result.params) | {"groupby": None}
    params: dict[str, Any] = dict(result.params)
    params["groupby"] = params.pop("group_key")
    if isinstance(result, Ranking):
        return _plain(params)
    if result.terms is None:
        params["gene_sets"] = None
    observed = result.current_observed(target)
    return _plain(params) | ({} if observed is None else {"observed": _plain(observed["params"])})


def _read(target: Target, key: str) -> Result | Screen | Ranking:
    verb = _verb(target, key) if is_result(target.adata.uns.get(key)) else None
    if verb == "rank_features":
        return Ranking.of(target, key)
    return Screen.of(target, key) if verb == "screen_features" else Result.of(target, key)


def _verb(target: Target, key: str) -> str:
    return stored(target.adata, key).get("params", {}).get("verb", "")


def _of_fit(fit: Fit) -> dict[str, Any]:
    model, sae, stability = fit.model, fit.sae, fit.identity["stability"]
    return {
        "model": model["name"],
        "block": model["block"],
        "output": model["output"],
        "gene_tokens": model["gene_tokens"],
        "fingerprint": model["fingerprint"],
        "revision": (model["source"] or {}).get("revision"),
        "width": sae["decoder"].shape[1],
        "n_features": fit.n_features,
        "n_stable": int((stability >= STABLE).sum()) if np.isfinite(stability).all() else None,
        "k": sae["k"],
        "n_genes": len(fit.background),
        **fit.params,
        "gene_sets": None if fit.gene_sets is None else fit.params["gene_sets"],
        **fit.fit,
        "version": fit.version,
    }


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in values.items()}
