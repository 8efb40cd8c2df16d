"""Builds kernels' texts into programs."""
