"""Builds the default kernels with the compilers of GPUs that are not here: `python -m scripts.gpu_compilers`."""
