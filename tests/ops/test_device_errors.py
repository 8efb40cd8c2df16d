"""Bad values that only a kernel can see raise at the next wait. The ops' own tests check what the results then hold."""

import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_device, to_host
from tests.runtime.gates import COMPLETE, out_of_order, shut_gate
from tests.support import one_of_each_schedule, reports, run_python


@pytest.fixture(params=["queue", "gpu_queue"])
def each_queue(request):
    return request.getfixturevalue(request.param)


def ones(queue, *shape, dtype=np.float32):
    return to_device(np.ones(shape, dtype), queue)


def bad_take(queue, **options):
    return ck.take(ones(queue, 2, dtype=np.int32), to_device(np.array([1, 9]), queue), **options)


def check_every_schedule(queue, op, call, good, bad, cause):
    """`call` gives the op's arguments for some indices. Each of `bad` takes the place of the last of `good`."""
    args, kwargs = call(indices := to_device(good, queue))
    for config in one_of_each_schedule(ck.plan(op, *args, **kwargs)):
        for value in [*bad, None]:
            indices.set(good if value is None else np.append(good.flat[:-1], value).reshape(good.shape))
            op(*args, **kwargs, config=config)
            if value is not None:
                with pytest.raises(ck.InvalidProblemError, match=f"^{op.__name__}: .*{cause}"):
                    ck.synchronize(queue)
            ck.synchronize(queue)


@pytest.mark.parametrize(("op", "shape"), [(ck.take, (5,)), (ck.take_along_axis, (5, 19))])
def test_reads(each_queue, op, shape):
    x, good = ones(each_queue, 3, 19), np.resize([-3, 2, 0], shape)
    check_every_schedule(each_queue, op, lambda i: ((x, i, 0), {}), good, [3, -4, 2**32], "index is out of range")


@pytest.mark.parametrize(("shape", "accumulate"), [((40, 1), True), ((5, 19), False)])
def test_writes(each_queue, shape, accumulate):
    x, good, options = ones(each_queue, 3, 19), np.resize([-3, 2, 0], shape), {"accumulate": accumulate}
    check_every_schedule(each_queue, ck.put_along_axis, lambda i: ((x, i, 1, 0), options), good, [3, -4], "index")


def test_an_empty_axis_has_no_index_in_range(queue):
    args = ones(queue, 0, 3), to_device(np.zeros((2, 1), np.int64), queue)
    with reports(queue, "take_along_axis: an index"):
        ck.take_along_axis(*args, 0)
    for config in one_of_each_schedule(ck.plan(ck.put_along_axis, *args, 1, 0))[:2]:
        with reports(queue, "put_along_axis: an index"):
            ck.put_along_axis(*args, 1, 0, config=config)


def test_ids(each_queue):
    for table in (plain := ones(each_queue, 5, 32)), ck.pack_weight(plain, "int4"):
        call = lambda ids, table=table: ((table, ids), {})  # noqa: E731
        check_every_schedule(each_queue, ck.embedding, call, np.array([0, 4, 1]), [5, -1], "id is out of range")


@pytest.mark.parametrize("shape", [(21, 10), (3, 70)])
def test_labels(each_queue, shape):
    logits, good = ones(each_queue, *shape), np.resize([-100, shape[1] - 1], shape[0])
    check_every_schedule(each_queue, ck.cross_entropy, lambda i: ((logits, i), {}), good, [shape[1], 2**32], "label")


@pytest.mark.parametrize("op", [ck.attention, ck.attention_backward])
def test_lengths(each_queue, op):
    q, k = ones(each_queue, 3, 1, 2, 4), ones(each_queue, 3, 1, 6, 4)
    args = (q, k, k) if op is ck.attention else (q, q, k, k, q, ones(each_queue, 3, 1, 2))
    check_every_schedule(each_queue, op, lambda n: (args, {"lengths": n}), np.array([0, 6, 2]), [7, -1], "lengths")


@pytest.mark.parametrize("channels_last", [False, True])
def test_indices_of_max_pooling(each_queue, rng, channels_last):
    x = to_device(rng.standard_normal((2, 7, 9, 37), np.float32), each_queue)
    y, indices = ck.max_pool(x, 3, 2, 1, return_indices=True, channels_last=channels_last)
    call = lambda i: ((y, i, x.shape, 3, 2, 1), {"channels_last": channels_last})  # noqa: E731
    check_every_schedule(each_queue, ck.max_pool_backward, call, to_host(indices), [0, -1, 9 * 37], "window")


def test_a_window_of_padding_alone_is_no_error(queue):
    geometry = {"kernel": 2, "stride": 1, "padding": 1, "dilation": 3}
    y, indices = ck.max_pool(ones(queue, 1, 1, 2), **geometry, return_indices=True)
    assert to_host(y).tolist() == [[[-np.inf]]]
    assert not to_host(ck.max_pool_backward(ones(queue, 1, 1, 1), indices, (1, 1, 2), **geometry)).any()


@pytest.mark.parametrize("format", ["int4", "int8"])
def test_scales(each_queue, format):
    w, options = np.ones((3, 32), np.float32), {"format": format, "scale_dtype": "float16"}
    w[1, 3], w[2, 5] = np.inf, 5e5  # an infinity gives NaN, which is there to be seen
    weight = ck.pack_weight(to_device(w, each_queue), **options)
    ck.synchronize(each_queue)
    w[2, 5] = 1e7
    large = to_device(w, each_queue)
    for name, call in (
        ("pack_weight", lambda: ck.pack_weight(large, **options)),
        ("pack_weight", lambda: ck.pack_weight(large, **options, calibration=ones(each_queue, 32))),
        ("pack_weight", lambda: ck.pack_weight(ones(each_queue, 3, 32), **options, scales=large[:, 5:6])),
        ("requantize", lambda: ck.requantize(large, weight, refresh_scales=True)),
    ):
        with reports(each_queue, f"^{name}: a scale is too large for float16"):
            call()


def test_the_next_read_raises_once_and_the_results_are_kept(queue):
    y, other = bad_take(queue), ones(queue, 3)
    with pytest.raises(ck.InvalidProblemError, match=r"^take: an index is out of range$"):
        to_host(other)
    assert to_host(y).tolist() == to_host(bad_take(queue, out_of_range="ignore")).tolist() == [1, 0]


def test_one_error_names_every_op(queue):
    with reports(queue, r"(?=.*take: an index)(?=.*embedding: an id)"):
        bad_take(queue), bad_take(queue)
        ck.embedding(ones(queue, 2, 4), to_device(np.array([2]), queue))


def test_other_queues_are_unaffected(queue):
    for mine in cl.CommandQueue(queue.context), out_of_order(queue):
        with reports(mine, "take"):
            bad_take(mine)
            mine.finish()
            assert to_host(ck.take(ones(queue, 2), to_device(np.array([1]), queue))).tolist() == [1]


def test_the_op_does_not_wait(queue):
    bad_take(queue, out_of_range="ignore")
    with reports(queue, "take"), shut_gate(queue) as gate:
        assert bad_take(queue, wait_for=[gate]).events[0].command_execution_status != COMPLETE


def test_a_save_raises_and_writes_nothing(queue, tmp_path):
    y = bad_take(queue)
    with pytest.raises(ck.InvalidProblemError, match="take"):
        ck.save_weights(tmp_path / "w", {"y": y})
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("calls", [1, 9], ids=["launched", "chained"])
def test_each_replay_of_a_graph_reports_its_own_values(queue, calls):
    x, indices = to_device(np.arange(3, dtype=np.int32), queue), to_device(np.array([2, 1, 0]), queue)
    with ck.capture(queue) as graph:
        y = x
        for _ in range(calls):
            y = ck.take(y, indices)
    assert to_host(y).tolist() == [2, 1, 0]
    for _ in range(2):
        indices.set(np.array([2, 1, 3]))
        with reports(queue, "take: an index"):
            graph()
        indices.set(np.array([2, 1, 0]))
        graph()
        assert to_host(y).tolist() == [2, 1, 0]


def test_tuning_reports_nothing_and_a_stored_plan_keeps_the_option(queue, tuning_dir):
    args = ones(queue, 2, 40), to_device(np.array([1, 9]), queue)
    ck.tune(ck.take, *args, budget_s=0.05)
    ck.synchronize(queue)  # the tuner's own indices are on its own queue
    plan = ck.Plan.from_json(ck.plan(ck.take, *args, out_of_range="ignore").to_json(), queue)
    assert np.isnan(to_host(plan(*args, out_of_range="ignore"))[1]).all()


def test_an_unknown_option_is_refused(queue):
    with pytest.raises(ck.InvalidProblemError, match="out_of_range is 'clip'"):
        bad_take(queue, out_of_range="clip")


def test_an_error_that_nobody_collects_is_reported_at_exit():
    done = run_python("""
        import numpy as np, clkern as ck
        ck.embedding(ck.to_device(np.ones((2, 4), np.float32)), ck.to_device(np.array([2])))
    """)
    assert done.stderr.count("embedding: an id is out of range") == 1
