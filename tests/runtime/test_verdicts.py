"""A call gets one verdict, whether or not a plan like its own is cached."""

import json

import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device, to_host


@pytest.fixture
def x(queue):
    return to_device(np.arange(32, dtype=np.float32).reshape(1, 2, 4, 4), queue)


def moved(x, offset):
    return cl.array.Array(x.queue, x.shape, x.dtype, data=x.base_data, offset=offset, strides=x.strides)


# A good call, then a bad one that Python's == cannot tell from it or that differs only where the key does not look.
PAIRS = {
    "past the buffer": (ck.copy, lambda x: ck.copy(moved(x, 4)), "spans the bytes 4 to 132"),
    "before the buffer": (
        lambda x: ck.copy(x[:, ::-1]),
        lambda x: ck.copy(moved(x[:, ::-1], 0)),
        "spans the bytes -64",
    ),
    "out past the buffer": (
        lambda x: ck.copy(x, out=ck.copy(x)),
        lambda x: ck.copy(x, out=moved(ck.copy(x), 8)),
        "out spans",
    ),
    "a bool": (lambda x: ck.softmax(x, 1), lambda x: ck.softmax(x, True), "axis is True"),
    "a bool inside": (lambda x: ck.softmax(x, (1,)), lambda x: ck.softmax(x, (True,)), "axis is True"),
    "a float": (lambda x: ck.max_pool(x, 2), lambda x: ck.max_pool(x, 2.0), "kernel is 2.0"),
    "a NumPy float": (lambda x: ck.max_pool(x, 2), lambda x: ck.max_pool(x, np.float32(2)), "kernel is"),
    "a float inside": (lambda x: ck.max_pool(x, [2, 2]), lambda x: ck.max_pool(x, [2, 2.0]), r"kernel\[1\] is 2.0"),
    "no outs": (ck.copy, lambda x: ck.copy(x, out=()), "out has 0"),
    "in a config": (
        lambda x: ck.copy(x, config={"schedule": "stream", "local_size": 1}),
        lambda x: ck.copy(x, config={"schedule": "stream", "local_size": True}),
        "local_size is True",
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_bad_call_is_refused_after_a_good_one(x, name):
    good, bad, message = PAIRS[name]
    for _ in range(2):
        with pytest.raises(ck.InvalidProblemError, match=message):
            bad(x)
        good(x)


def test_an_option_that_is_changed_in_place_is_seen(x):
    axis, config = [1], {"schedule": "item"}
    plan = ck.plan(ck.reduce, "sum", x, axis=axis, config=config)
    for call in (plan, ck.reduce):
        np.testing.assert_array_equal(to_host(call("sum", x, axis=axis, config=config)), to_host(x).sum(axis=1))
    config["unroll"] = 3
    with pytest.raises(ck.InvalidProblemError, match="config is"):
        plan("sum", x, axis=axis, config=config)
    axis[0] = 2
    np.testing.assert_array_equal(to_host(ck.reduce("sum", x, axis=axis)), to_host(x).sum(axis=2))
    for changed in ({"axis": axis}, {}, {"axis": [1], "keepdims": True}, {"axis": [1], "epilogue": "-y"}):
        with pytest.raises(ck.InvalidProblemError, match="does not fit the plan"):
            plan("sum", x, **changed)


def test_a_stored_plan_is_strict_json_and_keeps_its_scalars_types(queue):
    x = to_device(np.array([100, -100], np.int8), queue)
    arguments = "maximum(x * n, low)", {"x": x, "n": np.int64(100), "low": -np.inf}
    text = ck.plan(ck.elementwise, *arguments).to_json()
    json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))
    for spelling in text, text.replace('{"float": "-inf"}', "-Infinity"):
        assert to_host(ck.Plan.from_json(spelling, queue)(*arguments)).tolist() == [10000, -10000]


def test_the_sign_of_a_zero_reaches_a_kernel_whose_other_numbers_stay(queue):
    x = to_device(np.ones(4, np.float32), queue)
    signs = [np.signbit(to_host(ck.elementwise("x * s", {"x": x, "s": s}))[0]) for s in (0.0, -0.0, 0.0)]
    assert signs == [False, True, False]


@pytest.mark.parametrize("value", ["off", "0 ", "0\r"])
def test_the_words_for_off_do_not_tune(queue, tuning_dir, monkeypatch, value):
    monkeypatch.setenv("CLKERN_AUTOTUNE", value)
    assert ck.plan(ck.copy, to_device(np.ones(9, np.float32), queue)).origin == "heuristic"
    monkeypatch.setenv("CLKERN_AUTOTUNE", "maybe")
    with pytest.raises(ck.InvalidProblemError, match="CLKERN_AUTOTUNE is 'maybe'"):
        ck.copy(to_device(np.ones(11, np.float32), queue))
