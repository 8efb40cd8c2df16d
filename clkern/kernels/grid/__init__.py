"""Sampling an image at the points of a grid, and its gradients. Every tensor here has its channels last."""
