"""Building without PoCL's header."""

import re

import numpy as np
import pyopencl as cl
import pytest

from clkern import render, to_device, to_host
from clkern.expr.operators import OPERATORS
from clkern.runtime.build import programs
from clkern.runtime.build.built_ins import SKIP_HEADER, declarations
from tests.devices.described import DEVICES, standard_problems

NOT_FUNCTIONS = r"as_\w+|__\w+|sizeof|reqd_work_group_size|min_vector_width|vector_size|aligned|defined"


@pytest.fixture
def builds(queue, monkeypatch):
    """Whether each attempt skipped the header."""
    if not programs._can_skip_header(queue.device):
        pytest.skip("only PoCL has that header")
    attempts, built = [], programs._built

    def watched(context, device, source, options):
        attempts.append(SKIP_HEADER in options)
        return built(context, device, source, options)

    monkeypatch.setattr(programs, "_built", watched)
    return attempts


def undeclared(code):
    own = re.findall(r"^(?:#define|void|INLINE [\w *]+?) ?\b(\w+)\(", code, re.MULTILINE)
    called = set(re.findall(r"\b([a-zA-Z_]\w*)\(", code)) - set(own)
    return {name for name in called if not declarations(f"{name}(") and not re.fullmatch(NOT_FUNCTIONS, name)}


@pytest.mark.parametrize("name", ["avx2", "avx512"])
def test_the_table_has_all_that_the_standard_workloads_call(name, monkeypatch):
    device = DEVICES[name]
    for label, problem, schedule in standard_problems(device, monkeypatch):
        source = render.link((launch.text(device) for launch in schedule.lower(problem, device)), device)
        assert undeclared(render.without_comments(source)) == set(), label


def test_the_table_has_all_that_expressions_call():
    assert undeclared(" ".join(str(operator) for operator in OPERATORS.values())) == {"Operator"}


def test_the_drivers_header_agrees_with_each_declaration(queue, builds):
    """Two declarations that differ only in their results are an error."""
    names = (
        "get_local_size barrier convert_char4_sat_rte convert_double max clamp select abs clz mul_hi any erfc fmod "
        "fmin fma signbit isless shuffle vload8 vload_half vstore2 vstore_half4_rte upsample atomic_inc atomic_xchg "
        "async_work_group_copy wait_group_events"
    )
    declared = [declarations(f"{name}(") for name in names.split()]
    assert all(declared)
    programs._built(queue.context, queue.device, "".join(declared) + "kernel void idle() {}", [])


@pytest.mark.parametrize(("call", "result", "attempts"), [("fabs(*x)", 2, [True]), ("sign(*x)", -1, [True, False])])
def test_a_built_in_that_the_table_lacks_comes_from_the_header(queue, builds, call, result, attempts):
    program = programs.build(queue.context, queue.device, f"kernel void f(global float *x) {{ *x = {call}; }}", [])
    x = to_device(np.array([-2], np.float32), queue)
    cl.Kernel(program, "f")(queue, (1,), (1,), x.data).wait()
    assert (to_host(x)[0], builds) == (result, attempts)
