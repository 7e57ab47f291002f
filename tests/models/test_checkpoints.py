import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub as hub
import pytest
import torch
from huggingface_hub import errors
from safetensors.torch import save_file
from tiny_aido import write_checkpoint

from scsteer.models import AidoCell
from scsteer.models.checkpoints import fetch, load_strictly, pinned, read_weights, recorded
from scsteer.models.registry import from_source

WEIGHTS = {"weight": torch.arange(6.0).reshape(2, 3), "bias": torch.ones(2)}


@pytest.fixture
def fake_hub(monkeypatch, tmp_path):
    """A Hub client that holds `files`, has `cached` on disk already, and fails with `error` if that is set."""
    fake = SimpleNamespace(files=[], cached=[], error=None, downloads=[])

    def model_info(repository, **_):
        if fake.error:
            raise fake.error
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=name) for name in fake.files])

    def download(repository, name, revision):
        fake.downloads.append((repository, name, revision))
        return str(tmp_path / name)

    monkeypatch.setattr(hub, "model_info", model_info)
    monkeypatch.setattr(hub, "hf_hub_download", download)
    monkeypatch.setattr(
        hub, "try_to_load_from_cache", lambda _, name, revision: str(tmp_path / name) if name in fake.cached else None
    )
    return fake


def test_a_folder_gives_the_first_file_that_it_has(tmp_path, monkeypatch):
    (tmp_path / "v1").mkdir()
    for name in ("b", "c"):
        (tmp_path / "v1" / name).touch()
    assert fetch(tmp_path, "a", "b", "c", subfolder="v1") == tmp_path / "v1" / "b"
    with pytest.raises(FileNotFoundError, match="has no a or b"):
        fetch(tmp_path, "a", "b")
    with pytest.raises(NotADirectoryError, match="pass the model's folder"):
        fetch(tmp_path / "v1" / "b", "b")
    monkeypatch.chdir(tmp_path)
    assert (recorded("v1"), recorded("owner/name")) == (str(tmp_path / "v1"), "owner/name")


@pytest.mark.parametrize("source", ["/no/such", "./no", "no", "a/b/c", Path("owner/name")])
def test_a_mistyped_folder_is_not_looked_for_online(source, fake_hub):
    fake_hub.files = ["a"]
    with pytest.raises(FileNotFoundError, match="There is no folder"):
        fetch(source, "a")


def test_the_hub_gives_the_first_file_that_it_has(fake_hub, tmp_path):
    fake_hub.files = ["v1/c", "v1/b"]
    assert fetch("owner/name", "a", "b", "c", subfolder="v1", revision="r") == tmp_path / "v1" / "b"
    assert fake_hub.downloads == [("owner/name", "v1/b", "r")]
    with pytest.raises(FileNotFoundError, match="owner/name has no a"):
        fetch("owner/name", "a")


def test_without_a_network_only_the_cache_works(fake_hub, tmp_path):
    fake_hub.error, fake_hub.cached = OSError("unreachable"), ["b"]
    assert fetch("owner/name", "a", "b") == tmp_path / "b"
    with pytest.raises(ConnectionError, match=r"unreachable.*`scsteer download MODEL` on a machine with a network"):
        fetch("owner/name", "a")


@pytest.mark.parametrize(
    ("kind", "message"), [(errors.RepositoryNotFoundError, "spelling"), (errors.RevisionNotFoundError, "revision 'r'")]
)
def test_an_unknown_model_is_not_blamed_on_the_network(fake_hub, kind, message):
    fake_hub.error = kind.__new__(kind)  # its arguments differ between releases
    with pytest.raises(FileNotFoundError, match=message):
        fetch("owner/name", "a", revision="r")


@pytest.mark.parametrize(("name", "save"), [("w.safetensors", save_file), ("w.bin", torch.save)])
def test_weights_are_read_whole_or_not_at_all(tmp_path, name, save):
    save(WEIGHTS, tmp_path / name)
    torch.testing.assert_close(read_weights(tmp_path / name), WEIGHTS)
    whole = (tmp_path / name).read_bytes()
    for damaged in (whole[:-20], b"", b"version https://git-lfs.github.com/spec/v1\n"):
        (tmp_path / name).write_bytes(damaged)
        with pytest.raises(ValueError, match="truncated or is not a weights file"):
            read_weights(tmp_path / name)


def test_a_pickle_that_would_run_code_is_refused(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"weight": Touch()}, tmp_path / "w.bin")
    with pytest.raises(ValueError, match="could run code"):
        read_weights(tmp_path / "w.bin")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("saved", "message"), [([1], "holds a list"), ({"model": WEIGHTS}, "no tensor under model")])
def test_other_contents_are_refused(tmp_path, saved, message):
    torch.save(saved, tmp_path / "w.bin")
    with pytest.raises(ValueError, match=message):
        read_weights(tmp_path / "w.bin")


def test_a_strict_load_fills_and_freezes_a_meta_module():
    module = torch.nn.Linear(3, 2, device="meta")
    load_strictly(module, {name.upper(): value.bfloat16() for name, value in WEIGHTS.items()}, "w", rename=str.upper)
    assert module(torch.ones(3)).tolist() == [4, 13]
    assert not module.training
    assert not module.weight.requires_grad


def test_a_strict_load_names_every_fault():
    with pytest.raises(ValueError, match=r"w\.bin.*missing: bias; unknown: extra; misshapen: weight is \(3, 2\), not"):
        load_strictly(torch.nn.Linear(3, 2), {"weight": torch.ones(3, 2), "extra": torch.ones(1)}, "w.bin")


@pytest.mark.parametrize(
    ("repository", "commit"), [("ctheodoris/Geneformer", "05fcbeb8"), ("wanglab/scGPT-human", "a24c2377")]
)
def test_published_models_are_fetched_at_their_pinned_commits(fake_hub, repository, commit):
    fake_hub.files = ["a"]
    assert pinned(repository, None, "a").startswith(commit)
    assert pinned(repository, "main", "a") == "main"
    assert [revision[:8] for *_, revision in fake_hub.downloads] == [commit, "main"]


def test_a_fit_records_the_commit_that_it_got(fake_hub, tmp_path, monkeypatch):
    folder = write_checkpoint(tmp_path / "snapshots" / "abc123", [f"gene{i}" for i in range(20)])
    asked = []

    def cached(_, name, revision):
        asked.append(revision)
        return str(folder / name) if (folder / name).exists() else None

    monkeypatch.setattr(hub, "try_to_load_from_cache", cached)
    model = AidoCell.from_pretrained("owner/name", folder / "genes.tsv")
    assert model.source["revision"] == "abc123"
    assert asked[0] is None
    assert set(asked[1:]) == {"abc123"}
    assert from_source(model.source).fingerprint() == model.fingerprint()


def test_a_busy_listing_does_not_stop_the_download(fake_hub, tmp_path):
    fake_hub.error = OSError("429 Too Many Requests")
    fake_hub.error.response = SimpleNamespace(status_code=429)
    assert fetch("owner/name", "a") == tmp_path / "a"


def test_a_bad_cache_folder_is_not_blamed_on_the_network(fake_hub, tmp_path, monkeypatch):
    fake_hub.files = ["a"]
    (tmp_path / "file").touch()
    monkeypatch.setattr(hub, "hf_hub_download", lambda *_, **__: (tmp_path / "file" / "cache").mkdir())
    with pytest.raises(OSError, match=r"could not be saved.*file.cache.*HF_HOME"):
        fetch("owner/name", "a")


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges there")
def test_a_damaged_download_names_the_file_behind_its_link(tmp_path):
    (tmp_path / "blob").write_bytes(b"damaged")
    (tmp_path / "w.safetensors").symlink_to(tmp_path / "blob")
    with pytest.raises(ValueError, match=r"Delete \S*blob and"):
        read_weights(tmp_path / "w.safetensors")
