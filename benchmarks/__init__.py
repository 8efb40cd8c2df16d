"""clkern beside its peers. `python -m benchmarks --help` lists the rows; docs/performance.md has the method."""

import os

# These must be set before NumPy or a driver loads. The OpenBLAS overrides halve NumPy's speed.
os.environ["POCL_AFFINITY"] = "1"
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
