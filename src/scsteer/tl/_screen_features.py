from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from scsteer._arguments import Compute, Data, Rng, seed_of
from scsteer._docs import shared_parameters
from scsteer.data.genes import GeneIndex
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.features.weights import restore_sae, resume
from scsteer.genesets import GeneSetsSpec
from scsteer.models.backbone import Backbone
from scsteer.models.devices import Batcher
from scsteer.results.chosen import chosen_cells
from scsteer.results.provenance import claim, obs_keys
from scsteer.results.run import tested_genes
from scsteer.results.screen import Screen, ScreenParams
from scsteer.results.steer import provenance_of
from scsteer.results.terms import chosen_terms
from scsteer.runner import Chunk
from scsteer.sae.autoencoder import SAE
from scsteer.steering.screen import screen


@shared_parameters
def screen_features(
    adata: Data,
    *,
    term: str | None = None,
    genes: str | Sequence[str] | None = None,
    mask: Any = None,
    max_cells: int | None = None,
    gene_sets: GeneSetsSpec = "auto",
    key_added: str = "screen",
    mod: str = "rna",
    layer: str | None = None,
    gene_symbols: str | None = None,
    model: Any = None,
    device: str | None = None,
    batch_size: int | None = None,
    client: Any = None,
    rng: Rng = 0,
    copy: bool = False,
) -> Data | None:
    """Find how much scaling each feature would move a term or some genes, from one backward pass a batch.

    Parameters
    ----------
    {adata}
    term
        The term, by name or id, whose genes are watched.
    genes
        Or the genes themselves.
    {mask, max_cells}
    gene_sets
        Where `term` is looked up. `"auto"` takes those that annotated the features.
    {key_added, mod, layer, gene_symbols, model, device, batch_size, client, rng, copy}

    Returns
    -------
    Sets `uns[key_added]`. `ss.get.features(adata, key=key_added)` gives each feature's `effect`: the slope, against its
    alpha at 1, of the genes' mean output over the chosen cells.
    """
    if (term is None) == (genes is None):
        raise ValueError("Give either term or genes.")
    target, seed = Target.of(adata, mod, copy=copy), seed_of(rng)
    fit, compute = Fit.of(target.adata), Compute(model=model, device=device, batch_size=batch_size, client=client)
    cleared = claim(target, key_added)
    runner = resume(target, fit, layer, gene_symbols, compute)
    chosen, cells = chosen_cells(target, mask, max_cells, seed)
    if genes is not None:
        watched = runner.modelled.take(runner.modelled.rows_of(genes, "in genes, among those that the model covers"))
    else:
        watched = _genes_of(str(term), gene_sets, fit, tested_genes(runner, fit))

    runner.announce(chosen.sum(), 4 * chosen.sum())
    job, parts = partial(_screen, watched.positions), runner.parts(np.flatnonzero(chosen))
    sums, n_cells, marks = zip(*runner.map(job, restore_sae(fit.sae), parts, "Screening"), strict=True)
    columns = {} if chosen.all() else {obs_keys(key_added)[1]: chosen}
    provenance = provenance_of(
        runner,
        fit,
        key_added,
        layer or fit.params["layer"],
        marks=np.concatenate(marks),
        chosen=chosen,
        columns=columns,
    )
    params = ScreenParams(
        verb="screen_features",
        term=term,
        genes=watched.symbols,
        cells=cells,
        rng=seed,
        model=fit.model["name"],
        block=fit.model["block"],
        output=fit.model["output"],
    )
    result = Screen(provenance, params, np.sum(sums, axis=0) / max(1, sum(n_cells)))
    return target.commit(cleared, {"obs": dict(columns), "uns": {key_added: result.to_uns()}})


def _genes_of(term: str, gene_sets: GeneSetsSpec, fit: Fit, genes: GeneIndex) -> GeneIndex:
    terms, _ = chosen_terms(gene_sets, fit, genes)
    if terms is None:
        raise ValueError(
            f"term={term!r} needs gene sets that match these genes: pass them as gene_sets=, or pass genes=."
        )
    return genes.take(terms.genes_of(terms.find_one(term)))


def _screen(
    positions: np.ndarray, model: Backbone, sae: SAE, batcher: Batcher, chunk: Chunk
) -> tuple[np.ndarray, int, np.ndarray]:
    genes, cells = (
        torch.tensor(positions, dtype=torch.int64, device=batcher.device),
        chunk.take(np.flatnonzero(chunk.n_detected)),
    )
    slopes = cells.encoded(model, batcher, lambda state, _: screen(model, sae, state, genes).numpy())
    return sum(slopes, np.zeros(sae.n_features)), len(cells), chunk.marks
