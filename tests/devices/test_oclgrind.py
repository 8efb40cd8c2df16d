"""Every schedule in a simulator that finds races, stray accesses and divergent barriers."""

import shutil

import pytest

from clkern.selftest.case import families
from tests.support import each_matrix_unit, run_python

pytestmark = pytest.mark.skipif(not shutil.which("oclgrind"), reason="needs Debian's oclgrind")

# A second Context would clear the log, so the probe gets the one that the work runs in.
CHECK = """
    import pyopencl as cl
    from clkern.selftest.worker import check_family

    def say(event, **about):
        if event != "running":
            print(event, about if event != "passed" else "")

    context = cl.Context(cl.get_platforms()[0].get_devices())
    assert "Oclgrind" in context.devices[0].name
    check_family({family!r}, cl.CommandQueue(context), {each}, 0, say)
"""


def simulate(code, log, group, local_bytes):
    command = ["oclgrind", "--data-races", "--uniform-writes", "--log", str(log)]
    limits = {"OCLGRIND_MAX_WGSIZE": group, "OCLGRIND_LOCAL_MEM_SIZE": local_bytes}
    result = run_python(code, prefix=command, timeout=1800, PYOPENCL_NO_CACHE=1, **limits)
    assert result.returncode == 0, result.stderr
    return result.stdout, log.read_text()


@pytest.mark.parametrize("family", families())
@pytest.mark.parametrize(
    ("each", "group", "local_bytes"), [(1, 64, 8192), pytest.param(4, 256, 32768, marks=pytest.mark.slow)]
)
def test_the_schedules_are_clean(tmp_path, family, each, group, local_bytes):
    output, log = simulate(CHECK.format(family=family, each=each), tmp_path / "log", group, local_bytes)
    assert set(output.split()) == {"passed"}, output
    assert log == "", log[:3000]


@each_matrix_unit("mma.sync")
def test_the_matrix_schedules_are_clean(tmp_path, architecture):
    code = f"""
    import pyopencl as cl, clkern as ck
    from clkern.selftest.case import cases_of
    from tests.support import queue_with_stand_in

    queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()))
    for case in cases_of("matrix", queue_with_stand_in(queue, {architecture!r})):
        print(case.fault(dict(schedule="mma")))
    """
    output, log = simulate(code, tmp_path / "log", 256, 65536)
    assert set(output.split()) == {"None"}, output
    assert log == "", log[:3000]


def test_packed_groups_and_a_shared_merge_are_clean(tmp_path):
    code = """
    import numpy as np, pyopencl as cl, clkern as ck
    queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()))
    for batch, k, config in (
        (5, 9, {"schedule": "thin", "columns": 1, "splits": 1}),
        (5, 40, {"schedule": "thin", "columns": 2, "splits": 2}),
        (5, 40, {"schedule": "inner", "splits": 4}),
        (1, 1500, {"schedule": "split_inner", "splits": 2, "group_splits": 12}),
    ):
        a, b = (ck.to_device(np.ones((batch, rows, k), np.float32), queue) for rows in (3, 5))
        assert (ck.to_host(ck.matmul(a, b.transpose((0, 2, 1)), config=config)) == k).all()
    """
    assert simulate(code, tmp_path / "log", 64, 8192)[1] == ""


def test_a_race_would_be_seen(tmp_path):
    without_barriers = """
    from clkern.kernels.launch import Launch
    text = Launch.text
    Launch.text = lambda *arguments: text(*arguments).replace("barrier(CLK_LOCAL_MEM_FENCE);", "")
    import numpy as np, pyopencl as cl, pyopencl.array, clkern as ck
    context = cl.Context(cl.get_platforms()[0].get_devices())
    x = cl.array.to_device(cl.CommandQueue(context), np.ones((9, 8), np.float32))
    ck.matmul(x, x.T).get()
    """
    assert "data race" in simulate(without_barriers, tmp_path / "log", 64, 8192)[1]


def test_a_decoders_fused_kernels_are_clean(tmp_path):
    """Siblings have one format here. Oclgrind would hold one member of their union to the bounds of another."""
    code = """
    from dataclasses import replace
    import numpy as np, pyopencl as cl, clkern as ck
    from clkern.runtime.devices import probe
    from tests.support import GPU_FACTS, assert_close

    context = cl.Context(cl.get_platforms()[0].get_devices())
    probe.described[context] = replace(probe.probe(context.devices[0], context), **GPU_FACTS)
    queue, rng = cl.CommandQueue(context), np.random.default_rng(0)

    def block(x, cache, places, weights, activations):
        h = ck.rms_norm(x)
        q, k = (ck.linear(h, weight, activations=activations) for weight in weights)
        ck.put_along_axis(cache, places, ck.rope(k, 3), axis=0)
        gate = ck.linear(x, weights[0], activations=activations)
        return h, q, ck.linear(x, weights[1], activations=activations, epilogue="silu(g) * y", operands={"g": gate})

    for k, format, activations in (1102, "int4", "int8"), (550, "int8", "int8"), (70, None, None):
        x, w, cache = (ck.to_device(rng.standard_normal(s, np.float32), queue) for s in ((3, k), (10, k), (5, 10)))
        weights = [ck.pack_weight(w, format) if format else w] * 2
        arguments = x, cache, ck.to_device(np.array([[4], [0], [4]]), queue), weights, activations
        with ck.capture(queue) as graph:
            results = block(*arguments)
        assert graph.launches == 3
        for got, wanted in zip(results, block(*arguments)):
            assert_close(got, ck.to_host(wanted), 1e-3)
    """
    assert simulate(code, tmp_path / "log", 256, 32768)[1] == ""


def test_prefetched_direct_and_steady_steps_are_clean(tmp_path):
    code = """
    import numpy as np, pyopencl as cl, clkern as ck
    from tests.support import queue_with_stand_in

    queue = queue_with_stand_in(cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices())), "xe-hpg")
    tile = {"rows": 4, "vectors": 1, "items_down": 2, "items_across": 4, "depth": 8}
    for config in (
        {"schedule": "staged", "copy": "prefetch", "buffers": 1, **tile},
        {"schedule": "staged", "copy": "prefetch", "buffers": 2, **tile},
        {"schedule": "direct", **tile},
        {"schedule": "mma", "rows": 8, "cols": 8, "warps_down": 1, "warps_across": 2, "depth": 16},
    ):
        a, b = (ck.to_device(np.ones(shape, np.float16), queue) for shape in ((9, 56), (56, 24)))
        assert (ck.to_host(ck.matmul(a, b, config=config)) == 56).all()
    """
    assert simulate(code, tmp_path / "log", 256, 65536)[1] == ""
