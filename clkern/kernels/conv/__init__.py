"""Convolution and pooling. Every tensor here has its channels last; its strides say how memory lies.

`window` is the geometry. `product` makes a `layer` a product through the loader `im2col`; `pixels` and `winograd` are
further schedules for it. `sliding` serves the ops in which channels hardly mix: pools, and depthwise filters or those
with narrow groups. `problem` chooses between them, and `transposed` is made of several such problems.
"""
