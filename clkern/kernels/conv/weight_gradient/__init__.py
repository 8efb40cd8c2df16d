"""A convolution's gradient for its filter: a sum over the output's pixels.

`product` makes it a product, whose rows `taps` loads; `depthwise` serves groups of one channel. `cpu` has two
further schedules for a CPU, and `problem` chooses between them all.
"""
