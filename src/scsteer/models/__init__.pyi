from .aido import AidoCell
from .backbone import Backbone, Batch, State
from .geneformer import Geneformer
from .scgpt import ScGPT

__all__ = ["AidoCell", "Backbone", "Batch", "Geneformer", "ScGPT", "State"]
