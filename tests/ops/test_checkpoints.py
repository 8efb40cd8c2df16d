"""Weights that other programs quantized: GGUF's blocks, and zero points."""

import gguf
import numpy as np
import pytest

import clkern as ck
from benchmarks.peers import matmul_nbits
from clkern import to_device, to_host
from clkern.formats.gguf_blocks import BLOCKS
from clkern.reference.checkpoints import GGUF_LAYOUTS, random_checkpoint
from clkern.reference.quantization import packed_values
from clkern.runtime.target import state_of
from clkern.selftest.cases_weights import import_arguments
from tests.support import assert_close, one_of_each_schedule, reports, scattered

# layout, N, K, group size, activation order
GGUF = [(layout, 37, 512 if layout.endswith(("k", "xs")) else 96, None, False) for layout in GGUF_LAYOUTS]
ZERO_POINTS = [
    ("gptq", 40, 104, 32, True),
    ("gptq_v2", 40, 104, 32, False),
    ("awq", 40, 96, 96, False),
    ("nibbles", 37, 75, 16, False),
]
ONE_BLOCK = [("gguf_q5_1", 37, 32, None, False)]


def kinds(*quick):
    """Every kind of weight. Those that are not named are slow."""
    return [
        pytest.param(kind, id=f"{kind[0]}-{kind[2]}", marks=() if kind[0] in quick else pytest.mark.slow)
        for kind in GGUF + ZERO_POINTS
    ] + [pytest.param(kind, id="one block", marks=pytest.mark.slow) for kind in ONE_BLOCK]


def made(queue, rng, kind):
    layout, n, k, group_size, is_shuffled = kind
    checkpoint = random_checkpoint(layout, n, k, rng, group_size, is_shuffled)
    return checkpoint, imported(queue, checkpoint)


def imported(queue, checkpoint):
    args, kwargs = import_arguments(checkpoint, queue)
    return ck.import_weight(*args, **kwargs)


def assert_exports(weight, checkpoint):
    arrays = ck.export_weight(weight, checkpoint.layout)
    assert len(arrays) == (2 if checkpoint.zeros is None else 4)
    for got, expected in zip((array for array in arrays if array is not None), checkpoint.arrays, strict=True):
        np.testing.assert_array_equal(to_host(got), expected, strict=True)


def product(x, checkpoint, activations):
    order = slice(None) if checkpoint.g_idx is None else np.argsort(checkpoint.g_idx, kind="stable")
    seen = packed_values(x[:, order], activations, checkpoint.group_size) if activations else x[:, order]
    return seen.astype(np.float64) @ checkpoint.values[:, order].T


@pytest.mark.parametrize("layout", GGUF_LAYOUTS)
def test_the_reference_agrees_with_the_gguf_package(rng, layout):
    checkpoint = random_checkpoint(layout, 5, 512, rng)
    kind = gguf.GGMLQuantizationType[layout.removeprefix("gguf_").upper()]
    np.testing.assert_array_equal(checkpoint.values, gguf.dequantize(checkpoint.data, kind), strict=True)


@pytest.mark.parametrize(
    "kind", kinds("gguf_q5_0", "gguf_q8_0", "gguf_q3_k", "gguf_q4_k", "gguf_q6_k", "gguf_mxfp4", "awq", "nibbles")
)
def test_import_and_export_keep_every_bit(queue, rng, kind):
    checkpoint, weight = made(queue, rng, kind)
    np.testing.assert_array_equal(to_host(weight.dequantize()), checkpoint.values)
    assert_exports(weight, checkpoint)


@pytest.mark.parametrize("kind", kinds())
def test_the_same_from_any_view_into_a_gpus_panels(gpu_queue, rng, kind):
    checkpoint, _ = made(gpu_queue, rng, kind)
    data, scales, zeros, g_idx = (None if part is None else scattered(gpu_queue, part, rng) for part in checkpoint[3:])
    weight = ck.import_weight(kind[0], data, scales, kind[1:3], kind[3], zeros=zeros, g_idx=g_idx)
    np.testing.assert_array_equal(to_host(weight.dequantize()), checkpoint.values)
    assert_exports(weight, checkpoint)


@pytest.mark.parametrize("kind", kinds("gguf_q5_0", "gguf_q2_k", "gguf_q4_k", "gguf_q6_k", "gguf_iq4_xs", "awq"))
@pytest.mark.parametrize("activations", [None, "int8"])
def test_one_row(queue, rng, kind, activations):
    checkpoint, weight = made(queue, rng, kind)
    x = rng.standard_normal((1, kind[2]), np.float32)
    assert_close(ck.linear(to_device(x, queue), weight, activations=activations), product(x, checkpoint, activations))


@pytest.mark.parametrize("kind", kinds("gguf_q4_k"))
@pytest.mark.parametrize("activations", [None, "int8"])
def test_many_rows(queue, rng, kind, activations):
    checkpoint, weight = made(queue, rng, kind)
    x = rng.standard_normal((70, kind[2]), np.float32)
    assert_close(ck.linear(to_device(x, queue), weight, activations=activations), product(x, checkpoint, activations))


@pytest.mark.parametrize("kind", kinds())
@pytest.mark.parametrize("activations", [None, "int8"])
@pytest.mark.parametrize("on", ["queue", "gpu_queue"])
def test_every_schedule_and_dot(request, rng, kind, activations, on):
    queue = request.getfixturevalue(on)
    checkpoint, weight = made(queue, rng, kind)
    x = rng.standard_normal((11, kind[2]), np.float32)
    arguments = to_device(x, queue), weight
    plan = ck.plan(ck.linear, *arguments, activations=activations)
    foreign = "staged" if on == "queue" else "registers"
    configs = [config for config in one_of_each_schedule(plan) if config["schedule"] != foreign]
    first = next(config for config in configs if "dot" in config)
    configs += [
        {**first, "dot": dot} for dot in sorted({config.get("dot", first["dot"]) for config in plan.candidates})
    ]
    for config in configs:
        assert_close(ck.linear(*arguments, activations=activations, config=config), product(x, checkpoint, activations))


@pytest.mark.parametrize("kind", kinds("gguf_q5_0", "gguf_q6_k")[: len(GGUF)])
def test_extreme_codes_do_not_wrap(queue, rng, kind):
    (layout, n, k, *_), (checkpoint, _) = kind, made(queue, rng, kind)
    block = BLOCKS[layout]
    blocks = checkpoint.data.reshape(n, -1, block.nbytes)
    ends = np.uint8([0xFF, 0x77] if layout == "gguf_mxfp4" else [0, 0xFF])
    for bits in block.codes:
        blocks[..., bits.first :][..., : block.weights // bits.per_byte] = ends[np.arange(n) % 2, None, None]
    values = gguf.dequantize(checkpoint.data, gguf.GGMLQuantizationType[layout.removeprefix("gguf_").upper()])
    weight = imported(queue, checkpoint)
    for quad in [1, 1, 1, 1], [-1, -1, -1, -1], [1, 1, -1, -1], [-1, -1, 1, 1]:
        x = np.tile(np.float32(quad) * 127, (1, k // 4))
        y = to_host(ck.linear(to_device(x, queue), weight, activations="int8"))
        np.testing.assert_allclose(
            y, x.astype(np.float64) @ values.T, rtol=0, atol=4e-6 * (abs(x) @ abs(values).T).max()
        )


@pytest.mark.slow
@pytest.mark.parametrize("activations", [None, "int8", "float8_e4m3fn"])
def test_a_long_row_with_one_zero_point(queue, rng, activations):
    checkpoint = random_checkpoint("gptq", 8, 5000, rng, 5000)
    x = rng.standard_normal((3, 5000), np.float32)
    arguments = to_device(x, queue), imported(queue, checkpoint._replace(group_size=-1))
    for config in one_of_each_schedule(ck.plan(ck.linear, *arguments, activations=activations)):
        assert_close(ck.linear(*arguments, activations=activations, config=config), product(x, checkpoint, activations))


@pytest.mark.parametrize("kind", kinds("gptq"))
def test_embedding_and_the_input_gradient(queue, rng, kind):
    checkpoint, weight = made(queue, rng, kind)
    ids, dy = np.int32([36, 0, 17]), rng.standard_normal((3, kind[1]), np.float32)
    np.testing.assert_array_equal(to_host(ck.embedding(weight, to_device(ids, queue))), checkpoint.values[ids])
    assert_close(ck.linear_backward_input(to_device(dy, queue), weight), dy.astype(np.float64) @ checkpoint.values)


@pytest.mark.parametrize("kind", kinds("gguf_q4_k", "gptq", "nibbles"))
def test_weight_files_keep_every_bit(queue, rng, tmp_path, kind):
    checkpoint, weight = made(queue, rng, kind)
    ck.save_weights(tmp_path / "weights", {"w": weight})
    loaded = ck.load_weights(tmp_path / "weights", queue)["w"]
    assert (loaded.format, loaded.group_size, loaded.nbytes) == (weight.format, weight.group_size, weight.nbytes)
    assert_exports(loaded, checkpoint)


@pytest.mark.parametrize("kind", GGUF + ZERO_POINTS, ids=lambda kind: kind[0])
def test_the_device_holds_little_more_than_the_file(queue, rng, kind):
    checkpoint = random_checkpoint(kind[0], 256, 256, rng, *kind[3:])
    args, kwargs = import_arguments(checkpoint, queue)
    call = ck.import_weight._operation.call_of(*args, **kwargs)
    problem, _ = ck.import_weight._operation.describe(call, state_of(queue))
    assert 4 * problem.sink.packed[1].words <= 1.15 * sum(array.nbytes for array in checkpoint.arrays)


def test_the_scales_of_a_k_format_are_the_products(queue, rng):
    checkpoint, weight = made(queue, rng, ("gguf_q6_k", 37, 512, None, False))
    blocks = checkpoint.data.reshape(37, -1, 210)
    expected = blocks[..., 208:].view("<f2").astype(np.float32) * blocks[..., 192:208].view(np.int8)
    np.testing.assert_array_equal(to_host(weight.scales), expected.reshape(37, -1))


def test_gptq_words_by_hand(queue):
    data, scales = np.full((1, 8), 0x76543210, np.int32), np.full((1, 8), 0.5, np.float16)
    zeros = np.uint32([[0x777777_0F]]).view(np.int32)  # the first zero wraps, and carries into the second
    weight = ck.import_weight(
        "gptq", to_device(data, queue), to_device(scales, queue), (8, 8), -1, zeros=to_device(zeros, queue)
    )
    np.testing.assert_array_equal(to_host(weight.dequantize()), (np.arange(8) - np.c_[[0, 2, *[8] * 6]]) / 2)
    awq_data, _, awq_zeros, g_idx = ck.export_weight(weight, "awq")
    assert g_idx is None
    assert to_host(awq_zeros).view(np.uint32).tolist() == [[0x8882_8880]]
    assert to_host(awq_data).tolist() == [[0x11111111 * k] for k in range(8)]


def test_zero_points_give_the_same_product_in_onnx_runtime(queue, rng):
    pytest.importorskip("onnxruntime")
    checkpoint, weight = made(queue, rng, ZERO_POINTS[-1])
    x = rng.standard_normal((1, 75), np.float32)
    peer = matmul_nbits([(checkpoint.data, checkpoint.scales.astype(np.float32), checkpoint.zeros)], 75, 16)
    assert_close(ck.linear(to_device(x, queue), weight), peer(x))


def test_a_spare_zero_is_kept_and_not_used(queue, rng):
    checkpoint, _ = made(queue, rng, ZERO_POINTS[-1])
    checkpoint.zeros[:, -1] ^= rng.integers(0, 16, 37, np.uint8) << 4
    weight = imported(queue, checkpoint)
    np.testing.assert_array_equal(to_host(weight.dequantize()), checkpoint.values)
    assert_exports(weight, checkpoint)


@pytest.mark.parametrize("group", [-1, 2**31 - 1, 3], ids=["negative", "too large", "uneven"])
def test_groups_of_the_wrong_sizes_are_reported_and_give_nan(queue, rng, group):
    checkpoint, _ = made(queue, rng, ZERO_POINTS[0])
    checkpoint.g_idx[np.flatnonzero(checkpoint.g_idx == 1)[0]] = group
    with reports(queue, "import_weight: g_idx has uneven groups"):
        weight = imported(queue, checkpoint)
    assert np.isnan(to_host(weight.dequantize())).any(axis=1).all()
    assert np.isnan(to_host(ck.linear(to_device(np.ones((1, 104), np.float32), queue), weight))).all()


def test_export_takes_out(queue, rng):
    checkpoint, weight = made(queue, rng, ZERO_POINTS[-1])
    out = [to_device(np.zeros_like(array), queue) for array in checkpoint.arrays]
    assert ck.export_weight(weight, "nibbles", out=(*out, None))[2] is out[2]
    np.testing.assert_array_equal(to_host(out[2]), checkpoint.zeros)


def test_a_stored_plan_keeps_the_activation_order(queue, rng):
    checkpoint, weight = made(queue, rng, ZERO_POINTS[0])
    x = rng.standard_normal((1, 104), np.float32)
    plan = ck.Plan.from_json(ck.plan(ck.linear, to_device(x, queue), weight).to_json(), queue)
    assert_close(plan(to_device(x, queue), weight), product(x, checkpoint, None))


def test_bad_input_is_named(queue, rng):
    checkpoint, weight = made(queue, rng, ZERO_POINTS[0])
    (_, data, scales, shape, _), given = import_arguments(checkpoint, queue)
    zeros, g_idx = given.values()
    blocks, floats = to_device(np.zeros((2, 144), np.uint8), queue), to_device(checkpoint.values, queue)
    for call, message in [
        (lambda: ck.import_weight("gptq", data, scales, shape, 32), r"zeros is None; expected shape \(4, 5\)"),
        (lambda: ck.import_weight("gptq", data, scales, shape, 32, zeros=data), r"zeros has shape \(13, 40\)"),
        (lambda: ck.import_weight("gptq", data, scales, shape, 32, zeros=zeros, g_idx=g_idx[1:]), "g_idx has shape"),
        (lambda: ck.import_weight("gptq", data, scales, (36, 104), 32, zeros=zeros), "multiples of 8"),
        (lambda: ck.import_weight("gptq", data, scales, shape, -2, zeros=zeros), "group_size is -2"),
        (lambda: ck.import_weight("awq", data, scales, shape, 32, zeros=zeros), r"expected \(104, 5\)"),
        (lambda: ck.import_weight("gguf_q4_k", blocks, None, (2, 256), None, zeros=zeros), "zeros is given"),
        (lambda: ck.import_weight("gguf_q4_k", blocks, None, (2, 256), None, g_idx=g_idx), "g_idx is given"),
        (lambda: ck.import_weight("gguf_q4_k", blocks, None, (2, 288), None), "K a multiple of 256"),
        (lambda: ck.import_weight("gguf_q6_k", blocks, None, (2, 256), 32), "needs group_size 16"),
        (lambda: ck.import_weight("gguf_q5_k", blocks, None, (2, 256), None), r"expected \(2, 176\)"),
        (lambda: ck.import_weight("gguf_q8_0", blocks[:, :0], None, (2, 0), None), "above 0"),
        (lambda: ck.export_weight(weight, "gguf_q4_0"), "holds only int4; weight has the format uint4"),
        (lambda: ck.export_weight(weight, "awq"), "has no g_idx"),
        (lambda: ck.pack_weight(floats, "q4_k"), "'q4_k', which can only be imported"),
        (lambda: ck.requantize(floats, weight), "'uint4', which can only be imported"),
    ]:
        with pytest.raises(ck.InvalidProblemError, match=message):
            call()
