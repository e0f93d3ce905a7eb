# conda env create --file environment.yml && conda activate kernelsweep && kernelsweep run
name: kernelsweep
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  # Snakemake's dependency `immutables` has no wheel for this Python.
  - c-compiler
  # PyPI has no wheel of pycuda. Without an NVIDIA driver it is simply not used.
  - pycuda
  # The CPU runtime wherever pip has none of Intel's to bring.
  - pocl-cpu
  # Snakemake and libclang's Python bindings are not on conda-forge.
  - pip:
      - --constraint constraints.txt
      - --editable .[cuda,targets,dev]
