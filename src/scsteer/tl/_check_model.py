import numpy as np

from scsteer._arguments import Data, whole_number
from scsteer._docs import shared_parameters
from scsteer._messages import logger
from scsteer.data.counts import find_counts
from scsteer.data.genes import read_genes
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.features.model import trained_layer
from scsteer.features.weights import resume
from scsteer.models.checks import PROMISES, broken_promises, undeclared
from scsteer.models.registry import as_backbone
from scsteer.runner import Chunk, Runner

_CANDIDATES = 256


@shared_parameters
def check_model(
    adata: Data,
    model: object = None,
    *,
    block: int | None = None,
    n_cells: int = 8,
    mod: str = "rna",
    layer: str | None = None,
    gene_symbols: str | None = None,
    device: str | None = None,
) -> None:
    """Test that a model keeps the promises that steering relies on, on a few of these cells.

    The promises concern shapes, determinism, inputs left unchanged, independence from batching and from padding,
    empty cells, gradients, gene alignment, and `decoder` agreeing with `decode`. They say nothing of how well the
    model predicts. Nothing is written to `adata`.

    Parameters
    ----------
    {adata}
    model
        A :class:`~scsteer.models.Backbone`, a trained scVI model or a pretrained model's name. By default, and for
        `"local"`, the model of the features that `adata` holds.
    block
        Where to cut the model, if not at its own `block`.
    n_cells
        How many cells to run, chosen to differ in depth. They run as one batch, about 20 times over.
    {mod, layer, gene_symbols, device}

    Raises
    ------
    ValueError
        With each promise that is broken, and what usually mends it.
    """
    n_cells, target = whole_number("n_cells", n_cells, least=2), Target.of(adata, mod)
    if model is None or (isinstance(model, str) and model == "local"):
        fitted = resume(target, Fit.of(target.adata), layer, gene_symbols, {"model": model, "device": device})
        backbone, counts, genes = fitted.model.cut(block), fitted.counts, fitted.genes
    else:
        backbone = as_backbone(model).cut(block)
        counts = find_counts(target.adata, layer or trained_layer(target, backbone))
        genes = read_genes(counts.var, gene_symbols)
    if fault := undeclared(backbone):
        raise ValueError(f"{type(backbone).__name__} is not a whole Backbone: {fault}.")

    runner = Runner.of(target, counts, genes, backbone, {"device": device})
    cells = _of_all_depths(runner, n_cells)
    if broken := broken_promises(runner.model, cells.batch(runner.device)):
        lines = "".join(f"\n- {promise}: {fault}." for promise, fault in broken.items())
        raise ValueError(f"{backbone.name} breaks {len(broken)} of a Backbone's promises:{lines}")
    n_matched = len(runner.modelled)
    logger.info("%s passes: %s.", backbone.name, ", ".join(PROMISES))
    logger.info("%d of its %d genes are in the data.", n_matched, len(backbone.genes))


def _of_all_depths(runner: Runner, n_cells: int) -> Chunk:
    """Cells from the shallowest to the deepest, so that a model that pads has to."""
    cells = runner.read(_spread(runner.target.adata.n_obs, max(_CANDIDATES, n_cells)))
    by_depth = np.argsort(cells.n_detected, kind="stable")
    by_depth = by_depth[cells.n_detected[by_depth] > 0]
    if len(by_depth) < 2:
        raise ValueError(
            f"Fewer than two cells have counts for the genes of {runner.model.name}, such as "
            f"{runner.model.genes[0]!r}. Check its `genes`, the species and gene_symbols=."
        )
    return cells.take(by_depth[_spread(len(by_depth), n_cells)])


def _spread(n: int, at_most: int) -> np.ndarray:
    return np.linspace(0, n - 1, min(n, at_most)).round().astype(np.int64)
