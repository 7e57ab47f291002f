"""The Backbone protocol and the models behind it, one file a model."""

from typing import TYPE_CHECKING

from scsteer._lazy import lazy_exports

if TYPE_CHECKING:
    from scsteer.models.aido import AidoCell
    from scsteer.models.backbone import Backbone, Batch, State
    from scsteer.models.geneformer import Geneformer
    from scsteer.models.scgpt import ScGPT

__all__ = ["AidoCell", "Backbone", "Batch", "Geneformer", "ScGPT", "State"]
__getattr__, __dir__ = lazy_exports(
    __name__,
    AidoCell="aido",
    Backbone="backbone",
    Batch="backbone",
    Geneformer="geneformer",
    ScGPT="scgpt",
    State="backbone",
)
