"""Kernels that write and read packed weights."""
