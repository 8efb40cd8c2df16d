"""A user's own template, as an op."""

import ml_dtypes
import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.calls.dispatch import OPERATIONS
from clkern.runtime.target import state_of
from clkern.tuner.bench import DeviceBench
from tests.support import assert_close, scattered

ROW_SUMS = """
const size_t row = get_global_id(0);
if (row >= ${x.shape[0]}) return;
float sum = 0;
#pragma unroll ${unroll}
for (uint col = 0; col < ${x.shape[1]}; col++) sum += ${x.load("row", "col")};
${y.store("row", value="sum * factor")};
"""


@pytest.fixture(autouse=True)
def forget_ops():
    yield
    for name in [name for name in OPERATIONS if "." in name]:
        del OPERATIONS[name]


def row_sums(template=ROW_SUMS, name="mine.row_sums", **changes):
    options = {
        "arguments": ("x", "factor"),
        "results": lambda x, factor: {"y": ((x.shape[0],), x.dtype)},
        "grid": lambda x, factor, unroll: (x.shape[0],),
        "tunable": {"unroll": (1, 4, 8)},
    }
    return ck.define_op(name, template, **options | changes)


def whole(rng, *shape):
    return rng.integers(-3, 4, shape).astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.float64, np.int32])
def test_any_view_and_type(queue, rng, dtype):
    op, x = row_sums(), whole(rng, 7, 13).astype(dtype)
    expected = (2 * x.astype(np.float64).sum(1)).astype(dtype)
    np.testing.assert_array_equal(to_host(op(to_device(x[::-1, ::-1], queue)[::-1, ::-1], 2.0)), expected)
    out = scattered(queue, np.zeros(7, dtype), rng)
    assert op(factor=2.0, x=scattered(queue, x, rng), out=out) is out
    np.testing.assert_array_equal(to_host(out), expected)


def test_new_sizes_and_numbers_build_nothing(queue, rng):
    op, counts = row_sums(), set()
    for n, shape in enumerate([(5, 9), (1, 1), (300, 2), (0, 4), (3, 0), (17, 33), (18, 33), (19, 33)]):
        np.testing.assert_array_equal(to_host(op(to_device(x := whole(rng, *shape), queue), n / 2)), x.sum(1) * n / 2)
        counts.add(len(state_of(queue).target.kernels))
    assert len(counts) == 1
    x = to_device(whole(rng, 4, 4), queue)
    plan = ck.Plan.from_json(ck.plan(op, x, 1.0, config={"unroll": 4}).to_json(), queue)
    assert plan.config["unroll"] == 4 and "unroll 4" in plan.source
    np.testing.assert_array_equal(to_host(plan(x, 3.0)), 3 * to_host(x).sum(1))


def test_several_results_an_optional_array_and_a_number_that_gives_a_size(queue):
    ramp = ck.define_op(
        "mine.ramp",
        """
        const int i = get_global_id(0);
        if (i >= count) return;
        ${y.store("i", value="i" if start is None else "i + " + start.load())};
        ${odd.store("i", value="i & 1 ? 0.5f : 0")};
        """,
        arguments=("count", "start"),
        results=lambda n, start: {"y": (n, "int64"), "odd": ((n,), bool)},
        grid=lambda count: count,
    )
    for count in (3, 40):
        y, odd = ramp(count, None, queue=queue)
        assert (to_host(y).tolist(), to_host(odd).tolist()) == ([*range(count)], [n % 2 == 1 for n in range(count)])
    assert to_host(ramp(2, to_device(np.int32(7), queue))[0]).tolist() == [7, 8]


@pytest.mark.parametrize("which", ["queue", "gpu_queue"])
def test_local_memory_in_a_long_graph(request, rng, which):
    queue, body = (
        request.getfixturevalue(which),
        """
    local float parts[${local_size[0]}];
    const int row = get_group_id(0), own = get_local_id(0);
    parts[own] = 0;
    for (int col = own; col < ${x.shape[1]}; col += ${local_size[0]}) parts[own] += ${x.load("row", "col")};
    barrier(CLK_LOCAL_MEM_FENCE);
    if (own) return;
    % for n in range(1, local_size[0]):
    parts[0] += parts[${n}];
    % endfor
    ${y.store("row", value="parts[0] * factor")};
    """,
    )
    op = row_sums(
        body, tunable={"items": (4, 8)}, grid=lambda x, items: x.shape[0] * items, local_size=lambda items: items
    )
    x = to_device(whole(rng, 3, 21), queue)
    with ck.capture(queue) as graph:
        y = ck.elementwise("a + 1", {"a": [op(x, float(n)) for n in range(9)][-1]})
    x.set(values := whole(rng, 3, 21))
    graph()
    assert_close(y, 8 * values.sum(1) + 1)


def test_the_tuner_rejects_a_config_that_differs_and_an_edit_retires_its_records(queue, rng, tuning_dir):
    # With a step of 8 it drops the columns past the last whole step, and with one of 7 it is wrong at this size too.
    template = ROW_SUMS.replace(
        "col < ${x.shape[1]}", "col < ${x.shape[1]} / ${unroll} * ${unroll} / ${1 + (unroll == 7)}"
    )
    op, x = row_sums(template, tunable={"unroll": (1, 7)}, local_size=(4,)), to_device(whole(rng, 64, 64), queue)
    result = ck.tune(op, x, 1.0, budget_s=60)
    assert [(config["unroll"], seconds is None) for config, seconds in result.trials] == [(1, False), (7, True)]
    assert ck.plan(op, x, 1.0).origin == "tuned"
    edited = row_sums(template + "// edited", tunable={"unroll": (1, 7)}, local_size=(4,))
    assert ck.plan(edited, x, 1.0).origin == "heuristic"
    bench = DeviceBench(ck.plan(row_sums(template, local_size=4), x, 1.0)._executable, [x, 1.0])
    assert bench.check(config := {"schedule": "custom", "unroll": 8}) and not bench.check_off_tile(config)


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        ("float sum = 0;", "float sum = zero;", ck.BuildError, r"line 4 of .*: float sum = zero;\n.*'zero'"),
        ('"sum * factor"', '"sum * * factor"', ck.BuildError, r"line 7 of .*y\.store"),
        ("${unroll}", "${unrolled}", ck.InvalidProblemError, r"line 5 of .*\n.*'unrolled'"),
        ('"row", "col"', '"row"', ck.InvalidProblemError, r"line 6 of .*\n.*x has 2 axes, but 1"),
        ("y.store(", "x.store(0, ", ck.InvalidProblemError, r"line 7 of .*\n.*only a result"),
        ("${x.shape[0]}", "${x.shape[0}", ck.InvalidProblemError, r"line 3 of "),
        ("${x.shape[0]}", "${x.shape[2]}", ck.InvalidProblemError, r"line 3 of .*\nIndexError"),
        ("float sum = 0;", "% for n in range(3):\n/* a\n b */\n% endfor\nfloat sum = ;", ck.BuildError, r"line 8 of "),
    ],
)
def test_a_mistake_names_its_own_line(queue, tmp_path, old, new, error, message):
    (path := tmp_path / "sums.mako").write_bytes(("\ufeff" + ROW_SUMS.replace(old, new)).replace("\n", "\r\n").encode())
    with pytest.raises(error, match=message) as raised:
        row_sums(path)(to_device(np.ones((2, 2), np.float32), queue), 1.0)
    assert str(path) in str(raised.value)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "softmax"}, "joined by a dot"),
        ({"arguments": "x"}, "a tuple of names"),
        ({"arguments": ("x", "out")}, "'out' is taken"),
        ({"arguments": ("x", "a b")}, "expected an identifier"),
        ({"tunable": {"unroll": ()}}, "tunable 'unroll'"),
        ({"tunable": {"unroll": range(10_000)}}, "the limit is"),
        ({"grid": lambda a: 1}, "grid takes"),
        ({"grid": lambda x: (x.shape[0] / 2,)}, "grid is"),
        ({"results": lambda x: x.shape}, "expected {name"),
        ({"results": lambda x: {"x": (2, "float32")}}, "'x' is taken"),
        ({"results": lambda x: {"y": (-1, "float32")}}, "the shape of y"),
        ({"local_size": (2, 2)}, "local_size is"),
    ],
)
def test_a_bad_definition_is_named(queue, changes, message):
    with pytest.raises(ck.InvalidProblemError, match=message):
        row_sums(**changes)(to_device(np.ones((2, 2), np.float32), queue), 1.0)


def test_a_result_may_not_overlap_an_argument(queue):
    x = to_device(np.ones((2, 2), np.float32), queue)
    with pytest.raises(ck.InvalidProblemError, match="out overlaps x"):
        row_sums()(x, 1.0, out=x[0])
