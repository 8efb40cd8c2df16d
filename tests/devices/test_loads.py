"""A GPU's items move 16 bytes at a time where they can, and neighbours move neighbouring bytes."""

import itertools
import math
import re
import shutil
from collections import defaultdict

import numpy as np
import pytest

import clkern as ck
from clkern import to_device
from tests.devices.described import problems_of
from tests.devices.traffic import CALLS, ON_THE_MATRIX_UNIT
from tests.support import GPU_FACTS, assert_close, bfloat16, queue_as, run_python

SECTOR, WARP = 32, 32
needs_oclgrind = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Debian's oclgrind")


def first_launch(stored, device):
    with pytest.MonkeyPatch.context() as monkeypatch:
        ((_, problem, schedule),) = problems_of([stored], device, monkeypatch)
    return schedule.lower(problem, device)[0]


# Every buffer is too short, so Oclgrind reports each access of the one work-group that runs.
TRACE = """
    import dataclasses, numpy as np, pyopencl as cl
    from clkern.render import link
    from tests.devices.described import DEVICES
    from tests.devices.test_loads import CALLS, ON_THE_MATRIX_UNIT, first_launch

    device = DEVICES["nvidia"]
    device = dataclasses.replace(device, matrix_unit=device.matrix_unit._replace(is_stand_in=True))
    launch = first_launch((CALLS | ON_THE_MATRIX_UNIT)[{name!r}][0], device)
    context = cl.Context(cl.get_platforms()[0].get_devices())
    (kernel,) = cl.Program(context, link([launch.text(device)], device)).build("-w").all_kernels()
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 1)
    numbers = [number.type.dtype.type(getattr(number, "value", 1)) for number in launch.numbers]
    pointers = [part for n, _ in enumerate(launch.pointers, 1) for part in (buffer, np.uint64(n << 32))]
    kernel(cl.CommandQueue(context), launch.local_size, launch.local_size, *pointers, *numbers).wait()
    print(*(pointer.tensor.name for pointer in launch.pointers))
"""
ACCESS = re.compile(r"size (\d+) at global memory address (\w+)\n.*\n.*Local\((\d+),.*\n(.*)")


def warp_accesses(name, log):
    """For each array, what each warp moves in each instruction that it runs: a set of addresses with their sizes."""
    command = ["oclgrind", "--max-errors", "1000000", "--local-mem-size", "131072", "--log", str(log)]
    result = run_python(TRACE.format(name=name), prefix=command, PYOPENCL_NO_CACHE=1)
    assert result.returncode == 0, result.stderr
    arrays, turns, accesses = result.stdout.split(), defaultdict(itertools.count), defaultdict(lambda: defaultdict(set))
    for size, address, item, instruction in ACCESS.findall(log.read_text()):
        number, offset = divmod(int(address, 16) % (1 << 40), 1 << 32)
        turn = next(turns[item, instruction])
        accesses[arrays[number - 1]][int(item) // WARP, instruction, turn].add((offset, int(size)))
    return accesses


@needs_oclgrind
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in ("copy of float16", "matmul") else pytest.mark.slow)
        for name in CALLS | ON_THE_MATRIX_UNIT
    ],
)
def test_a_warp_uses_all_of_each_sector_that_it_touches(name, tmp_path):
    (stored, arrays), accesses = (CALLS | ON_THE_MATRIX_UNIT)[name], warp_accesses(name, tmp_path / "log")
    if "int4" in name:  # its scales, which follow the codes, are read a few at a time
        codes = math.prod(stored["arguments"]["weight"]["PackedWeight"]["shape"]) // 2
        accesses["weight"] = {key: access for key, access in accesses["weight"].items() if min(access)[0] < codes}
    for own in arrays:
        assert {size for access in accesses[own].values() for _, size in access} == {16}, own
        sectors = [len({offset // SECTOR for offset, _ in access}) for access in accesses[own].values()]
        assert sum(map(len, accesses[own].values())) * 16 == sum(sectors) * SECTOR, own


def check_every_offset(queue, dtype):
    """Rows of an odd length start at every alignment."""
    queue, rng = queue_as(queue, **{**GPU_FACTS, "vendor": "nvidia"}), np.random.default_rng(0)
    x, frame = rng.integers(-9, 9, (17, 43)).astype(dtype), np.full((17, 43), 99, dtype)
    rows, out = to_device(x, queue)[:, 1:-1], to_device(frame, queue)
    ck.copy(rows, out=out[:, :-2])
    frame[:, :-2] = x[:, 1:-1]
    assert_close(out, frame, 0)
    assert_close(ck.reduce("max", rows, 1), x[:, 1:-1].max(1), 0)


@pytest.mark.parametrize(
    "dtype",
    [np.float32, np.float16, *(pytest.param(dtype, marks=pytest.mark.slow) for dtype in (bfloat16, np.int8, np.int64))],
)
def test_any_offset_is_legal(queue, dtype):
    check_every_offset(queue, dtype)


@needs_oclgrind
def test_no_wide_move_is_misaligned(tmp_path):
    code = """
    import numpy as np, pyopencl as cl
    from tests.devices.test_loads import check_every_offset
    for dtype in np.float32, np.float16, np.int8:
        check_every_offset(cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices())), dtype)
    """
    result = run_python(code, prefix=["oclgrind"], PYOPENCL_NO_CACHE=1)
    assert result.returncode == 0 and "Invalid" not in result.stderr, result.stderr[:3000]
