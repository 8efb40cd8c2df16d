"""The table from ATen operators to clkern's ops. Importing a family's file fills in its rows."""

from clkern.torch.aten.lowerings import (  # noqa: F401
    convolution,
    experts,
    images,
    indexing,
    movement,
    norms,
    pointwise,
    products,
    reductions,
    scans,
)
