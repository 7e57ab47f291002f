import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import anndata as ad
import pytest

import scsteer as ss

COMMANDS = ["run", "demo", "learn", "features", "steer", "sweep", "towards", "report", "download"]


@pytest.fixture
def no_long_work(monkeypatch):
    for verb in ("learn_features", "steer_feature", "sweep"):
        monkeypatch.setattr(ss.tl, verb, lambda *_, **__: pytest.fail("the long work was started"))


def test_help_and_usage_errors_import_nothing_heavy():
    script = f"""
import contextlib, sys
from scsteer.cli import main
for argv in [[], ["--version"], ["run", "--alpha", "nan"], *([name, "--help"] for name in {COMMANDS})]:
    with contextlib.suppress(SystemExit):
        main(argv)
assert not sys.modules.keys() & {{"torch", "scanpy", "anndata", "numpy"}}
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.count("examples:") == len(COMMANDS)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("run cells.h5ad -o out", "--term"),
        ("run cells.h5ad --feature 1", "--output"),
        ("run cells.h5ad --feature 1 --term a -o out", "not allowed"),
        ("run cells.h5ad --feature 1 --alpha inf -o out", "'inf'"),
        ("run cells.h5ad --feature -1 -o out", "'-1'"),
        ("run cells.h5ad --feature 1 1 -o out", "twice"),
        ("run cells.h5ad --feature 1 --de deseq2 -o out", "--sample-key"),
        ("run cells.h5ad --feature 1 --layers a.h5 -o out", ".zarr"),
        ("run cells.h5ad --feature 1 --threads 0 -o out", "'0'"),
        ("run cells.h5ad --term a --gene-sets none -o out", "gene sets"),
        ("steer learned.h5ad --feature 1 --alpha -2 2", "scsteer sweep"),
        ("steer learned.h5ad --feature 1 --layers memory", "-o"),
        ("learn cells.h5ad --load-features a --k 3 -o b.h5ad", "learns nothing"),
        ("report learned.h5ad -o page.pdf", ".html"),
    ],
)
def test_bad_usage_exits_with_2(refused, line, named):
    assert named in refused(line, code=2)


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("run cells.h5ad --term 'alfa programme' --gene-sets sets.gmt -o out", "'alpha programme'"),
        ("run cells.h5ad --feature 1 --groupby celltype -o out", "'cell_type'"),
        ("run cells.h5ad --feature 1 --sample-key patient -o out", "'donor'"),
        ("run cells.h5ad --feature 1 --cells cell_type Plain -o out", "'plain'"),
        ("run cells.h5ad --feature 1 --cells cell_type -o out", "not true or false"),
        ("run cells.h5ad --feature 1 --cells alpha --cells condition control -o out", "No cell"),
        ("run cells.h5ad --feature 1 --model aido -o out", "aido-cell-100m"),
        ("run cells.h5ad --feature 1 --model no/folder -o out", "no folder"),
        ("run cells.h5ad --feature 1 -o sets.gmt", "Cannot write"),
        ("run learned.h5ad --feature 1 --n-features 7 -o out", "--relearn"),
        ("run learned.h5ad --feature 1 --model aido-cell-3m -o out", "--model local"),
        ("steer cells.h5ad --feature 1", "scsteer learn"),
        ("steer learned.h5ad --feature 1 -o out.csv", ".h5ad"),
        ("steer learned.h5ad --feature 1 --gene-table t.csv --term-table ./t.csv", "Two outputs"),
        ("steer learned.h5ad --feature 1 --gene-table .", "not a file"),
        ("demo -o sets.gmt", "Cannot write"),
    ],
)
def test_cheap_mistakes_are_caught_before_the_long_work(refused, no_long_work, line, named):
    assert named in refused(line)


def test_errors_name_options_and_not_python_arguments(refused, adata, feature):
    adata.obs["silent"] = adata.obsm["X_sae"][:, [feature]].toarray().ravel() == 0
    adata.write_h5ad("marked.h5ad")
    assert "use --mode add" in refused(f"steer marked.h5ad --feature {feature} --cells silent")


def test_layers_that_cannot_fit_are_refused_before_learning(refused, no_long_work, monkeypatch):
    monkeypatch.setattr("scsteer.models.devices.free_memory", lambda: 1000)
    message = refused("run cells.h5ad --feature 1 -o out")
    assert "--layers none" in message
    assert "--layers steered.zarr" in message


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_the_input_is_not_overwritten_through_a_link(refused, link):
    Path("out").mkdir()
    link(Path("out/steered.h5ad"), Path("learned.h5ad").absolute())
    assert "would overwrite the input" in refused("run learned.h5ad --feature 1 -o out")


def test_no_input_is_overwritten(refused, adata):
    Path("learned.h5ad").rename("steered.h5ad")
    Path("here").symlink_to(".")
    adata.write_zarr("in.zarr")
    for line in (
        "run steered.h5ad --feature 1 -o .",
        "run steered.h5ad --feature 1 -o here",
        "run steered.h5ad --feature 1 -o absent/..",
        "learn cells.h5ad -o cells.h5ad",
        "learn cells.h5ad --load-features steered.h5ad -o steered.h5ad",
        "steer steered.h5ad --feature 1 --gene-sets sets.gmt --summary sets.gmt",
        "run in.zarr --feature 1 -o in.zarr/obs",
        "steer in.zarr --feature 1 --layers in.zarr",
    ):
        assert "the input" in refused(line)


def full_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("mishap", "code"),
    [
        (lambda: signal.raise_signal(signal.SIGINT), 130),
        (lambda: signal.raise_signal(signal.SIGTERM), 143),
        (full_disk, 1),
    ],
)
def test_a_run_that_stops_while_writing_leaves_the_earlier_files(command, feature, monkeypatch, mishap, code):
    def write_half(_, path):
        path.write_text("half")
        mishap()

    Path("out").mkdir()
    earlier = {Path("out", name): "earlier" for name in ("steered.h5ad", "genes.csv", "sweep_genes.csv")}
    for path, text in earlier.items():
        path.write_text(text)
    monkeypatch.setattr(ad.AnnData, "write_h5ad", write_half)
    # A test runner that was started in the background ignores SIGINT.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        outcome = command(f"run learned.h5ad --feature {feature} -o out", code)
    finally:
        signal.signal(signal.SIGINT, before)
    assert {path: path.read_text() for path in Path("out").iterdir()} == earlier
    assert "Traceback" not in outcome.err


def test_a_fault_is_one_line_unless_debugging(command, refused, monkeypatch):
    monkeypatch.setattr(ss.get, "features", lambda *_, **__: 1 / 0)
    assert "ZeroDivisionError" in refused("features learned.h5ad")
    with pytest.raises(ZeroDivisionError):
        command("features learned.h5ad --debug")


def test_a_closed_pipe_is_quiet_and_threads_are_limited(inputs):
    script = (
        "import sys; from scsteer.cli import main; code = main(); "
        "import threadpoolctl; assert {pool['num_threads'] for pool in threadpoolctl.threadpool_info()} == {1}; "
        "sys.exit(code)"
    )
    reader, writer = os.pipe()
    os.close(reader)
    unlimited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    argv = [sys.executable, "-c", script, "features", inputs / "learned.h5ad", "--threads", "1", "-q"]
    done = subprocess.run(argv, stdout=writer, stderr=subprocess.PIPE, text=True, env=unlimited)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, "")
