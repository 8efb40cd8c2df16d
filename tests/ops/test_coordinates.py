"""`index` and `random`, alone and fused into other ops."""

import inspect

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.calls.cache import plans
from clkern.dtypes import INT64
from clkern.expr.coordinates import PLACE, coordinates_in
from clkern.kernels.view import View
from clkern.reference.philox import philox, random
from clkern.selftest.case import cases_of, families
from tests.support import assert_close, one_of_each_schedule, scattered

slow = pytest.mark.slow


def marker(shape):
    """An expression that tells each coordinate and the place apart, and its exact value."""
    terms = [f"index({axis - len(shape) * (axis % 2)}) * {7**axis}" for axis in range(len(shape))]
    value = sum(index * 7**axis for axis, index in enumerate(np.indices(shape)))
    return f"float32({' + '.join(terms)}) + floor(random(5) * 64) / 64", value + np.floor(random(5, shape) * 64) / 64


def check_epilogue(op, *args, every_schedule=False, **options):
    shape = op(*args, **options).shape
    text, expected = marker(shape)
    options |= {"epilogue": f"y if y == 12345 else {text}", "dtype": "float32"}
    for config in (
        one_of_each_schedule(ck.plan(op, *args, **options)) if every_schedule else [options.pop("config", None)]
    ):
        np.testing.assert_array_equal(to_host(op(*args, **options, config=config)), expected, f"{op.__name__} {config}")


def ones(queue, *shape):
    return to_device(np.ones(shape, np.float32), queue)


@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [  # from Random123's tests/kat_vectors
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff ffffffff ffffffff ffffffff", "ffffffff ffffffff", "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        ("243f6a88 85a308d3 13198a2e 03707344", "a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
    ],
)
def test_the_reference_gives_the_known_answers(counter, key, answer):
    counter, key, answer = ([int(word, 16) for word in text.split()] for text in (counter, key, answer))
    assert philox(counter, key) == answer


def test_random_is_philox_for_any_seed_from_one_plan(queue):
    assert to_host(ck.elementwise("random(s)", {"s": 0}, shape=(3, 37), queue=queue))[0, 0] == 0x6627E8 / 2**24
    cached = len(plans)
    for seed in (1, -1, 2**32, 2**64 - 2, -(2**63)):
        got = to_host(ck.elementwise("random(s)", {"s": seed}, shape=(3, 37), queue=queue))
        np.testing.assert_array_equal(got, random(seed, (3, 37)), strict=True)
    assert len(plans) == cached


def test_a_seed_may_be_an_array(queue):
    seeds = np.int32([[-5], [0], [2**31 - 1]])
    assert_close(ck.elementwise("random(s)", {"s": to_device(seeds, queue)}, shape=(3, 21)), random(seeds, (3, 21)), 0)


def test_a_config_for_plain_floats_suits_dropout_too(queue):
    """The two share their tuning records."""
    x = to_device(np.ones(100, np.float32), queue)
    config = ck.plan(ck.elementwise, "x / 2", {"x": x}).config
    got = ck.elementwise("where(random(s) < 0.5, x / 2, 0)", {"x": x, "s": 7}, config=config)
    assert_close(got, (random(7, (100,)) < 0.5) / 2, 0)


def test_random_is_uniform_and_seeds_are_independent(queue):
    a, b = map(to_host, ck.elementwise(["random(s)", "random(s + 1)"], {"s": 9}, shape=1 << 18, queue=queue))
    assert a.min() >= 0 and a.max() < 1
    counts = np.histogram2d(a, b, 16, [(0, 1)] * 2)[0]
    assert 160 < ((counts - 1024) ** 2 / 1024).sum() < 350  # chi squared, with 255 degrees of freedom


def test_a_range_and_a_mask(queue):
    np.testing.assert_array_equal(
        to_host(ck.elementwise("index(0)", shape=37, queue=queue)), np.arange(37), strict=True
    )
    assert_close(ck.elementwise("index(-1) <= index(-2)", shape=(19, 21), queue=queue), np.tri(19, 21, dtype=bool))
    assert ck.elementwise("index(0)", shape=0, queue=queue).shape == (0,)


def test_coordinates_are_those_of_the_view_under_every_schedule(queue, gpu_queue, rng):
    shape = (3, 41, 37)
    text, expected = marker(shape)
    for on in (queue, gpu_queue):
        out = scattered(on, np.zeros(shape, np.float32), rng)
        assert_close(ck.elementwise(text, out=out), expected, 0)
    operands = {"x": ones(queue, 3, 37, 41).transpose((0, 2, 1))}
    assert ck.plan(ck.elementwise, f"x + {text}", operands).config["schedule"] == "tiles"
    assert_close(ck.elementwise(f"x + {text}", operands), 1 + expected, 0)


def test_places_past_32_bits_are_added_up_in_64():
    (place,) = coordinates_in(PLACE, (1 << 20, 1 << 20))
    view = View.of(place, row=[0], col=[1])
    assert [param.type for param in view.params()] == [INT64]
    assert "int" not in view.accessor.read(4, "col")


def test_an_operand_keeps_a_name_that_the_language_has(queue):
    operands = {name: to_device(np.float32([n, n]), queue) for n, name in enumerate(["index", "pi", "random"], 1)}
    got = ck.elementwise("index + index(0) * pi + random * inf + nan", {**operands, "inf": 10, "nan": 100})
    assert to_host(got).tolist() == [131, 133]


@pytest.mark.parametrize("axis", [1, pytest.param(0, marks=slow), pytest.param((0, 2), marks=slow)])
@pytest.mark.parametrize(
    "config",
    [
        None,
        pytest.param({"schedule": "group", "splits": 4}, marks=slow),
        pytest.param({"schedule": "item", "vectors": "turned", "splits": 1}, marks=slow),
        pytest.param({"schedule": "unfused"}, marks=slow),
    ],
)
def test_each_expression_of_reduce_has_the_coordinates_of_its_own_shape(queue, axis, config):
    shape = (5, 67, 9)
    text, values = marker(shape)
    last, finished = marker(values.sum(axis).shape)
    stored = ones(queue, *shape)
    options = {"operands": {"x": ones(queue, *shape)}, "store": {text: stored}, "epilogue": f"y + {last}"}
    got = ck.reduce("sum", f"x + {text}", axis, **options, config=config)
    assert_close(got, (1 + values).sum(axis) + finished, 1e-7)
    assert_close(stored, values, 0)


def test_epilogues(queue):
    check_epilogue(ck.linear, ones(queue, 2, 7, 8), ones(queue, 19, 8))
    check_epilogue(ck.conv, ones(queue, 2, 4, 6, 7), ones(queue, 6, 2, 3, 3), groups=2)
    check_epilogue(ck.group_norm, ones(queue, 2, 6, 19), 3)


@slow
@pytest.mark.parametrize("gpu", [False, True])
@pytest.mark.parametrize(
    ("op", "shapes", "options"),
    [
        (ck.matmul, [(2, 1, 19, 8), (3, 8, 21)], {}),
        (ck.matmul, [(8,), (2, 8, 21)], {}),
        (ck.matmul, [(2, 19, 8), (8,)], {}),
        (ck.linear, [(2, 1, 32), (37, 32)], {}),
        (ck.conv, [(2, 16, 9, 11), (19, 16, 3, 3)], {"padding": 1}),
        (ck.conv, [(2, 9, 11, 16), (19, 3, 3, 16)], {"padding": 1, "channels_last": True}),
        (ck.conv, [(2, 5, 9, 19), (5, 1, 3, 3)], {"groups": 5}),
        (ck.group_norm, [(2, 37, 6)], {"num_groups": 2, "channels_last": True}),
        (ck.layer_norm, [(37, 3, 5)], {"axis": 1}),
        (ck.softmax, [(2, 19, 37)], {"axis": 1}),
        (ck.log_softmax, [(2, 19, 137)], {}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_epilogues_under_every_schedule(queue, gpu_queue, gpu, op, shapes, options):
    check_epilogue(op, *(ones(gpu_queue if gpu else queue, *s) for s in shapes), every_schedule=True, **options)


@slow
def test_the_epilogue_of_every_op_that_has_one(queue):
    cases = {case.op: case for family in families() for case in cases_of(family, queue)}
    fused = [case for op, case in cases.items() if "epilogue" in inspect.signature(op).parameters]
    assert len(fused) >= 10
    for case in fused:
        options = {name: value for name, value in case.kwargs.items() if name not in ("return_stats", "out")}
        check_epilogue(case.op, *case.args, **options)


@pytest.mark.parametrize(
    ("expr", "options", "message"),
    [
        ("x + index(1)", {}, r"expr 'x \+ index\(1\)': index\(1\) names no axis of the shape \(3,\)"),
        ("index(-1)", {}, r"no axis of the shape \(\)"),
        ("x + index(n)", {}, "an axis that is written out"),
        ("x + index(0.0)", {}, "an axis that is written out"),
        ("x + index(16)", {}, "from -16 to 15"),
        ("random(x)", {}, "an integer seed, not float32"),
        ("random(0.5)", {}, "an integer seed, not float"),
        ("x", {"shape": (4,)}, r"operand 'x' has shape \(3,\); expected one that broadcasts"),
        ("x", {"shape": (-1, 3)}, r"shape is \(-1, 3\)"),
        ("x", {"shape": 3.0}, "shape is 3.0"),
        ("n", {"shape": (1,) * 17}, "rank 17"),
    ],
)
def test_bad_input_is_named(queue, expr, options, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        ck.elementwise(expr, {"x": ones(queue, 3), "n": 0}, **options)


def test_shape_and_out_must_agree(queue):
    with pytest.raises(ck.InvalidProblemError, match=r"out has shape \(3,\); expected \(4,\)"):
        ck.elementwise("index(0)", shape=4, out=ones(queue, 3))
