# conda env create -f environment.yml && conda activate gpukit
name: gpukit
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - pip
  # conda-forge lags behind the DuckDB and Polars that gpukit needs, so the project comes through pip.
  - pip:
      - --editable .
