# In a clone: conda env create -f environment.yml
name: scsteer
channels:
  - conda-forge
  - nodefaults
dependencies:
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
  - pip
  - pip:
      # Not on conda-forge.
      - pydeseq2>=0.5.2
      - .
