name: Test

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

env:
  # The default build of torch brings several GB of CUDA, and these runners have no GPU.
  CPU_TORCH: --index-url https://download.pytorch.org/whl/cpu

jobs:
  test:
    name: Python ${{ matrix.python }}, ${{ matrix.stack }} libraries, ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        stack: [newest]
        python: ["3.13"]
        install: [".[test,dask,geneformer]"]
        include:
          - os: ubuntu-latest
            stack: older
            python: "3.11"
            install: .[test,dask,muon,geneformer,scvi] scanpy==1.11.* anndata==0.12.*
          - os: ubuntu-latest
            stack: newest with every extra
            python: "3.13"
            install: .[test,dask,muon,geneformer,scvi]
          - os: ubuntu-latest
            stack: lowest
            python: "3.11"
            torch: ==2.6
            install: .[test] $(python scripts/lowest_versions.py)
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a26af69be951a213d495a4c3e4e4022e16d87065 # v5.6.0
        with:
          python-version: ${{ matrix.python }}
      - run: pip install torch${{ matrix.torch }} ${{ env.CPU_TORCH }}
      - run: pip install ${{ matrix.install }}
      - run: scsteer demo -o demo
        working-directory: ${{ runner.temp }}
      - run: pytest -n auto

  check:
    name: Lint, types and the manual
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a26af69be951a213d495a4c3e4e4022e16d87065 # v5.6.0
        with:
          python-version: "3.11"
      - run: pip install torch ${{ env.CPU_TORCH }}
      - run: pip install '.[docs]' ruff mypy
      - run: ruff check && ruff format --check && mypy
      - run: sphinx-build -W docs docs/_build/html

  package:
    name: Build, and run the demo from the wheel
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@11bd71901bbe5b1630ceea73d27597364c9af683 # v4.2.2
        with:
          persist-credentials: false
      - uses: actions/setup-python@a26af69be951a213d495a4c3e4e4022e16d87065 # v5.6.0
        with:
          python-version: "3.12"
      - run: pip install torch ${{ env.CPU_TORCH }}
      - run: pip install build twine
      - run: python -m build && twine check --strict dist/*
      - run: pip install dist/*.whl
      - run: scsteer demo -o demo
        working-directory: ${{ runner.temp }}
      - uses: actions/upload-artifact@ea165f8d65b6e75b540449e92b4886f43607fa02 # v4.6.2
        with:
          name: dist
          path: dist
