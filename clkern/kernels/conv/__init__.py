"""Convolution and pooling. Every tensor here is indexed as NHWC; its strides say whether memory is NHWC or NCHW.

`window` is the geometry. `product` makes a `layer` an implicit GEMM, by `im2col`; `pixels` and `winograd` are
further schedules for it. `sliding` serves the ops in which channels hardly mix: pools, and depthwise filters or those
with narrow groups. `problem` chooses between them, and `transposed` is made of several such problems.
"""
