"""Every schedule of the GEMM family, at sizes one below, at and one above its tiles."""

import re

import numpy as np
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference.quantization import packed_values
from tests.support import GPU_FACTS, assert_close, one_of_each_schedule, queue_as

# format (None is a plain array), group size, activations
LOADERS = [
    (None, None, None),
    ("float32", None, None),
    ("int4", 32, None),
    ("int4", 32, "int8"),
    ("int8", None, "int8"),
]
MORE_LOADERS = [("int4", 12, None), ("int4", 128, "int8"), ("int8", 6, "int8"), ("float8_e4m3fn", 16, None)]


def problem(queue, rng, loader, m, n, k):
    format, group_size, activations = loader
    x, w = rng.standard_normal((m, k), np.float32), rng.standard_normal((n, k), np.float32)
    weight = ck.pack_weight(to_device(w, queue), format, group_size=group_size) if format else to_device(w, queue)
    seen = packed_values(x, activations, group_size) if activations else x
    return (to_device(x, queue), weight), seen @ packed_values(w, format or "float32", group_size).T


def check(queue, rng, loader, config, m, n, k):
    arguments, expected = problem(queue, rng, loader, m, n, k)
    framed = to_device(np.full((m + 2, n + 2), np.nan, np.float32), queue)
    ck.linear(*arguments, activations=loader[2], config=config, out=framed[1:-1, 1:-1])
    assert_close(framed, np.pad(expected, 1, constant_values=np.nan))


def plan_for(queue, rng, loader, m, n=70, k=100):
    return ck.plan(ck.linear, *problem(queue, rng, loader, m, n, k)[0], activations=loader[2])


@pytest.mark.parametrize("loader", LOADERS, ids=str)
@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
def test_each_schedule_around_its_tile(request, rng, loader, on):
    queue = request.getfixturevalue(on)
    for config in one_of_each_schedule(plan_for(queue, rng, loader, 20)):
        if config["schedule"] == ("staged" if on == "queue" else "registers"):
            continue  # each runs where it is at home; the selftest cases cross them
        arguments, _ = problem(queue, rng, loader, 20, 70, 100)
        name = ck.plan(ck.linear, *arguments, activations=loader[2], config=config).name
        rows, cols = map(int, re.search(r"(\d+)x(\d+)$", name).groups())
        depth = config.get("block_depth") or config.get("depth") or 64
        for step in (-1, 0, 1):
            check(queue, rng, loader, config, 2 * rows + step, 2 * cols + step, max(64, 2 * depth) + step)


def test_a_cpu_block_is_cut_in_every_direction(queue, rng):
    blocks = {"schedule": "registers", "block_rows": 16, "block_cols": 32, "block_depth": 32}
    for loader in LOADERS:
        check(queue, rng, loader, blocks, 53, 101, 135)


@pytest.mark.parametrize("inputs", ["direct", "copied"])
def test_rows_are_read_in_place_or_copied(queue, rng, inputs):
    for k in (64, 67):
        check(queue, rng, LOADERS[1], {"schedule": "registers", "inputs": inputs, "block_depth": 32}, 29, 70, k)


@pytest.mark.parametrize("loader", LOADERS, ids=str)
def test_transposed_rows_and_a_transposed_output(queue, rng, loader):
    (x, weight), expected = problem(queue, rng, loader, 41, 75, 100)
    extra = rng.standard_normal((75, 41), np.float32)
    framed = to_device(np.full((77, 43), np.nan, np.float32), queue)
    fused = {"epilogue": "y + extra", "operands": {"extra": to_device(extra, queue).T}}
    config = {"schedule": "registers", "block_depth": 64}
    ck.linear(ck.copy(x.T).T, weight, activations=loader[2], **fused, config=config, out=framed[1:-1, 1:-1].T)
    assert_close(framed, np.pad(expected.T + extra, 1, constant_values=np.nan))


@pytest.mark.parametrize("n", [1, 2, 3, 7])
def test_a_narrow_float_weight_takes_narrow_vectors(cpu_queue, rng, n):
    assert plan_for(cpu_queue, rng, LOADERS[1], 20, n).config["width"] < 2 * n
    check(cpu_queue, rng, LOADERS[1], None, 20, n, 100)


@pytest.mark.parametrize("options", [{"buffers": 2}, {"copy": "async"}, {"buffers": 2, "copy": "async"}], ids=str)
def test_double_buffers_and_async_copies(gpu_queue, rng, options):
    for k in (5, 64, 70):
        check(gpu_queue, rng, LOADERS[1], {"schedule": "staged", **options}, 35, 70, k)


@pytest.mark.parametrize(("loader", "buffers"), [(LOADERS[0], 2), (LOADERS[2], 1), (LOADERS[3], 1)], ids=str)
def test_prefetching_ends_with_a_whole_or_a_short_step(gpu_queue, rng, loader, buffers):
    tile = {"rows": 4, "vectors": 1, "items_down": 8, "items_across": 8, "depth": 16}
    config = {"schedule": "split_staged", "group_splits": 2, "copy": "prefetch", "buffers": buffers, **tile}
    for k in (512, 516, 520, 544):
        check(gpu_queue, rng, loader, config, 35, 70, k)
    arguments, _ = problem(gpu_queue, rng, loader, 35, 70, 512)
    assert "in flight" in ck.plan(ck.linear, *arguments, activations=loader[2], config=config).source


@pytest.mark.parametrize(("dtype", "is_transposed"), [(np.float32, False), (np.float16, True)])
def test_a_direct_product_is_right_at_any_offset(queue, rng, dtype, is_transposed):
    mali = queue_as(queue, **{**GPU_FACTS, "vendor": "arm", "compute_units": 1})
    for offset, pitch in (0, 112), (1, 112), (4, 113):
        a, b = (np.full((110, pitch), np.nan, dtype) for _ in range(2))
        inside = np.s_[4:104, offset : offset + 100]
        a[inside], b[inside] = rng.standard_normal((2, 100, 100))
        left, right = to_device(a, mali)[inside][:37], to_device(b, mali)[inside]
        arguments = left, right.T if is_transposed else right
        assert ck.plan(ck.matmul, *arguments, dtype=np.float32).config["schedule"] == "direct"
        expected = a[inside][:37].astype(np.float64) @ (b[inside].T if is_transposed else b[inside])
        assert_close(ck.matmul(*arguments, dtype=np.float32), expected)


@pytest.mark.parametrize("loader", LOADERS[3:], ids=str)
def test_every_integer_dot_gives_the_same_bits(queue, rng, loader):
    arguments, expected = problem(queue, rng, loader, 20, 70, 2100)
    plan = ck.plan(ck.linear, *arguments, activations="int8", config={"schedule": "registers"})
    results = [
        to_host(ck.linear(*arguments, activations="int8", config={**plan.config, "dot": dot}))
        for dot in {config["dot"] for config in plan.candidates if "dot" in config}
    ]
    assert_close(results[0], expected)
    assert all(np.array_equal(result, results[0]) for result in results)


def test_extreme_codes_do_not_saturate(queue):
    x, one = to_device(np.float32([[127] * 256, [-127] * 256]), queue), np.ones((2, 1), np.float32)
    for format, low, high in (("int4", -8, 7), ("int8", -128, 127)):
        w = to_device(np.float32([[low] * 256, [high] * 256]), queue)
        weight = ck.pack_weight(w, format, group_size=256, scales=to_device(one, queue))
        expected = np.outer([127, -127], [low, high]) * 256
        np.testing.assert_array_equal(to_host(ck.linear(x, weight, activations="int8")), expected)


@pytest.mark.parametrize("width", [4, 16])
def test_other_cpus_vector_widths(queue, rng, width):
    other = queue_as(queue, **{**GPU_FACTS, "is_cpu": True, "vector_width": width, "private_bytes": 1 << 20})
    for loader, m in ((LOADERS[0], 30), (LOADERS[2], 1), (LOADERS[3], 30)):
        check(other, rng, loader, None, m, 70, 100)


def ones_in_nans(queue, configs):
    a, b = (np.full(shape, np.nan, np.float32) for shape in ((65, 129), (129, 209)))
    for k in range(97, 129):
        a[:64, :k], b[:k, :208] = 1, 1
        arguments = to_device(a, queue)[:64, :k], to_device(b, queue)[:k, :208]
        for config in configs(ck.plan(ck.matmul, *arguments)):
            out = to_device(np.full((64, 208), np.nan, np.float32), queue)
            assert (to_host(ck.matmul(*arguments, out=out, config=config)) == k).all(), (k, config)


def test_each_schedule_is_right_at_other_depths(queue):
    ones_in_nans(queue, one_of_each_schedule)


@pytest.mark.slow
def test_every_candidate_is_right_at_other_depths(queue):
    ones_in_nans(queue, lambda plan: plan.candidates)


@pytest.mark.slow
@pytest.mark.parametrize("loader", LOADERS + MORE_LOADERS, ids=str)
@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
def test_a_spread_of_candidates(request, rng, loader, on):
    queue = request.getfixturevalue(on)
    candidates = plan_for(queue, rng, loader, 35, 133, 301).candidates
    for config in candidates[:: max(1, len(candidates) // 16)]:
        check(queue, rng, loader, config, 35, 133, 301)


@pytest.mark.parametrize("vendor", ["nvidia", "intel"])
@pytest.mark.parametrize("loader", LOADERS[2:4], ids=str)
def test_each_vendors_way_to_unpack_codes(queue, rng, vendor, loader):
    other = queue_as(queue, **{**GPU_FACTS, "vendor": vendor})
    assert "code_in_" in plan_for(other, rng, loader, 1, k=96).source
    check(other, rng, loader, None, 1, 70, 96)
