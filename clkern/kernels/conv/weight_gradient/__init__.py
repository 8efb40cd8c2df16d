"""A convolution's gradient for its filter: a product whose K counts the output's pixels.

`taps` loads the input as its rows, `problem` makes the product, and `depthwise` serves groups of one channel.
"""
