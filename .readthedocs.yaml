version: 2

build:
  os: ubuntu-24.04
  tools:
    python: "3.12"
  jobs:
    pre_install:
      # The default build of torch brings several GB of CUDA, which the manual does not use.
      - python -m pip install torch --index-url https://download.pytorch.org/whl/cpu

python:
  install:
    - method: pip
      path: .
      extra_requirements: [docs]

sphinx:
  configuration: docs/conf.py
  fail_on_warning: true
