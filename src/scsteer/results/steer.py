"""A steering run from start to finish: the one road of `steer_feature`, `sweep` and `steer_towards`."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from scsteer import __version__
from scsteer._arguments import Compute, Out, as_list, one_of, whole_number
from scsteer._constants import MODELLED_KEY, NEUTRAL
from scsteer._messages import warn
from scsteer.data.checksums import counts_record
from scsteer.data.counts import own_totals
from scsteer.data.genes import GeneIndex
from scsteer.data.target import Changes, Target
from scsteer.features.fit import Fit
from scsteer.features.lookup import find_features
from scsteer.features.weights import restore_sae
from scsteer.genesets import GeneSets, GeneSetsSpec
from scsteer.models.backbone import LOG_EXPRESSION
from scsteer.models.devices import check_memory
from scsteer.results.controls import DEFAULT_CONTROLS, check_controls_fit, with_controls
from scsteer.results.layers import Layout, Values, column_keys
from scsteer.results.provenance import Provenance, cells_digest, claim, layer_keys, obs_keys, recorded_labels, salts_of
from scsteer.results.result import TESTS_OF_CELLS, EditSettings, Result, TestSettings, Towards
from scsteer.results.run import SteerJob, Tally, edits_of, model_values, tested_genes
from scsteer.results.store import open_store
from scsteer.results.tables import StoredValues, check_design, strata_of, sums_of, with_gene_table
from scsteer.results.terms import chosen_terms, concluded, with_terms
from scsteer.runner import Runner
from scsteer.stats.sweep import USABLE_DISTANCE
from scsteer.steering.edits import Edit

_MEASURED_CELLS, _ENOUGH_CELLS = 1000, 200


def named_features(
    target: Target, fit: Fit, names: list, mask: object, mode: str, compute: Compute
) -> tuple[np.ndarray, list[str]]:
    """The other modes switch a feature on where it is silent, so only scaling looks in the chosen cells."""
    return find_features(target, fit, names, target.mask(mask) if mode == "scale" else None, compute)


def edit_settings(
    fit: Fit,
    verb: str,
    features: np.ndarray,
    alphas: np.ndarray,
    *,
    mode: str,
    at_genes: object,
    seed: int,
    layer: str | None,
    gene_symbols: str | None,
    cells: str | None,
    term: str | None = None,
) -> EditSettings:
    """A verb's checked arguments; `alphas` is (edits, features)."""
    return EditSettings(
        verb=verb,
        features=features,
        alphas=alphas.astype(np.float64),
        mode=one_of("mode", mode, tuple(NEUTRAL)),
        at_genes=None if at_genes is None else np.array([str(gene) for gene in as_list(at_genes)], object),
        rng=seed,
        counts_layer=layer or fit.params["layer"],
        gene_symbols=gene_symbols or fit.params["gene_symbols"],
        model=fit.model["name"],
        block=fit.model["block"],
        output=fit.model["output"],
        version=__version__,
        term=term,
        cells=cells,
    )


def first_test(
    runner: Runner, fit: Fit, test: TestSettings, gene_sets: GeneSetsSpec | None, n_controls: int | None, seed: int
) -> tuple[TestSettings, GeneSets | None]:
    """A new result's test with its controls, and its gene sets."""
    if test.sample_key is not None and test.method in TESTS_OF_CELLS:
        warn(f'{test.method!r} tests cells and ignores sample_key. Use "paired" or "deseq2" to test samples.')
    default = 0 if fit.gene_tokens else DEFAULT_CONTROLS
    n_controls = default if n_controls is None else whole_number("n_controls", n_controls, least=0)
    sets, name = chosen_terms(gene_sets, fit, tested_genes(runner, fit))
    return replace(test, gene_sets=name, n_controls=n_controls, control_rng=seed), sets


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
    runner: Runner,
    fit: Fit,
    key: str,
    edit: EditSettings,
    test: TestSettings,
    *,
    chosen: np.ndarray,
    gene_sets: GeneSets | None,
    out: Out,
    programme: GeneSets | None = None,
    towards: Towards | None = None,
) -> tuple[Result, Changes]:
    """A new result, and the changes to the object's layers and columns that go with it."""
    target, genes, edits = runner.target, tested_genes(runner, fit), edits_of(runner, fit, edit)
    changes = claim(target, key)
    check_out(target, out)
    codes, strata = planned_strata(target, edit, test, chosen, len(genes))
    job, sources = main_job(runner, fit, edits, test, chosen, layers=out is not None)
    is_expression = out is not None and edit.output == LOG_EXPRESSION
    layout = Layout(sources, own_totals(target.adata, runner.counts, runner.modelled.in_var) if is_expression else None)
    # Layers on another scale than the model's are an output only.
    can_be_read = out is not None and layout.totals is None
    rows = np.flatnonzero(chosen | (out is not None))
    runner.announce(len(rows), len(rows) + chosen.sum() * len(edits), _way_round(len(rows), out))
    changes["var"] = {MODELLED_KEY: np.isin(np.arange(target.adata.n_vars), runner.modelled.in_var)}

    on_disk = out is not None and out != "memory"
    signed = (key, edit, test, gene_sets, codes, strata, layout)
    with open_store(Path(out), runner, fit, *signed) if on_disk else nullcontext() as store:  # type: ignore[arg-type]
        if store is not None and store.is_finished:
            result, columns = store.finished(fit)
            return result, changes | {"obs": changes["obs"] | columns}
        layers: dict[str, np.ndarray] = {}
        if store is not None:
            tally = store.fill(job, restore_sae(fit.sae), layout, codes)
        else:
            layers = {name: np.empty(target.adata.shape, np.float32) for name in layer_keys(key) if out == "memory"}
            tallies = runner.map(job, restore_sae(fit.sae), runner.parts(rows, dense=bool(layers)), "Steering", codes)
            tally = Tally.joined(_drained(tallies, list(layers.values()), layout))
        _check_outcome(edit, tally)

        sizes = np.zeros(target.adata.n_obs, np.float32)
        sizes[tally.rows] = tally.sizes.max(0)
        size_key, mask_key = obs_keys(key)
        columns = {size_key: sizes} | ({} if chosen.all() else {mask_key: chosen})
        provenance = provenance_of(
            runner,
            fit,
            key,
            edit.counts_layer,
            marks=(tally.marks + salts_of(sizes[tally.rows]))[chosen[tally.rows]],
            chosen=chosen,
            columns=columns,
            read=(test.group_key, test.sample_key),
            layers=list(layers),
            checksums=np.sort(tally.checksums) if can_be_read else None,
        )
        own = _own_genes(fit, edits[0], genes) if fit.gene_tokens else None
        sums = sums_of(tally.moments, test, strata)
        result = Result(provenance, edit, test, genes, own, gene_sets, programme, _distances(tally), sums, towards)
        result = analysed(
            result, runner, fit, sizes, partial(_fresh_values, list(layers.values()) * can_be_read, genes)
        )
        if not result.is_sweep and result.distances[0] > USABLE_DISTANCE:
            warn(
                f"At this alpha the steered cells are {result.distances[0]:.1f} times as far from real cells as they "
                "were, which is outside the usable range. ss.tl.sweep gives the usable alphas."
            )
        if store is not None:
            store.finish(fit, result, columns, changes["var"])
    return result, changes | {"obs": changes["obs"] | columns, "layers": changes["layers"] | layers}


def planned_strata(
    target: Target, edit: EditSettings, test: TestSettings, chosen: np.ndarray, n_genes: int
) -> tuple[np.ndarray, pd.DataFrame]:
    """The strata, after all that can be refused before any cell is run."""
    codes, strata = strata_of(target, test, chosen)
    check_design(edit, test, strata)
    n_edits, n_groups = len(edit.alphas), len(strata["group"].cat.categories)
    check_memory(
        n_genes * n_edits * (100 * len(strata) + 200 * n_groups),
        f"The tables of {n_edits:,} alphas in {len(strata):,} groups and samples",
        "Use a column with fewer values for groupby or sample_key, or fewer alphas.",
    )
    check_controls_fit(test, n_genes, n_groups, n_edits)
    return codes, strata


def main_job(
    runner: Runner, fit: Fit, edits: list[Edit], test: TestSettings, chosen: np.ndarray, *, layers: bool
) -> tuple[SteerJob, np.ndarray]:
    """The job, and for each column of `var` its place among the decoded genes, or one past the last.

    It decodes the tested genes, the rest of the fit's, and for layers all the others.
    """
    tested, modelled = tested_genes(runner, fit).positions, runner.modelled
    sketched = np.concatenate([tested, np.setdiff1d(fit.background.positions, tested)])
    genes = np.concatenate([sketched, np.setdiff1d(modelled.positions, sketched)]) if layers else sketched
    sources, shown = np.full(runner.target.adata.n_vars, len(genes)), modelled.in_var >= 0
    keys = None
    if layers:
        sources[modelled.in_var[shown]] = pd.Index(genes).get_indexer(modelled.positions[shown])
        keys = np.zeros(len(genes) + 1, np.uint32)
        keys[sources] = column_keys(runner.target)
    job = SteerJob(
        edits,
        genes,
        len(tested),
        pseudobulk=test.sample_key is not None and runner.model.output == LOG_EXPRESSION,
        keep_outputs=layers,
        layer_keys=None if keys is None else keys[:-1],
        reference=fit.reference,
        n_sketched=len(sketched),
        share=_MEASURED_CELLS / chosen.sum(),
    )
    return job, sources


def provenance_of(
    runner: Runner,
    fit: Fit,
    key: str,
    layer: str | None,
    *,
    marks: np.ndarray,
    chosen: np.ndarray,
    columns: dict[str, np.ndarray],
    read: Sequence[str | None] = (),
    layers: Sequence[str] = (),
    checksums: np.ndarray | None = None,
) -> Provenance:
    """Of a result that writes these `obs` `columns` and `layers`, and has `read` other columns."""
    target = runner.target
    sizes = columns.get(obs_keys(key)[0], np.zeros(len(chosen), np.float32))
    names, labels = recorded_labels(target, [*read, *runner.covariates], sizes, chosen)
    wrote = {slot: np.array(own, object) for slot, own in (("obs", list(columns)), ("layers", layers)) if own}
    counts = counts_record(runner.gene_keys, marks)
    return Provenance(key, fit.id, cells_digest(target, sizes), layer, counts, names, labels, checksums, wrote)


def analysed(result: Result, runner: Runner, fit: Fit, sizes: np.ndarray, stored: StoredValues) -> Result:
    """The result with all that follows from its sums, and with its controls."""
    result = with_gene_table(result, runner.target, sizes, stored, partial(model_values, runner, fit, result.edit))
    return concluded(with_terms(with_controls(result, runner, fit, sizes)))


def _way_round(n_cells: int, out: Out) -> str:
    if n_cells <= 2 * _ENOUGH_CELLS:
        return ""
    why, options = ("", "") if out is None else (f"The layers need all {n_cells:,} cells. ", " and out=None")
    return f" {why}With max_cells={_ENOUGH_CELLS}{options}, the tables take 1/{n_cells / _ENOUGH_CELLS:.0f} of that."


def _drained(tallies: Iterable[Tally], layers: list[np.ndarray], layout: Layout) -> Iterator[Tally]:
    for tally in tallies:
        if layers:
            layout.fill(layers[0], layers[1], tally.outputs)
        yield replace(tally, outputs=[])


def _fresh_values(layers: list[np.ndarray], genes: GeneIndex, rows: np.ndarray) -> Values | None:
    if not layers or (genes.in_var < 0).any():
        return None
    return layers[1][rows].take(genes.in_var, 1), layers[0][rows].take(genes.in_var, 1)


def _own_genes(fit: Fit, edit: Edit, genes: GeneIndex) -> np.ndarray:
    """Which genes are the edit's own: those that it is confined to, or else its features' own."""
    if edit.where is not None:
        return edit.where.any(1).numpy()[genes.positions]
    own = np.array([gene for feature in edit.features.tolist() for gene in fit.own_genes[feature]], int)
    return np.isin(genes.positions, fit.background.positions[own])


def _distances(tally: Tally) -> np.ndarray:
    """For each edit, how many times as far from real cells its cells end as they began; 1 if it reached none."""
    ratios = np.ones(len(tally.sizes))
    for edit, reached in enumerate(~np.isnan(tally.distances[1:])):
        if reached.any() and 0 < (before := np.median(tally.distances[0, reached])) < np.inf:
            ratios[edit] = np.median(tally.distances[1 + edit, reached]) / before
    return ratios


def _check_outcome(edit: EditSettings, tally: Tally) -> None:
    silent = edit.features[~tally.fired.any(1)].tolist()
    neutral = (edit.alphas == NEUTRAL[edit.mode]).all()
    if edit.mode == "scale" and silent:
        message = (
            f"Feature {', '.join(map(str, silent))} is silent in all chosen cells, and scaling cannot switch it on: "
            'use mode="add".'
        )
        if len(silent) == len(edit.features):
            raise ValueError(message)
        warn(message)
    if not neutral and not tally.sizes.any():
        raise ValueError(
            "The edit reaches no token of the chosen cells. Choose other genes with at_genes=, or use "
            'mode="add" where the feature is silent.'
        )
    if not all(np.isfinite(sums).all() for moments in tally.moments for sums in moments.sums.values()):
        raise ValueError(
            f"{edit.model} gave values that are not finite at alpha = {edit.alphas.ravel().tolist()}. "
            "Use a smaller alpha."
        )
