"""Patches to the libraries built on PyTorch that refuse a device they do not know."""
