"""A plan made from that of another size is the plan that the long way gives."""

from functools import partial

import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.calls import cache
from clkern.calls.packed import placeholder
from clkern.calls.signature import Signature
from clkern.calls.sizes import _is_plain_array, size_free, with_sizes
from clkern.calls.stored import decode_call
from clkern.cli import workloads
from clkern.runtime.lowered import Lowered
from clkern.symbolic import Traces, concrete, largest
from clkern.tuner.choose import choices
from tests.support import assert_close


def arithmetic(a, b):
    tiles, rest = divmod(a + 3, 4)
    wide = 1 << largest(0, b - 1).bit_length()
    name = f"{wide}" if a > 2 * b else "narrow" if rest else "whole"
    return name, (min(tiles, b) * -a, (abs(b - a) / 2, 7), ())


def test_a_replay_gives_what_the_function_does(rng):
    traces, replayed = Traces([5, 5]), 0
    for inputs in rng.integers(1, 40, (400, 2)).tolist():
        if found := traces.replay(inputs):
            assert found == arithmetic(*inputs)
            replayed += 1
        else:
            traces.learn(inputs, lambda symbols: arithmetic(*symbols))
    assert replayed > 350


@pytest.mark.parametrize(
    "look", [str, hash, range, float, concrete, np.int64, lambda n: "x" * n, lambda n: [0, 1, 2][n]]
)
def test_any_look_at_a_symbol_is_guarded(look):
    traces = Traces([0])
    traces.learn([1], lambda symbols: (look(symbols[0]), ()))
    assert (traces.replay([1]), traces.replay([2])) == ((look(1), ()), None)


def lowered_for(signature):
    device = signature.target.device
    problem, args = signature.op.described(signature)
    lowered = Lowered(problem, next(choices(problem, device, None))[0], args, device)
    return lowered, (lowered.schedule, [launch.program for launch in lowered.running], lowered.wiring())


@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
def test_no_standard_workload_is_tied_to_its_longest_axis(request, on):
    """It shrinks that axis in all arrays alike, as slicing would. Nothing is built."""
    tied = []
    for stored in workloads.standard_calls():
        op, call = decode_call(stored, request.getfixturevalue(on))
        signature = Signature(*op.key(call)[0])
        sizes, shape = size_free(signature)[1], next(v[0] for v in signature.values if _is_plain_array(v))
        if (longest := max(shape[:-1] or shape or [0])) < 40:
            continue
        traces, learned = Traces(sizes), 0

        def traced(symbols, signature, code):
            lowered, own = lowered_for(with_sizes(signature, symbols))
            assert own == code
            return code, lowered.extents()

        for shorter in range(longest - 1, longest - 9, -1):
            inputs = [shorter if size == longest else size for size in sizes]
            try:
                lowered, code = lowered_for(with_sizes(signature, inputs))
            except ck.InvalidProblemError:
                continue
            if found := traces.replay(inputs):
                assert found == (code, lowered.extents()), workloads.label(stored)
            else:
                traces.learn(inputs, partial(traced, signature=signature, code=code))
                learned += 1
        tied += [workloads.label(stored)] * (learned == 8)
    assert tied == []


def test_new_sizes_are_right_and_mostly_skip_the_long_way(queue, rng, tuning_dir, monkeypatch):
    long_ways, choose = [], cache.choose
    monkeypatch.setattr(
        cache, "choose", lambda *arguments, **options: long_ways.append(1) or choose(*arguments, **options)
    )
    host = rng.standard_normal((90, 90), np.float32)
    x = to_device(host, queue)
    for n in range(40, 90):
        assert_close(ck.elementwise("a * b", {"a": x[:n, :n], "b": x[0, :n]}), host[:n, :n] * host[0, :n])
        assert_close(ck.reduce("sum", x[:3, :n], axis=1), host[:3, :n].sum(axis=1))
    assert len(long_ways) < 20
    assert ck.plan(ck.reduce, "sum", x[:3, :77], axis=1).source == ck.plan(ck.reduce, "sum", x[:3, :78], axis=1).source


@pytest.mark.parametrize(("form", "activations"), [("int4", "int8"), ("int8", None), ("float16", None)])
def test_prompts_of_any_length_share_their_programs(queue, tuning_dir, form, activations):
    if not queue.device.type & cl.device_type.CPU:
        pytest.skip("a GPU's tiles follow the length, to fill the device")
    weight = ck.pack_weight(to_device(np.ones((192, 192), np.float32), queue), form)
    cached, lengths = placeholder(queue, (1, 8, 256, 32), np.float16), placeholder(queue, (1,), np.int64)

    def sources(tokens):
        x, q = (placeholder(queue, shape, np.float32) for shape in [(tokens, 192), (1, 8, tokens, 32)])
        attention = ck.plan(ck.attention, q, cached, cached, causal=True, lengths=lengths)
        return ck.plan(ck.linear, x, weight, activations=activations).source, attention.source

    assert len({sources(tokens) for tokens in (16, 17, 20, 25, 32, 49, 64, 100, 256)}) == 1


def test_a_new_size_is_checked_like_any_other(queue, tuning_dir):
    x = to_device(np.ones((60, 60), np.float32), queue)
    for n in range(20, 30):
        ck.copy(x[0, :n], out=x[1, :n])
        ck.copy(x[2, :n:2], out=x[2, 1 : n + 1 : 2])
    with pytest.raises(ck.InvalidProblemError, match="broadcasts to"):
        ck.copy(x[0, :31], out=x[1, :32])
    with pytest.raises(ck.InvalidProblemError, match="out overlaps x"):
        ck.copy(x[0, :33], out=x[0, 1:34])
    with pytest.raises(ck.UnsupportedError, match="bytes"):
        for n in (1000, 1001, 1002, 1 << 50):
            ck.plan(ck.copy, placeholder(queue, (n,), np.float32))
    assert (to_host(x) == 1).all()


def test_a_packed_result_has_its_own_sizes(queue):
    w = to_device(np.ones((40, 32), np.float32), queue)
    assert [ck.pack_weight(w[:n], "int4").shape for n in range(33, 38)] == [(n, 32) for n in range(33, 38)]


def test_a_plan_in_use_outlives_many_new_sizes(queue):
    def planned(size):
        return ck.plan(ck.copy, placeholder(queue, (size,), np.float32))._executable

    steady = planned(63)
    for size in range(64, 64 + 2 * cache.MAX_PLANS):
        planned(size)
        assert size % 500 or planned(63) is steady
