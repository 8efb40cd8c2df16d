"""Stacks of experts, [E, N, K]: packing, exchange and files."""

import numpy as np
import pytest
import safetensors

import clkern as ck
from clkern import to_device, to_host
from clkern.reference.checkpoints import random_checkpoint
from clkern.reference.quantization import packed_values
from tests.support import assert_close, scattered

SHAPE = 3, 21, 70


@pytest.fixture
def stack(rng):
    return rng.standard_normal(SHAPE, np.float32)


def values_of(stack, format):
    return np.stack([packed_values(w, format) for w in stack]).astype(np.float32)


@pytest.mark.parametrize(
    ("device", "format"), [("queue", "int4"), ("queue", "float16"), ("queue", "nf4"), ("gpu_queue", "int8")]
)
def test_each_matrix_is_packed_as_it_would_be_alone(request, rng, stack, device, format):
    packed = ck.pack_weight(scattered(request.getfixturevalue(device), stack, rng), format)
    assert packed.shape == SHAPE
    assert_close(packed.dequantize(), values_of(stack, format), 0)


def test_scales_are_given_read_and_refreshed(queue, stack, rng):
    scales = 2.0 ** rng.integers(-3, 3, (*SHAPE[:2], 3)).astype(np.float32)
    packed = ck.pack_weight(to_device(stack, queue), "int4", scales=to_device(scales, queue))
    assert_close(packed.scales, scales, 0)
    ck.requantize(to_device(3 * stack, queue), packed, refresh_scales=True)
    assert_close(packed.dequantize(), values_of(3 * stack, "int4"), 0)


def test_import_and_export(queue, rng):
    matrices = [random_checkpoint("gptq_v2", 24, 64, rng) for _ in range(3)]
    data, scales, zeros = map(np.stack, zip(*(matrix.arrays for matrix in matrices), strict=True))
    arguments = "gptq_v2", to_device(data, queue), to_device(scales, queue), (3, 24, 64), 32
    packed = ck.import_weight(*arguments, zeros=to_device(zeros, queue))
    assert_close(packed.dequantize(), np.stack([matrix.values for matrix in matrices]), 0)
    for got, expected in zip(ck.export_weight(packed, "gptq_v2"), (data, scales, zeros), strict=False):
        np.testing.assert_array_equal(to_host(got), expected)
    with pytest.raises(ck.InvalidProblemError, match="takes no g_idx"):
        ck.import_weight(*arguments, zeros=to_device(zeros, queue), g_idx=to_device(np.arange(64) // 32, queue))


def test_only_a_file_with_a_packed_stack_has_version_2(queue, stack, tmp_path):
    def saved(weights):
        ck.save_weights(path := tmp_path / "weights", weights)
        with safetensors.safe_open(path, "numpy") as file:
            return file.metadata()["version"], ck.load_weights(path, queue)

    plain = to_device(stack, queue)
    assert saved({"array": plain, "matrix": ck.pack_weight(plain[0], "int4")})[0] == "1"
    version, loaded = saved({format: ck.pack_weight(plain, format) for format in ("int4", "float16")})
    assert version == "2"
    for format, weight in loaded.items():
        assert_close(weight.dequantize(), values_of(stack, format), 0)


def test_what_takes_no_stack_says_so(queue, stack):
    plain = to_device(stack, queue)
    packed, moments = ck.pack_weight(plain, "int4"), to_device(np.ones(70, np.float32), queue)
    for call, message in (
        (lambda: ck.linear(plain[0], packed), "weight has shape .* A stack is for expert_linear"),
        (lambda: ck.embedding(packed, to_device(np.arange(2), queue)), "table has shape"),
        (lambda: ck.pack_weight(plain, "int4", calibration=moments), "calibration is given"),
        (lambda: ck.pack_weight(to_device(stack[:0], queue), "int4"), "1 to 65535 experts"),
    ):
        with pytest.raises(ck.InvalidProblemError, match=message):
            call()
