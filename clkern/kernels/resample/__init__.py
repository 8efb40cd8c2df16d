"""Resizing, and the gradients of resizing and of the pools. Every tensor here has its channels last.

In each of these an output is a weighted sum over a box of source cells, and the box and its weights are a product of
one factor for each axis. `rules` says what the factors are. `problem` writes them to a small table for each axis,
and then gathers by the tables, so a gradient needs no atomics. `scatter` is a second way for the gradient of a maximum.
"""
