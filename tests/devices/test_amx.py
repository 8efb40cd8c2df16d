"""The schedule for AMX, with plain C in place of each tile instruction, so that it runs on any CPU."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import clkern as ck
from clkern import to_device
from clkern.reference.checkpoints import GGUF_LAYOUTS, random_checkpoint
from clkern.reference.quantization import packed_values
from clkern.runtime.build import programs
from clkern.runtime.devices import probe
from clkern.runtime.target import state_of
from tests.devices.described import DEVICES
from tests.support import assert_close, queue_as, scattered, slow_but

# Where the processor would fault on registers whose shapes do not match, the sums are spoiled.
STAND_INS = """
typedef struct { int rows, bytes; union { char c[16][64]; int i[16][16]; }; } tile_register;
#define EACH_BYTE(n) for (int r_ = 0; r_ < tmm[n].rows; r_++) for (int b_ = 0; b_ < tmm[n].bytes; b_++)
#define ldtilecfg(shapes) tile_register tmm[8]; \\
    for (int n_ = 0; n_ < 8; n_++) tmm[n_] = (tile_register){shapes[48 + n_], shapes[16 + 2 * n_] * shapes[0]};
#define tilerelease()
#define tilezero(n) EACH_BYTE(n) tmm[n].c[r_][b_] = 0
#define tileloadd(n, space, start, stride) EACH_BYTE(n) tmm[n].c[r_][b_] = ((space char *)(start))[r_ * (stride) + b_]
#define tilestored(n, space, start, stride) EACH_BYTE(n) ((space char *)(start))[r_ * (stride) + b_] = tmm[n].c[r_][b_]
#define tdpbssd(right, left, sums) multiply_tiles(tmm + sums, tmm + left, tmm + right)
__attribute__((noinline)) void multiply_tiles(tile_register *sums, tile_register *left, tile_register *right) {
    const bool match = sums->rows == left->rows && sums->bytes == right->bytes && left->bytes == 4 * right->rows;
    for (int m = 0; m < sums->rows; m++)
        for (int n = 0; n < sums->bytes / 4; n++)
            for (int k = 0; k < left->bytes; k++)
                sums->i[m][n] += left->c[m][k] * right->c[k / 4][4 * n + k % 4] + 1000 * !match;
}
"""
ASSEMBLY = re.compile(r'__asm__ volatile\("(tile\w+|ldtilecfg|tdpbssd)([^"]*)"(.*)\);')


def as_macro(match):
    name, registers, operands = (
        match[1],
        re.findall(r"tmm(\d)", match[2]),
        re.findall(r'"r"(\(.*?\))(?:, | :)', match[3]),
    )
    if registers and operands:
        registers.append("private" if re.search("weights|products", operands[0]) else "global")
    return f"{name}({', '.join(registers + operands)});"


@pytest.fixture(scope="module")
def amx_queue(cpu_queue):
    real_build = programs.build

    def build(context, device, source, options):
        return real_build(context, device, STAND_INS + ASSEMBLY.sub(as_macro, source), options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "build", build)
        yield queue_as(cpu_queue, isa="", vector_width=16, vector_registers=32, integer_dots=("amx", "portable"))


def slow(*cases):
    return [pytest.param(*case, marks=pytest.mark.slow) for case in cases]


def check(x, weight, values, group, **options):
    """`x` is on the device, and `values` are the weight's."""
    assert ck.plan(ck.linear, x, weight, activations="int8").config["schedule"] == "amx"
    expected = packed_values(ck.to_host(x), "int8", group).astype(np.float64) @ values.T
    assert_close(ck.linear(x, weight, activations="int8", **options), expected)


@pytest.mark.parametrize(
    ("flags", "is_allowed", "switch", "has_amx"),
    [
        ("amx_int8", True, "", True),
        ("", True, "", False),
        ("amx_int8", False, "", False),
        ("amx_int8", True, "1", False),
    ],
)
def test_it_is_tried_only_where_linux_and_the_user_allow_it(monkeypatch, flags, is_allowed, switch, has_amx):
    monkeypatch.setattr(probe, "_cpu_flags", f"avx512_vnni avx512vl {flags}".split)
    monkeypatch.setattr(probe, "_allow_tile_registers", lambda: is_allowed)
    monkeypatch.setenv("CLKERN_NO_MATRIX_UNIT", switch)
    assert ("amx" in probe._claimed_dots(DEVICES["avx512"], SimpleNamespace(extensions=""))) == has_amx


def test_the_probe_refuses_a_wrong_unit(amx_queue, monkeypatch):
    device = state_of(amx_queue).target.device
    assert probe._dot_is_exact(amx_queue, device, "amx")
    monkeypatch.setitem(globals(), "STAND_INS", STAND_INS.replace("left->c[m][k]", "(uchar)left->c[m][k]"))
    assert not probe._dot_is_exact(amx_queue, replace(device, name="another"), "amx")


@pytest.mark.parametrize(
    ("format", "group", "m", "n", "k"),
    [
        ("int8", None, 37, 45, 1111),
        ("int4", 32, 9, 70, 2300),
        *slow(
            ("int8", None, 300, 33, 3),
            ("int8", None, 17, 5, 140_000),  # its sums may pass 32 bits
            ("int4", 1032, 33, 31, 1032),
            ("int8", 96, 70, 64, 1000),
            ("int4", 64, 16, 1, 64),
            ("int4", 128, 65, 97, 4100),
            ("int8", 256, 20, 40, 1300),
            ("mxfp4", 32, 33, 40, 1120),
        ),
    ],
)
def test_packed_weights(amx_queue, rng, format, group, m, n, k):
    x, w = rng.standard_normal((m, k), np.float32), rng.standard_normal((n, k), np.float32)
    weight = ck.pack_weight(to_device(w, amx_queue), format, group_size=group)
    check(scattered(amx_queue, x, rng), weight, packed_values(w, format, group), group)


# The groups of Q2_K, Q3_K and Q6_K are too short for it.
LAYOUTS = [name for name in (*GGUF_LAYOUTS, "gptq", "awq") if not name.endswith(("q2_k", "q3_k", "q6_k"))]


@pytest.mark.parametrize("layout", slow_but(LAYOUTS, "gguf_q5_k"))
def test_checkpoints(amx_queue, rng, layout):
    checkpoint = random_checkpoint(layout, 40, 1280, rng)
    data, scales, *zeros = [*(to_device(array, amx_queue) for array in checkpoint.arrays), None]
    options = {"zeros": zeros[0]} if zeros else {}
    weight = ck.import_weight(layout, data, scales, (40, 1280), 32 if zeros else None, **options)
    check(to_device(rng.standard_normal((35, 1280), np.float32), amx_queue), weight, checkpoint.values, 32)


@pytest.mark.slow
def test_every_candidate(amx_queue, rng):
    x, w = rng.standard_normal((530, 4200), np.float32), rng.standard_normal((33, 4200), np.float32)
    x, weight = to_device(x, amx_queue), ck.pack_weight(to_device(w, amx_queue), "int4", group_size=64)
    configs = [
        each for each in ck.plan(ck.linear, x, weight, activations="int8").candidates if each["schedule"] == "amx"
    ]
    assert len(configs) > 4
    for config in configs:
        check(x, weight, packed_values(w, "int4", 64), 64, config=config)


@pytest.mark.parametrize(("group", "is_transposed"), [(None, False), *slow((64, False), (None, True), (32, True))])
def test_plain_codes_with_an_epilogue(amx_queue, rng, group, is_transposed):
    x, codes = rng.standard_normal((2, 11, 150), np.float32), rng.integers(-128, 128, (37, 150), np.int8)
    scales, bias = rng.random((37, -(-150 // (group or 150))), np.float32), rng.standard_normal(37, np.float32)
    weight = to_device(codes.T.copy(), amx_queue).T if is_transposed else to_device(codes, amx_queue)
    arguments = to_device(x, amx_queue), weight, to_device(scales, amx_queue)
    options = {"group_size": group, "activations": "int8", "epilogue": "relu(y + b)"}
    options["operands"] = {"b": to_device(bias, amx_queue)}
    assert ck.plan(ck.quantized_matmul, *arguments, **options).config["schedule"] == "amx"
    values = codes * scales.repeat(group or 150, 1)[:, :150].astype(np.float64)
    expected = packed_values(x.reshape(22, 150), "int8", group) @ values.T + bias
    assert_close(ck.quantized_matmul(*arguments, **options), np.maximum(expected, 0).reshape(2, 11, 37))
