from collections.abc import Mapping
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import zarr
from scipy import sparse

from scsteer._arguments import Compute, Data, Rng, seed_of
from scsteer._constants import DESCRIPTION_FILE, FIT_KEY, SCORES_KEY
from scsteer._docs import shared_parameters
from scsteer.data.target import Target, stored
from scsteer.features.describe import described, fit_changes, has_unrecorded_scores, prepare, unrecorded_scores
from scsteer.features.fit import Fit, Portable, scores_in
from scsteer.features.folder import read_folder
from scsteer.features.model import gene_match
from scsteer.features.sample import Sample
from scsteer.features.weights import restore_model, restore_sae
from scsteer.genesets import GeneSetsSpec
from scsteer.models.backbone import Backbone
from scsteer.models.registry import as_backbone
from scsteer.results.provenance import inherited_by
from scsteer.runner import Runner
from scsteer.sae.autoencoder import SAE
from scsteer.sae.formats import read_sae


@shared_parameters
def load_features(
    adata: Data,
    source: Data | str | PathLike,
    *,
    model: Any = None,
    block: int | None = None,
    gene_sets: GeneSetsSpec | None = "GO_BP",
    mod: str = "rna",
    layer: str | None = None,
    gene_symbols: str | None = None,
    device: str | None = None,
    batch_size: int | None = None,
    client: Any = None,
    rng: Rng = 0,
    copy: bool = False,
) -> Data | None:
    """Score and annotate these cells with features that exist already, and report how well they fit.

    Parameters
    ----------
    {adata}
    source
        An object, or an h5ad, h5mu or zarr file, that has features, a folder from :func:`save_features`, or the files
        of SAELens, sparsify, dictionary_learning or the study.
    model
        The model that the features belong to. Other projects' files need it, as do features of your own model.
    block
        The block, counted from 0, whose output the features split. Other projects' files need it.
    {gene_sets, mod, layer, gene_symbols, device, batch_size, client, rng, copy}

    Returns
    -------
    Sets what :func:`learn_features` sets. Feature numbers and alphas mean what they meant in `source`. scsteer's own
    features keep their `label` and `stability`, and :func:`scsteer.get.features` gives their `carry_over`.
    """
    target, seed = Target.of(adata, mod, copy=copy), seed_of(rng)
    ours, records = _written_by_scsteer(source, mod)
    if ours is None:
        backbone, sae = _foreign(Path(source), model, block)
    elif block is not None and block != ours["model"]["block"]:
        raise ValueError(f"These features belong to block {ours['model']['block']}, not {block}. Leave block out.")
    else:
        backbone, sae = restore_model(ours["model"], model), restore_sae(ours["sae"])
    unrecorded = has_unrecorded_scores(target)
    if unrecorded and target.adata.obsm[SCORES_KEY].shape[1:] != (sae.n_features,):
        raise unrecorded_scores()
    names = {"layer": layer, "gene_symbols": gene_symbols, "batch_key": ours and ours["model"].get("batch_key")}
    counts, genes, params = prepare(target, backbone, gene_sets, verb="load_features", rng=seed, **names)
    runner = Runner.of(target, counts, genes, backbone, Compute(device=device, batch_size=batch_size, client=client))
    sample = Sample.of(counts, genes, None, seed, gene_tokens=backbone.gene_tokens)
    figures = gene_match(runner, sample.survey)
    runner.announce(counts.n_cells, 5 * min(256, len(sample.rows)))
    fit, scores = described(runner, sae, sample, gene_sets, params, figures, source=ours)
    # Scores that these features give again show that the cells descend from the source, whose records then hold here.
    if unrecorded and not _are_alike(scores_in(target.adata), scores):
        raise unrecorded_scores()
    return target.commit(fit_changes(runner, fit, scores, inherited_by(target, records if unrecorded else None)))


def _written_by_scsteer(source: Any, mod: str) -> tuple[Portable | None, Mapping]:
    """The features in `source`, or None for another project's files; and the `uns` around them."""
    if not isinstance(source, str | PathLike):
        adata = Target.of(source, mod).adata
        return Fit.of(adata).portable, {key: stored(adata, key) for key in adata.uns}
    path = Path(source)
    if path.suffix not in (".h5ad", ".h5mu", ".zarr"):
        return read_folder(path) if (path / DESCRIPTION_FILE).exists() else None, {}
    with nullcontext(zarr.open_group(path, mode="r")) if path.suffix == ".zarr" else h5py.File(path) as file:
        place = f"mod/{mod}/uns" if "mod" in file else "uns"
        uns = ad.io.read_elem(file[place]) if place in file else {}
    return Fit.from_uns(uns.get(FIT_KEY)).portable, uns


def _are_alike(present: sparse.csr_array, scores: sparse.csr_matrix) -> bool:
    """Rounding can carry an activation over its threshold, so a few may differ."""
    return abs(present - scores).sum() <= 1e-3 * abs(scores).sum()


def _foreign(path: Path, model: Any, block: int | None) -> tuple[Backbone, SAE]:
    sae = read_sae(path)
    if model is None or block is None:
        raise ValueError(
            f"{path} does not say where in which model it belongs: pass model= and block= (counted from 0)."
        )
    backbone = as_backbone(model).cut(block)
    if sae.width != backbone.width:
        raise ValueError(
            f"The autoencoder has width {sae.width}, but {backbone.name} has {backbone.width}: it is another model's."
        )
    return backbone, sae
