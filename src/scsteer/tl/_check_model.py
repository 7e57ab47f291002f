import numpy as np

from scsteer._docs import shared_parameters
from scsteer._messages import logger
from scsteer.data.cells import Chunk
from scsteer.data.fit import Fit
from scsteer.data.target import Data, Target
from scsteer.models.checks import PROMISES, broken_promises, undeclared
from scsteer.models.registry import as_backbone
from scsteer.workflow.arguments import whole_number
from scsteer.workflow.session import Compute, Inputs, Session
from scsteer.workflow.weights import restore_model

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
        backbone = restore_model(Fit.of(target.adata)["model"], model).cut(block)
        inputs = Inputs.as_fitted(target, layer, gene_symbols)
    else:
        backbone = as_backbone(model).cut(block)
        own_layer = backbone.layer if backbone.layer in target.adata.layers else None
        inputs = Inputs.of(target, layer or own_layer, gene_symbols)
    if fault := undeclared(backbone):
        raise ValueError(f"{type(backbone).__name__} is not a whole Backbone: {fault}.")

    session = Session(inputs, backbone, None, Compute(device))
    cells = _of_all_depths(session, n_cells)
    if broken := broken_promises(session.model, cells.batch(session.machine.device)):
        lines = "".join(f"\n- {promise}: {fault}." for promise, fault in broken.items())
        raise ValueError(f"{backbone.name} breaks {len(broken)} of a Backbone's promises:{lines}")
    n_matched = int((session.cells.columns >= 0).sum())
    logger.info("%s passes: %s.", backbone.name, ", ".join(PROMISES))
    logger.info("%d of its %d genes are in the data.", n_matched, len(backbone.genes))


def _of_all_depths(session: Session, n_cells: int) -> Chunk:
    """Cells from the shallowest to the deepest, so that a model that pads has to."""
    cells = session.cells.read(_spread(session.target.adata.n_obs, max(_CANDIDATES, n_cells)))
    by_depth = np.argsort(cells.n_detected, kind="stable")
    by_depth = by_depth[cells.n_detected[by_depth] > 0]
    if len(by_depth) < 2:
        raise ValueError(
            f"Fewer than two cells have counts for the genes of {session.model.name}, such as "
            f"{session.model.genes[0]!r}. Check its `genes`, the species and gene_symbols=."
        )
    return cells.take(by_depth[_spread(len(by_depth), n_cells)])


def _spread(n: int, at_most: int) -> np.ndarray:
    return np.linspace(0, n - 1, min(n, at_most)).round().astype(np.int64)
