"""Finding a pretrained model's files, in a folder or on the Hugging Face Hub, and loading them strictly."""

import errno
import re
from collections.abc import Callable, Mapping
from itertools import pairwise
from os import PathLike
from pathlib import Path

from torch import Tensor, nn

from scsteer.sae.weights import check_weights, read_weights

__all__ = ["OFFLINE_ADVICE", "check_cache", "fetch", "load_strictly", "pinned", "read_weights", "recorded"]

OFFLINE_ADVICE = "Run `scsteer download MODEL` on a machine with a network and copy its cache here"
_DISK_ERRORS = (errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.ENOTDIR, errno.EEXIST, errno.ENOENT)
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
# Upstream moves and replaces files. No commit is known for GB.Cell-3M and GB.Cell-10M.
_REVISIONS = {
    "ctheodoris/geneformer": "05fcbeb8a27d49e0a7a4349152202ee2c1cbfd28",
    "wanglab/scgpt-human": "a24c237737a40f3720f75abb555489e9fe753be6",
    "genbio-ai/gb.cell-100m": "a983b388e1025860f2c413ecef60e76078253c24",
}


def pinned(source: str | PathLike[str], revision: str | None, name: str, subfolder: str | None = None) -> str | None:
    """The commit to take all of a Hub model's files from: that of its file `name`. None for a folder."""
    if Path(source).expanduser().is_dir():
        return None
    parts = fetch(source, name, subfolder=subfolder, revision=revision).parts
    return next(
        (commit for folder, commit in pairwise(parts) if folder == "snapshots"),
        revision or _REVISIONS.get(str(source).lower()),
    )


def recorded(source: str | PathLike[str]) -> str:
    """What finds `source` again from anywhere: a folder's absolute path, or a Hub id as it is."""
    folder = Path(source).expanduser()
    return str(folder.resolve()) if folder.is_dir() else str(source)


def fetch(
    source: str | PathLike[str], *filenames: str, subfolder: str | None = None, revision: str | None = None
) -> Path:
    """The first of `filenames` that `source` has, where `source` is a folder or a Hub id.

    A file that has been downloaded is used as it is, without the network.
    """
    folder = Path(source).expanduser()
    names = [f"{subfolder}/{name}" if subfolder else name for name in filenames]
    if folder.is_dir():
        found = next((folder / name for name in names if (folder / name).is_file()), None)
    elif folder.is_file():
        raise NotADirectoryError(f"{source} is a file: pass the model's folder, {folder.parent}.")
    elif isinstance(source, str) and _HUB_ID.fullmatch(source):
        found = _from_hub(source, names, revision or _REVISIONS.get(source.lower()))
    else:
        raise FileNotFoundError(f"There is no folder {source}. Pass a model's folder, or a Hub id like 'owner/name'.")
    if found is None:
        raise FileNotFoundError(
            f"{source} has no {' or '.join(names)}. Pass a folder or Hub id that holds the whole model; "
            "`scsteer download MODEL` fetches a published one."
        )
    return found


def _from_hub(repository: str, names: list[str], revision: str | None) -> Path | None:
    import huggingface_hub as hub
    from huggingface_hub.errors import (
        EntryNotFoundError,
        LocalEntryNotFoundError,
        RepositoryNotFoundError,
        RevisionNotFoundError,
    )

    for name in names:
        if isinstance(cached := hub.try_to_load_from_cache(repository, name, revision=revision), str):
            return Path(cached)
    try:
        for name in _listed(repository, names, revision):
            try:
                return Path(hub.hf_hub_download(repository, name, revision=revision))
            except EntryNotFoundError as error:
                if isinstance(error, LocalEntryNotFoundError):
                    raise
        return None
    except RepositoryNotFoundError as error:
        raise FileNotFoundError(
            f"{repository} is neither a folder nor a model that you can read on the Hugging Face Hub. "
            "Check the spelling, or run `hf auth login` if it is private or gated."
        ) from error
    except RevisionNotFoundError as error:
        raise FileNotFoundError(
            f'{repository} has no revision {revision!r}. Pass revision="main" for the newest.'
        ) from error
    except Exception as error:  # the Hub's HTTP client, and so its errors, differ between releases
        check_cache(error, "HF_HOME")
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ConnectionError(
            f"Could not download {names[0]} of {repository} ({reason}). {OFFLINE_ADVICE}, or pass the model's folder."
        ) from error


def _listed(repository: str, names: list[str], revision: str | None) -> list[str]:
    """Those that may be there. Listing fails at once without a network, where a download would keep trying."""
    import huggingface_hub as hub

    try:
        files = {file.rfilename for file in hub.model_info(repository, revision=revision, timeout=10).siblings or ()}
    except Exception as error:
        # The listing has a rate limit of its own, far below that of downloads.
        if getattr(getattr(error, "response", None), "status_code", None) in (429, 500, 502, 503, 504):
            return names
        raise
    return [name for name in names if name in files]


def check_cache(error: Exception, variable: str) -> None:
    """Raise what went wrong, if it was the disk and not the network."""
    if isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        raise OSError(
            f"The download could not be saved ({error}). Set {variable} to a folder that you can write to and that "
            "has room."
        ) from error


def load_strictly(
    module: nn.Module, weights: Mapping[str, Tensor], origin: object, *, rename: Callable[[str], str] = str
) -> None:
    """Give `module`, which may be on the `meta` device, exactly these weights, and freeze it for inference.

    `rename` gives the checkpoint's name for each of the module's weights.
    """
    expected = module.state_dict()
    check_weights(weights, {rename(name): tensor.shape for name, tensor in expected.items()}, origin)
    # Copies, since a safetensors file stays mapped and may be rewritten.
    loaded = {name: weights[rename(name)].to(tensor.dtype, copy=True) for name, tensor in expected.items()}
    module.load_state_dict(loaded, assign=True)
    module.requires_grad_(requires_grad=False).eval()
