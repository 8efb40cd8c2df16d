"""The table from ATen operators to clkern's ops. Importing a family's file fills in its rows."""

from clkern.torch.aten.lowerings import (  # noqa: F401
    bags,
    complex_numbers,
    convolution,
    distances,
    experts,
    images,
    indexing,
    movement,
    norms,
    pointwise,
    products,
    recurrent,
    reductions,
    scans,
    triangular,
)
