"""What the tests share."""

import contextlib
import dataclasses
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import hypothesis.strategies as st
import ml_dtypes
import numpy as np
import pyopencl as cl
import pytest

from clkern import InvalidProblemError, synchronize, to_device, to_host
from clkern.kernels.fragments import claimed_unit
from clkern.runtime.devices import probe
from clkern.runtime.target import state_of
from clkern.selftest.case import mismatch

ROOT = Path(__file__).resolve().parent.parent
bfloat16 = ml_dtypes.bfloat16
FLOAT_TYPES = [np.float32, np.float16, bfloat16, np.float64]
# As a share of the largest expected value: half an ulp for the 16-bit types, and room for long sums otherwise.
TOLERANCE = {"float64": 1e-13, "float32": 4e-6, "float16": 5e-4, "bfloat16": 4e-3}
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.integers(-2, 9) | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=2),
    max_leaves=4,
)
GPU_FACTS = {
    "name": "described GPU",
    "vendor": "",
    "is_cpu": False,
    "architecture": "",
    "compute_units": 8,
    "warp_width": 32,
    "max_group_size": 256,
    "max_item_sizes": (256, 256, 256),
    "local_bytes": 32 << 10,
    "private_bytes": 16 << 10,
    "vector_width": 4,
    "vector_registers": 32,
    "isa": "",
    "integer_dots": ("portable",),
    "matrix_unit": None,
    "half_arithmetic": "",
}
MATRIX_ARCHITECTURES = {"mma.sync": "sm_80", "dpas8": "xe-hpg", "dpas16": "xe2", "wmma": "gfx1100"}


def queue_as(queue, **facts):
    """A queue in a new context on the same device, about which clkern believes `facts`."""
    real = state_of(queue).target.device
    if facts.get("vector_width", 4) > 4 and not real.has_wide_vectors:
        pytest.skip("this driver gets wide vectors wrong")
    if not facts.get("is_cpu", True) and facts.get("max_group_size") != 1 and not real.has_sound_groups:
        pytest.skip("this driver gets a GPU's work-groups wrong")
    context = cl.Context([queue.device])
    probe.described[context] = dataclasses.replace(real, **facts)
    return cl.CommandQueue(context)


def queue_with_stand_in(queue, architecture, **facts):
    """A queue on a described GPU whose matrix instruction is plain C."""
    unit = claimed_unit(architecture)._replace(is_stand_in=True)
    return queue_as(queue, **{**GPU_FACTS, "local_bytes": 48 << 10, "matrix_unit": unit, **facts})


def slow_but(cases, *quick):
    """Parameters, of which `make test` runs only the `quick` ones."""
    assert set(quick) <= set(cases)
    return [pytest.param(case, marks=() if case in quick else pytest.mark.slow) for case in cases]


def each_matrix_unit(*quick):
    """Runs a test for an `architecture` of each instruction. Given some `quick` ones, the others are slow tests."""
    cases = [
        pytest.param(architecture, id=name, marks=pytest.mark.slow if quick and name not in quick else ())
        for name, architecture in MATRIX_ARCHITECTURES.items()
    ]
    return pytest.mark.parametrize("architecture", cases)


def assert_close(got, expected, tolerance=None):
    """`got` is a device or NumPy array. Integers must be equal.

    The tolerance defaults to that of its type, and small elements are then held to their own size too.
    """
    got = got if isinstance(got, np.ndarray) else to_host(got)
    noise = None
    if tolerance is None:
        tolerance = TOLERANCE.get(got.dtype.name, 0)
        noise = min(tolerance, TOLERANCE["float32"])  # the 16-bit types are computed in float32
    problem = mismatch(got, np.asarray(expected), tolerance, noise)
    assert problem is None, problem


@contextlib.contextmanager
def reports(queue, message):
    """The calls inside go through, and the wait after them raises `message`. None expects no error."""
    yield
    with pytest.raises(InvalidProblemError, match=message) if message else contextlib.nullcontext():
        synchronize(queue)


def scattered(queue, values, rng):
    """`values` as a view with an offset, gaps, and shuffled and reversed axes. The gaps hold NaN or -91."""
    values = np.asarray(values)
    order = rng.permutation(values.ndim)
    steps = [int(step) for step in rng.choice([1, 1, 2, -1], values.ndim)]
    shape = [values.shape[axis] * abs(step) + 2 for axis, step in zip(order, steps, strict=True)]
    gap = np.array(-91).astype(values.dtype) if values.dtype.kind in "biu" else np.nan
    backing = np.full([2, *shape], gap, values.dtype)
    inner = backing[(1, *[slice(1, -1)] * values.ndim, ...)]
    view = inner[(*(slice(None, None, step) for step in steps), ...)].transpose(np.argsort(order))
    view[...] = values
    offset = view.ctypes.data - backing.ctypes.data
    data = to_device(backing, queue).base_data
    return cl.array.Array(queue, view.shape, view.dtype, data=data, offset=offset, strides=view.strides)


def one_of_each_schedule(plan):
    """Each schedule's default config."""
    return list({config["schedule"]: config for config in reversed(plan.candidates)}.values())[::-1]


def run_python(code, *, prefix=(), timeout=300, **environment):
    """Runs `code` in a new process, in the repository's root. None unsets a variable."""
    merged = {name: str(value) for name, value in {**os.environ, **environment}.items() if value is not None}
    command = [*prefix, sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.run(command, env=merged, cwd=ROOT, capture_output=True, text=True, timeout=timeout)
