from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from scsteer._docs import shared_parameters
from scsteer.data.cells import Chunk
from scsteer.data.results import Result, claim, merged
from scsteer.data.target import Data, Target
from scsteer.genesets import GeneSetsSpec
from scsteer.models.backbone import State
from scsteer.steering.screen import screen
from scsteer.workflow.arguments import Rng, seed_of
from scsteer.workflow.results.steer import chosen_cells
from scsteer.workflow.results.term_table import chosen_terms
from scsteer.workflow.session import Compute, Inputs, Session
from scsteer.workflow.tasks import Machine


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
    cleared = claim(target, key_added)
    session = Session.resume(Inputs.as_fitted(target, layer, gene_symbols), model, Compute(device, batch_size, client))
    chosen = chosen_cells(session, mask, max_cells, seed)
    positions = session.locate(genes, "genes") if term is None else _genes_of(session, term, gene_sets)

    parts = session.parts(np.flatnonzero(chosen))
    session.announce(chosen.sum(), 4 * chosen.sum())
    tasks = ((session.cells.read(rows),) for rows in parts)
    sums, n_cells = zip(*session.run(_Screen(torch.from_numpy(positions)), tasks, len(parts), "Screening"), strict=True)
    symbols = session.inputs.genes.symbols[session.cells.columns[positions]]
    result = Result.new(
        key_added, session.fit, {"verb": "screen_features", "term": term, "genes": symbols, "rng": seed}
    )
    result["effects"] = np.sum(sums, axis=0) / max(1, sum(n_cells))
    return target.commit(merged(cleared, result.changes(target, None, chosen, {})))


def _genes_of(session: Session, term: str, gene_sets: GeneSetsSpec) -> np.ndarray:
    terms, _ = chosen_terms(gene_sets, session.fit, session.fit.background.iloc[session.present])
    if terms is None:
        raise ValueError(
            f"term={term!r} needs gene sets that match these genes: pass them as gene_sets=, or pass genes=."
        )
    return session.positions[session.present[terms.genes_of(terms.find_one(term))]]


@dataclass(frozen=True)
class _Screen:
    genes: torch.Tensor

    def __call__(self, machine: Machine, chunk: Chunk) -> tuple[np.ndarray, int]:
        def work(state: State, *_: Any) -> np.ndarray:
            return screen(machine.model, machine.sae, state, self.genes.to(machine.device)).numpy()

        cells = chunk.take(np.flatnonzero(chunk.n_detected))
        return sum(machine.map(work, cells), np.zeros(machine.sae.n_features)), len(cells)
