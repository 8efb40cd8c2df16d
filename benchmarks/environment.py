"""Import this first: these must be set before NumPy or a driver loads."""

import os

os.environ["POCL_AFFINITY"] = "1"
# These overrides halve NumPy's speed.
os.environ.pop("OPENBLAS_CORETYPE", None)
os.environ.pop("OPENBLAS_L2_SIZE", None)
