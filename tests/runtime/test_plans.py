import json
import re
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device, to_host
from tests.support import ANY_JSON, assert_close

VERSION_1 = (Path(__file__).parent.parent / "fixtures" / "plan-v1.json").read_text()


@pytest.fixture(scope="module")
def layer(queue):
    x = to_device(np.arange(3 * 64, dtype=np.float32).reshape(3, 64), queue)
    return x, ck.pack_weight(to_device(np.ones((5, 64), np.float32), queue), "int4"), x[0, :5]


def expected(x, s=1):
    return (to_host(x).sum(axis=-1, keepdims=True) + np.arange(5)) * s


def test_a_plan_describes_itself_and_launches_nothing(layer):
    x, weight, bias = layer
    out = to_device(np.zeros((2, 5), np.float32), x.queue)
    plan = ck.plan(ck.linear, x[:2], weight, bias=bias, out=out)
    assert not out.events
    assert not to_host(out).any()
    assert plan.name.startswith(f"linear_f32_q4g32_f32_{plan.config['schedule']}_")
    assert [kernel.function_name for kernel in cl.Program(x.context, plan.source).build("-w").all_kernels()] == [
        plan.name
    ]
    assert plan.precision == {"accumulator": "float32", "deterministic": True}
    assert plan.origin == "heuristic"
    assert plan.config in plan.candidates
    assert plan.workspace_bytes == 0
    assert_close(plan(x[:2], weight, bias=bias, out=out), expected(x[:2]))
    assert {"registers", "staged", "thin"} <= {config["schedule"] for config in plan.candidates}
    assert json.loads(json.dumps(plan.candidates)) == plan.candidates
    explicit = ck.plan(ck.linear, x[:2], weight, bias, config=plan.config)
    assert (explicit.origin, explicit.config, explicit.source) == ("explicit", plan.config, plan.source)


def test_the_source_of_several_kernels_is_one_program(queue, layer):
    plan = ck.plan(ck.linear, cl.array.empty(queue, (20, 64), np.float32), layer[1], activations="int8")
    kernels = cl.Program(queue.context, plan.source).build("-w").all_kernels()
    assert sorted(kernel.function_name for kernel in kernels) == sorted(plan.name.split("+"))
    assert plan.workspace_bytes > 0


def test_a_plan_takes_other_offsets_scalars_and_spellings(layer):
    x, weight, bias = layer
    plan = ck.plan(ck.linear, x[:2], weight, bias, epilogue="y * s", operands={"s": 1.0})
    for rows, s in ((x[:2], 2.0), (x[1:], np.float32(3))):
        assert_close(plan(rows, weight, bias=bias, epilogue="y * s", operands={"s": s}), expected(rows, s))
    out = cl.array.empty(x.queue, (2, 5), np.float32)
    assert plan(x[1:], weight, bias, epilogue="y*s", operands={"s": 4.0}, dtype="float32", out=out) is out
    assert_close(out, expected(x[1:], 4))


def test_a_plan_refuses_another_problem(layer):
    x, weight, bias = layer
    plan = ck.plan(ck.linear, x[:2], weight, bias)
    for call, message in [
        (lambda: plan(x, weight, bias), r"x is float32 \(3, 64\).*expected float32 \(2, 64\)"),
        (lambda: plan(x[::2], weight, bias), r"strides \(128, 1\)"),
        (lambda: plan(ck.copy(x[:2], dtype="float16"), weight, bias), "x is float16"),
        (lambda: plan(x[:2], weight), "bias is None"),
        (lambda: plan(x[:2], weight, bias, epilogue="-y"), "options differ"),
        (lambda: plan(x[:2], weight, bias, config={"schedule": "staged"}), "config is"),
    ]:
        with pytest.raises(ck.InvalidProblemError, match=message):
            call()
    with pytest.raises(ck.InvalidProblemError, match="expected one of clkern's ops"):
        ck.plan(print, x)


def test_a_plan_survives_json(queue, layer):
    x, weight, bias = layer
    keywords = {"epilogue": "y * s", "operands": {"s": 2}, "dtype": np.float32}
    plan = ck.plan(ck.linear, x, weight, bias, **keywords, config={"schedule": "thin", "rows": 2})
    again = ck.Plan.from_json(plan.to_json(), queue)
    assert (again.config, again.source, again.to_json()) == (plan.config, plan.source, plan.to_json())
    assert_close(again(x, weight, bias, **keywords), expected(x, 2))


@pytest.mark.parametrize("config", [..., {"schedule": "gone"}, {"schedule": "thin", "rows": 99}, None, 7])
def test_version_1_opens_whatever_became_of_its_config(queue, layer, config):
    text = VERSION_1 if config is ... else json.dumps({**json.loads(VERSION_1), "config": config})
    assert_close(ck.Plan.from_json(text, queue)(*layer), expected(layer[0]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VERSION_1[:40], "not JSON"),
        ("[]", "not a stored plan"),
        ("[" * 100_000, "not JSON"),
        (VERSION_1.replace('"version": 1', '"version": 2'), "version 2"),
        (VERSION_1.replace('"linear"', '"exec"'), "op 'exec'"),
    ],
    ids=range(5),
)
def test_an_unreadable_plan_is_named(queue, text, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.Plan.from_json(text, queue)


@hypothesis.settings(max_examples=150)
@hypothesis.given(st.data(), ANY_JSON)
def test_a_damaged_plan_opens_or_gives_a_clkern_error(queue, data, value):
    stored = node = json.loads(VERSION_1)
    key = "arguments"
    while isinstance(node[key], dict) and data.draw(st.integers(0, 5)):
        node = node[key]
        key = data.draw(st.sampled_from(list(node)))
    node[key] = value
    try:
        assert ck.Plan.from_json(json.dumps(stored), queue).name.count("linear") == 1
    except (ck.InvalidProblemError, ck.UnsupportedError) as error:
        assert re.search("expected|malformed|must|limit|at most|needs|lacks|allows", str(error))
