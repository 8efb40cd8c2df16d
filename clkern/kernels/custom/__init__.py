"""Kernels that users write themselves, through `define_op`."""
