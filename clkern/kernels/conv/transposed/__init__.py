"""Transposed convolution, which is also the gradient of a convolution's input.

At stride s, the outputs s apart form a phase. A phase meets only some of the taps, so it is a dense convolution of x
with those taps, rotated. `phases` finds them, `filter` packs their taps, and `problem` makes a layer of each.
"""
