"""Which calls a graph joins, and that those it must not join stay apart."""

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from tests.support import assert_close


def overwritten_between(x, w):
    product = ck.linear(x, w)
    ck.elementwise("2 * x", {"x": x}, out=x)
    return ck.elementwise("-a", {"a": product})


def used_twice(x, w):
    product = ck.linear(x, w)
    return ck.elementwise("-a", {"a": product}), ck.elementwise("-a", {"a": product})


def kept(x, w):
    return (product := ck.linear(x, w)), ck.elementwise("-a", {"a": product})


def gated(x, w):
    gate, up = ck.elementwise("silu(a)", {"a": ck.linear(x, w)}), ck.linear(x, w, epilogue="y + a", operands={"a": x})
    return ck.elementwise("a * y * s", {"a": gate, "y": up, "s": 0.5})


# The calls, and the launches that remain of them.
PROGRAMS = {
    "gated": (gated, 2),
    "two expressions": (lambda x, w: ck.elementwise("a * a + pi", {"a": ck.elementwise("-a", {"a": x})}), 1),
    "into a reduction": (lambda x, w: ck.reduce("sum", ck.elementwise("a * b", {"a": x, "b": w}), axis=1), 1),
    "through 16 bits": (lambda x, w: ck.elementwise("float32(a) - b", {"a": ck.copy(x, dtype="float16"), "b": x}), 1),
    "coordinates": (lambda x, w: ck.elementwise("a + index(0) + random(3)", {"a": ck.rms_norm(x)}), 1),
    "a constant's name": (lambda x, w: ck.elementwise("a + pi", {"a": ck.elementwise("-pi", {"pi": x})}), 2),
    "over the product's input": (lambda x, w: ck.elementwise("-a", {"a": ck.linear(x, w)}, out=x), 2),
    "transposed": (lambda x, w: ck.elementwise("-a", {"a": ck.linear(x, w).T}), 2),
    "reshaped": (lambda x, w: ck.elementwise("a * b", {"a": ck.linear(x, w).reshape(4, 5, 20), "b": w[0]}), 1),
    "reshaped, with an operand that cannot be": (
        lambda x, w: ck.elementwise("a * b", {"a": ck.linear(x, w).reshape(4, 5, 20), "b": w[:5]}),
        2,
    ),
    "reshaped coordinates": (lambda x, w: ck.elementwise("a + index(0)", {"a": ck.linear(x, w).reshape(-1)}), 2),
    "a part": (lambda x, w: ck.elementwise("-a", {"a": ck.linear(x, w)[:10]}), 2),
    "reshaped into a reduction": (lambda x, w: ck.reduce("max", ck.elementwise("-a", {"a": x}).reshape(8, 50), 1), 1),
    "two views": (lambda x, w: ck.elementwise("a - b", {"a": (y := ck.linear(x, w)), "b": y.T}), 2),
    "overwritten between": (overwritten_between, 3),
    "used twice": (used_twice, 3),
    "kept": (kept, 2),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_fused_replay_equals_the_plain_calls(queue, rng, name):
    program, launches = PROGRAMS[name]
    first, second, weight = rng.standard_normal((3, 20, 20), np.float32)
    x, w = to_device(first, queue), to_device(weight, queue)
    with ck.capture(queue) as graph:
        results = program(x, w)
    x.set(second)
    graph()
    expected = program(to_device(second, queue), w)
    for got, wanted in zip(results, expected, strict=True) if isinstance(results, tuple) else [(results, expected)]:
        assert_close(got, to_host(wanted))
    assert graph.launches == launches
