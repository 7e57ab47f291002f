from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import Any

import anndata as ad
import h5py
import zarr

from scsteer._docs import shared_parameters
from scsteer.data.fit import FIT_KEY, Fit
from scsteer.data.target import Data, Target
from scsteer.genesets import GeneSetsSpec
from scsteer.models.backbone import Backbone
from scsteer.models.registry import as_backbone
from scsteer.sae.autoencoder import SAE
from scsteer.sae.formats import read_sae
from scsteer.workflow.arguments import Rng, seed_of
from scsteer.workflow.fitting.fit import fitted, prepare
from scsteer.workflow.fitting.model import gene_match
from scsteer.workflow.fitting.sample import Sample
from scsteer.workflow.session import Compute, Session
from scsteer.workflow.weights import DESCRIPTION_FILE, read_folder, restore_model, restore_sae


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
    entry = _own_entry(source, mod)
    if entry is None:
        backbone, sae = _foreign(Path(source), model, block)
    elif block is not None and block != entry["model"]["block"]:
        raise ValueError(f"These features belong to block {entry['model']['block']}, not {block}. Leave block out.")
    else:
        backbone, sae = restore_model(entry["model"], model), restore_sae(entry["sae"])
    inputs, params = prepare(
        target, backbone, layer, gene_symbols, gene_sets, entry and entry["model"].get("batch_key")
    )
    session = Session(inputs, backbone, sae, Compute(device, batch_size, client))
    sample = Sample.of(inputs, None, seed, gene_tokens=backbone.gene_tokens)
    figures = gene_match(session, sample.survey)
    session.announce(target.adata.n_obs, 5 * min(256, len(sample.rows)))
    params |= {"verb": "load_features", "rng": seed}
    return target.commit(fitted(session, sample, gene_sets, params, figures, source=entry))


def _own_entry(source: Any, mod: str) -> Any:
    """The stored fit in anything that scsteer wrote, or None for another project's files."""
    if not isinstance(source, str | PathLike):
        return Fit.of(Target.of(source, mod).adata).entry
    path = Path(source)
    if path.suffix in (".h5ad", ".h5mu", ".zarr"):
        with nullcontext(zarr.open_group(path, mode="r")) if path.suffix == ".zarr" else h5py.File(path) as file:
            place = f"mod/{mod}/uns/{FIT_KEY}" if "mod" in file else f"uns/{FIT_KEY}"
            return Fit.of(ad.AnnData(uns={FIT_KEY: ad.io.read_elem(file[place])} if place in file else {})).entry
    return read_folder(path) if (path / DESCRIPTION_FILE).exists() else None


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
