from os import PathLike
from pathlib import Path

from scsteer._arguments import Data
from scsteer._docs import shared_parameters
from scsteer.data.target import Target
from scsteer.features.fit import Fit
from scsteer.features.folder import write_folder


@shared_parameters
def save_features(adata: Data, folder: str | PathLike, *, mod: str = "rna") -> None:
    """Save the features and labels, with the local model or a pretrained model's source, to load elsewhere.

    Parameters
    ----------
    {adata}
    folder
        Where to write `scsteer.safetensors` and `scsteer.json`. Neither holds a cell or any code.
    {mod}
    """
    write_folder(Fit.of(Target.of(adata, mod).adata).portable, Path(folder))
