"""Machines that the tests do not run on, by what is known of them."""

from types import SimpleNamespace

import pytest
import torch
from torch.torch_version import TorchVersion

from scsteer import _cluster
from scsteer.models import attention
from scsteer.models.aido_genes import read_genes
from scsteer.models.devices import Batcher, best_device


@pytest.mark.parametrize(("version", "device"), [("2.9.1", "cpu"), ("2.10.0", "mps")])
def test_mps_is_chosen_only_where_it_has_the_kernels(monkeypatch, version, device):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    assert best_device(None).type == device


def test_attention_in_parts_is_the_same_and_keeps_no_scores(monkeypatch):
    heads = torch.randn(3, 1, 2, 50, 8, generator=torch.Generator().manual_seed(0), requires_grad=True)
    whole = attention.attend(*heads)
    monkeypatch.setattr(attention, "_DENSE_DEVICES", ("cpu",))
    monkeypatch.setattr(attention, "_DENSE_SCORES", 700)
    saved = []
    with (
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor.shape) or tensor, lambda t: t),
    ):
        parts = attention.attend(*heads)
        (gradient,) = torch.autograd.grad(parts.square().sum(), heads)
    torch.testing.assert_close(parts, whole)
    torch.testing.assert_close(gradient, torch.autograd.grad(whole.square().sum(), heads)[0])
    assert not any(shape[-1:] == (50,) for shape in saved)


@pytest.mark.parametrize(
    "message", ["DefaultCPUAllocator: not enough memory: you tried to allocate 9 bytes.", "Invalid buffer size: 27 GB"]
)
def test_batches_shrink_on_windows_and_mps(message):
    def work(part):
        if part.stop - part.start > 2:
            raise RuntimeError(message)
        return part.stop

    assert list(Batcher(None, torch.device("cpu"), 8).map(work, 8)) == [2, 4, 6, 8]


def test_a_login_node_asks_its_workers_for_the_device(monkeypatch):
    asked = []
    monkeypatch.setattr(_cluster, "_client_of", lambda compute: compute["client"])
    client = SimpleNamespace(run=lambda _, device: asked.append(device))
    assert _cluster.device_here({"device": "cuda:99", "client": client}) == best_device(None)
    assert asked == ["cuda:99"]
    with pytest.raises(ValueError, match="no device 'cuda:99'"):
        _cluster.device_here({"device": "cuda:99"})


@pytest.mark.parametrize(
    "text",
    [
        "A1BG\nNA\nA2M\n",
        "\ufeffgene_name\tindex\r\nA1BG\t0\r\nNA\t1\r\nA2M\t2\r\n\r\n",
        "Gene Symbol,index\nA1BG,0\nNA,1\nA2M,2",
        '"","x"\n"1","A1BG"\n"2","NA"\n"3","A2M"\n',
        '"x"\n"1"\t"A1BG"\n"2"\t"NA"\n"3"\t"A2M"\n',
        "# Trained on\n0\nA1BG\nNA\nA2M\n",
    ],
)
def test_a_gene_list_keeps_every_position(tmp_path, text):
    (tmp_path / "genes.txt").write_bytes(text.encode())
    assert read_genes(tmp_path / "genes.txt") == ["A1BG", "NA", "A2M"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A2M\t2\nA1BG\t0\nNA\t1\n", "sorted out of"),
        ("A1BG,NA,A2M", "one line"),
        ("My list\nA1BG\n", "'My list'"),
        ("Values\ngene\nA1BG\n", "'gene'"),
    ],
)
def test_a_gene_list_in_doubt_is_refused(tmp_path, text, message):
    (tmp_path / "genes.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_genes(tmp_path / "genes.txt")
