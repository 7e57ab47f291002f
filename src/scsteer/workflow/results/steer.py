"""A steering run from start to finish: the one road of `steer_feature`, `sweep` and `steer_towards`."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from scsteer import __version__
from scsteer._messages import warn
from scsteer.data.fit import MODELLED_KEY
from scsteer.data.results import Result, claim, digest, merged
from scsteer.data.target import Changes, Target
from scsteer.data.terms import pack
from scsteer.genesets import GeneSetsSpec
from scsteer.models.devices import check_memory
from scsteer.stats.sampling import at_most
from scsteer.stats.sweep import NEUTRAL, USABLE_DISTANCE
from scsteer.workflow.arguments import Rng, as_list, one_of, seed_of, whole_number
from scsteer.workflow.fitting.fit import modelled
from scsteer.workflow.results.conclusions import carried_over, conclude, distance_from_probe, programme_of
from scsteer.workflow.results.controls import DEFAULT_CONTROLS, add_controls, check_controls_fit
from scsteer.workflow.results.design import Design
from scsteer.workflow.results.experiment import Experiment
from scsteer.workflow.results.gene_table import add_gene_table
from scsteer.workflow.results.layers import Spreader, into_memory
from scsteer.workflow.results.store import Store
from scsteer.workflow.results.tally import Tally
from scsteer.workflow.results.term_table import chosen_terms
from scsteer.workflow.session import Session

Out = str | PathLike | None


def edit_params(
    session: Session, features: list, alphas: np.ndarray, mode: str, at_genes: Any, n_controls: int | None, rng: Rng
) -> dict[str, Any]:
    """The checked parameters of the edits; `alphas` is (edits, features)."""
    default_controls = 0 if session.model.gene_tokens else DEFAULT_CONTROLS
    return {
        "features": session.fit.check_features(features),
        "alphas": alphas.astype(np.float64),
        "mode": one_of("mode", mode, tuple(NEUTRAL)),
        "at_genes": None if at_genes is None else np.array([str(gene) for gene in as_list(at_genes)], object),
        "n_controls": default_controls if n_controls is None else whole_number("n_controls", n_controls, least=0),
        "enrichment": "ora",
        "n_genes": 100,
        "rng": seed_of(rng),
    }


def chosen_cells(session: Session, mask: Any, max_cells: int | None, seed: int) -> np.ndarray:
    chosen = session.target.mask(mask)
    if max_cells is None:
        return chosen
    rows = at_most(np.flatnonzero(chosen), whole_number("max_cells", max_cells), np.random.default_rng(seed))
    return np.isin(np.arange(len(chosen)), rows)


def check_out(target: Target, out: Out) -> None:
    n_cells, n_genes = target.adata.shape
    if out == "memory":
        check_memory(
            8 * n_cells * n_genes,
            f"Two layers of {n_cells:,} cells and {n_genes:,} genes",
            'Pass out=None for the tables alone or out="steered.zarr" to write the layers to disk, or '
            "subset the cells.",
        )
    elif out is not None and not (isinstance(out, str | PathLike) and Path(out).suffix == ".zarr"):
        raise ValueError(f'out={out!r} is not "memory", None, or a path that ends in ".zarr".')


def steer(
    session: Session,
    key: str,
    params: Mapping[str, Any],
    chosen: np.ndarray,
    gene_sets: GeneSetsSpec | Result | None,
    out: Out,
    extra: Mapping[str, Any] | None = None,
) -> Changes:
    """All the changes that store a new result. Its gene sets may be those of an earlier result."""
    target, fit = session.target, session.fit
    cleared = claim(target, key)
    check_out(target, out)
    result = Result.new(key, fit, {**params, "version": __version__})
    result.set_params(counts_layer=session.inputs.layer, gene_symbols=session.inputs.gene_symbols)
    result.entry.update(extra or {})
    experiment = Experiment(session, result.params, Design(target, result.params, chosen))
    _describe_genes(result, experiment, gene_sets)
    _check_tables_fit(result, experiment.design)

    job, store = experiment.job(layers=out is not None), None
    layers: dict[str, np.ndarray] = {}
    rows = np.flatnonzero(chosen | (out is not None))
    session.announce(len(rows), len(rows) + chosen.sum() * len(experiment.edits))
    spreader = Spreader.of(session, job.genes.numpy())
    if out is None:
        tally = Tally.joined(experiment.run(job, session.parts(rows), "Steering"))
    elif out == "memory":
        tally, layers = into_memory(
            key, target.adata.shape, spreader, experiment.run(job, session.parts(rows), "Steering")
        )
    else:
        store = Store(Path(out), experiment, result)
        if store.is_finished:
            return merged(cleared, store.stored_changes(), {"var": {MODELLED_KEY: modelled(session)}})
        tally = store.fill(job, spreader)

    sizes = np.zeros((len(experiment.edits), target.adata.n_obs), np.float32)
    sizes[:, tally.rows] = tally.sizes
    result["made_from"]["counts"] = digest(np.sort(tally.marks[chosen[tally.rows]]))
    result["distances"] = _distances(tally)
    try:
        _check_outcome(result, tally)
    except ValueError:
        if store is not None:
            store.discard()
        raise
    _analyse(result, experiment, tally, sizes, layers, spreader)
    changes = merged(result.changes(target, sizes.max(0), chosen, layers), {"var": {MODELLED_KEY: modelled(session)}})
    if store is not None:
        store.finish(changes)
    return merged(cleared, changes)


def _describe_genes(result: Result, experiment: Experiment, gene_sets: GeneSetsSpec | Result | None) -> None:
    """The tested genes, their terms and a sweep's programme: all that can be refused before any cell is run."""
    session, fit = experiment.session, experiment.session.fit
    background = fit.background.iloc[session.present][["gene_ids"]]
    var_names = session.inputs.counts.var.index.to_numpy(object)
    background = background.assign(var_name=var_names[session.cells.columns[experiment.tested]])
    result["background"] = background.assign(own=experiment.edited_genes) if fit.gene_tokens else background
    if isinstance(gene_sets, Result):
        terms = carried_over(gene_sets, background, fit["params"]["species"])
    else:
        terms, name = chosen_terms(gene_sets, fit, background)
        result.set_params(gene_sets=name)
    result["gene_sets"] = pack(terms)
    if result.is_sweep:
        result["programme"] = pack(
            programme_of(fit, result.params["features"][0], result.params["term"], terms, background)
        )


def _check_tables_fit(result: Result, design: Design) -> None:
    n_edits, n_groups, n_strata = (
        len(result.params["alphas"]),
        len(design.groups.categories),
        len(pd.unique(design.strata)),
    )
    check_memory(
        len(result["background"]) * n_edits * (60 * n_strata + 200 * n_groups),
        f"The tables of {n_edits:,} alphas in {n_strata:,} groups and samples",
        "Use a column with fewer values for groupby or sample_key, or fewer alphas.",
    )
    check_controls_fit(result, design, n_edits=1)


def _distances(tally: Tally) -> np.ndarray:
    """For each edit, how many times as far from real cells its cells end as they began; 1 if it reached none."""
    ratios = np.ones(len(tally.sizes))
    for edit, reached in enumerate(~np.isnan(tally.distances[1:])):
        if reached.any() and 0 < (before := np.median(tally.distances[0, reached])) < np.inf:
            ratios[edit] = np.median(tally.distances[1 + edit, reached]) / before
    return ratios


def _check_outcome(result: Result, tally: Tally) -> None:
    params, silent = result.params, result.params["features"][~tally.fired.any(1)].tolist()
    neutral = (params["alphas"] == NEUTRAL[params["mode"]]).all()
    if params["mode"] == "scale" and silent:
        message = (
            f"Feature {', '.join(map(str, silent))} is silent in all chosen cells, and scaling cannot switch it on: "
            'use mode="add".'
        )
        if len(silent) == len(params["features"]):
            raise ValueError(message)
        warn(message)
    if not neutral and not tally.sizes.any():
        raise ValueError(
            "The edit reaches no token of the chosen cells. Choose other genes with at_genes=, or use "
            'mode="add" where the feature is silent.'
        )
    if not all(np.isfinite(sums).all() for moments in tally.moments for sums in moments.sums.values()):
        raise ValueError(
            f"{params['model']} gave values that are not finite at alpha = {params['alphas'].ravel().tolist()}. "
            "Use a smaller alpha."
        )
    if not result.is_sweep and result["distances"][0] > USABLE_DISTANCE:
        warn(
            f"At this alpha the steered cells are {result['distances'][0]:.1f} times as far from real cells "
            "as they were, which is outside the usable range. ss.tl.sweep gives the usable alphas."
        )


def _analyse(
    result: Result, experiment: Experiment, tally: Tally, sizes: np.ndarray, layers: dict, spreader: Spreader
) -> None:
    stored = spreader.reader(layers, len(experiment.tested))
    if layers:
        result["background"] = result["background"].assign(**spreader.witness(layers, sizes[0], len(experiment.tested)))
    values = experiment.values if stored is None else stored.values
    add_gene_table(result, experiment.design, tally.moments, sizes, values, stored=stored is not None)
    result["controls"] = None
    if result["genes"] is not None:
        probe = distance_from_probe(result.params["alphas"][:, 0], NEUTRAL[result.params["mode"]]).argmin()
        add_controls(result, experiment, sizes[probe] > 0, [int(probe)], result.params["rng"])
    conclude(result)
