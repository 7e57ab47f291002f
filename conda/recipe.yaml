# Build from a clone: rattler-build build --recipe conda/recipe.yaml --channel conda-forge
context:
  version: "0.1.0"

package:
  name: scsteer
  version: ${{ version }}

source:
  path: ..

build:
  noarch: python
  script: python -m pip install . --no-deps --no-build-isolation
  python:
    entry_points:
      - scsteer = scsteer.cli:main

requirements:
  host:
    - python 3.11.*
    - hatchling >=1.27
    - pip
  # pydeseq2 is not on conda-forge. Only the DESeq2 tests need it, and their error says how to get it.
  run:
    - python >=3.11
    - anndata >=0.12
    - decoupler-py >=2.1.4
    - filelock >=3.13
    - huggingface_hub >=0.30
    - lazy-loader >=0.4
    - matplotlib-base >=3.8
    - networkx >=3.0
    - numpy >=1.26
    - pandas >=2.2
    - pooch >=1.8
    - psutil >=5.9
    - pytorch >=2.6
    - safetensors >=0.4
    - scanpy >=1.11
    - scipy >=1.15
    - tqdm >=4.66
    - zarr >=3.1

tests:
  - script:
      - scsteer demo -o demo

about:
  summary: Steer sparse-autoencoder features of single-cell models, from AnnData to DE and GO
  license: BSD-3-Clause AND CC-BY-4.0 AND Artistic-2.0 AND MIT AND GPL-3.0-only
  license_file:
    - LICENSE
    - src/scsteer/datasets/NOTICE
    - src/scsteer/datasets/LICENSE-GPL-3.0.txt
    - src/scsteer/genesets/bundled/NOTICE.txt
    - src/scsteer/genesets/bundled/LICENSE-Artistic-2.0.txt
