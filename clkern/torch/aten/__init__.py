"""The kernels of PyTorch's operators."""
