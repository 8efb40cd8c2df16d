"""All use of PyTorch's private names, and all patches to it."""
