"""From what a user passes as `model=`, or what a file recorded, to a Backbone."""

from collections.abc import Mapping

from scsteer import models
from scsteer._messages import unknown
from scsteer.models.backbone import Backbone

FAMILIES = ("AidoCell", "Geneformer", "ScGPT")
PRETRAINED: dict[str, dict[str, str]] = {
    "aido-cell-3m": {"family": "AidoCell", "source": "genbio-ai/GB.Cell-3M"},
    "aido-cell-10m": {"family": "AidoCell", "source": "genbio-ai/GB.Cell-10M"},
    "aido-cell-100m": {"family": "AidoCell", "source": "genbio-ai/GB.Cell-100M"},
    **{
        f"geneformer-{variant.lower().replace('_', '-')}": {
            "family": "Geneformer",
            "source": "ctheodoris/Geneformer",
            "subfolder": f"Geneformer-{variant}",
        }
        for variant in ("V1-10M", "V2-104M", "V2-104M_CLcancer", "V2-316M")
    },
    "scgpt-human": {"family": "ScGPT", "source": "wanglab/scGPT-human"},
}


def from_source(source: Mapping[str, str]) -> Backbone:
    """Load a pretrained model again. A file can name only these families, so it never chooses what code runs."""
    arguments = dict(source)
    family = arguments.pop("family", None)
    if family not in FAMILIES:
        raise unknown("model family", family, FAMILIES)
    return getattr(models, family).from_pretrained(arguments.pop("source"), **arguments)


def as_backbone(model: object) -> Backbone:
    """A Backbone from a pretrained model's name, a trained scVI model, or a Backbone."""
    if isinstance(model, Backbone):
        return model
    if isinstance(model, str):
        if model.lower() not in PRETRAINED:
            raise unknown("model", model, ["local", *PRETRAINED])
        return from_source(PRETRAINED[model.lower()])
    if any(base.__module__.startswith("scvi.") for base in type(model).__mro__):
        from scsteer.models.scvi import ScVI

        return ScVI(model)
    raise TypeError(
        f"model= takes a model's name, a trained scvi.model.SCVI or a scsteer.models.Backbone, "
        f"not {type(model).__name__}."
    )
