"""Dense and quantized products, requantizing, and the host's cost of a call."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks.harness import SIXTEEN_BIT, Contest, Row, host_seconds
from benchmarks.peers import dynamic_int8_matmul, matmul_nbits
from clkern import to_device, to_host
from clkern.selftest.case import mismatch

_GROUP = 32


def _normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def _matrix(
    queue: cl.CommandQueue, rows: int, cols: int, dtype: str, transposed: bool, seed: int = 0
) -> tuple[Any, np.ndarray]:
    """The same values in the same order in memory: on the device in `dtype`, and on the host in float32."""
    device = ck.copy(to_device(_normal(*(rows, cols)[:: -1 if transposed else 1], seed=seed), queue), dtype=dtype)
    host = to_host(device).astype(np.float32)
    return (device.T, host.T) if transposed else (device, host)


def int4(
    queue: cl.CommandQueue,
    m: int,
    n: int = 4096,
    k: int = 4096,
    int8: bool = False,
    dtype: str = "float32",
    layers: int = 1,
    transposed: bool = False,
) -> Contest:
    """Both sides hold the same codes and scales. The peer's activations are always float32."""
    dx, x = _matrix(queue, m, k, dtype, transposed)
    x, out = np.ascontiguousarray(x), cl.array.empty(queue, (m, n), dx.dtype)
    weights = [ck.pack_weight(to_device(_normal(n, k, seed=layer), queue), "int4") for layer in range(layers)]
    exported = [tuple(map(to_host, ck.export_weight(weight, "nibbles"))) for weight in weights]
    peer = matmul_nbits(exported, k, _GROUP, int8=int8, threads=os.cpu_count() or 0)
    activations = "int8" if int8 else None
    return Contest(
        lambda: [ck.linear(dx, weight, activations=activations, out=out) for weight in weights][-1],
        {"ONNX Runtime": partial(peer, x)},
        tolerance=1e-2 if int8 or dtype != "float32" else 1e-4,
        flops=0 if int8 else 2 * m * n * k * layers,
        bytes=sum(weight.nbytes for weight in weights) if m == 1 else 0,
        elements=m * n * k,
    )


def matmul(queue: cl.CommandQueue, m: int, n: int, k: int, dtype: str = "float32", transposed: str = "") -> Contest:
    da, a = _matrix(queue, m, k, dtype, "a" in transposed)
    db, b = _matrix(queue, k, n, dtype, "b" in transposed, seed=1)
    out, host_out = cl.array.empty(queue, (m, n), da.dtype), np.empty((m, n), np.float32)
    return Contest(
        lambda: ck.matmul(da, db, out=out),
        {"NumPy": lambda: np.matmul(a, b, out=host_out)},
        tolerance=1e-4 if dtype == "float32" else 1e-2,
        flops=2 * m * n * k,
        bytes=db.nbytes if m == 1 else 0,
        elements=m * n * k,
    )


def clblast(queue: cl.CommandQueue, size: int = 1024) -> Contest:
    import pyclblast

    a, b, ours, theirs = (to_device(_normal(size, size, seed=seed), queue) for seed in range(4))

    def peer() -> Any:
        pyclblast.gemm(queue, size, size, size, a, b, theirs, a_ld=size, b_ld=size, c_ld=size)
        return theirs

    return Contest(lambda: ck.matmul(a, b, out=ours), {"CLBlast": peer}, flops=2 * size**3)


def w8a8(
    queue: cl.CommandQueue,
    m: int = 1024,
    n: int = 1024,
    k: int = 1024,
    dtype: str = "float32",
    transposed: bool = False,
) -> Contest:
    import torch

    torch.compiler.reset()
    (dx, x), dw = _matrix(queue, m, k, dtype, transposed), to_device(_normal(n, k, seed=1), queue)
    weight, out = ck.pack_weight(dw, "int8"), cl.array.empty(queue, (m, n), dx.dtype)
    w_q, w_scale = (torch.from_numpy(to_host(array)) for array in ck.quantize(dw, "int8"))

    @torch.compile
    def product(x: Any, w_t: Any, w_scale: Any) -> Any:
        x_scale = x.abs().amax(dim=1, keepdim=True) / 127
        return torch._int_mm((x / x_scale).round().clamp(-128, 127).to(torch.int8), w_t) * x_scale * w_scale.T

    ours, by_row = partial(ck.linear, dx, weight, activations="int8", out=out), partial(product, torch.from_numpy(x))
    peers = {
        "torch._int_mm": partial(by_row, w_q.T, w_scale),
        "ONNX Runtime": partial(dynamic_int8_matmul(w_q.numpy(), w_scale.numpy()), np.ascontiguousarray(x)),
    }

    def check() -> None:
        """ONNX Runtime rounds the activations by another scale."""
        for peer, tolerance in zip(peers.values(), (1e-4 if dtype == "float32" else 1e-2, 3e-2), strict=True):
            problem = mismatch(to_host(ours()), np.asarray(peer()), tolerance)
            assert problem is None, problem

    return Contest(ours, peers, check=check, elements=m * n * k)


def requantize(
    queue: cl.CommandQueue, w4x8: bool, n: int = 4096, k: int = 4096, dtype: str = "float32", transposed: bool = False
) -> Contest:
    """The peer writes plain nibbles, the layout that costs it least."""
    import torch

    torch.compiler.reset()
    dlatent, latent = _matrix(queue, n, k, dtype, transposed)
    weight = ck.pack_weight(dlatent, "int4")
    scales, scales_t = torch.from_numpy(to_host(weight.scales)), ck.copy(weight.scales.T)
    words = ck.q4gsw_requant(dlatent, scales_t, _GROUP) if w4x8 else None

    @torch.compile
    def codes_of(latent: Any, scales: Any) -> Any:
        quotient = latent.reshape(n, -1, _GROUP) / scales[..., None]
        codes = (torch.where(scales[..., None] == 0, 0, quotient.round().clamp(-8, 7)) + 8).to(torch.uint8)
        pairs = codes.reshape(n, -1, 2)
        return pairs[..., 0] | (pairs[..., 1] << 4)

    peer = partial(codes_of, torch.from_numpy(latent), scales)
    ours = (
        partial(ck.q4gsw_requant, dlatent, scales_t, _GROUP, out=words)
        if w4x8
        else partial(ck.requantize, dlatent, weight)
    )

    def check() -> None:
        ours()
        written = ck.import_weight("w4x8", words, scales_t, latent.shape, _GROUP) if w4x8 else weight
        np.testing.assert_array_equal(to_host(ck.export_weight(written, "nibbles")[0]), peer().numpy())

    return Contest(ours, {"torch.compile": peer}, bytes=dlatent.nbytes, elements=n * k, check=check)


def host_cost(queue: cl.CommandQueue, through_plan: bool) -> Contest:
    x, out = to_device(_normal(1, 64), queue), cl.array.empty(queue, (1, 64), np.float32)
    weight = ck.pack_weight(to_device(_normal(64, 64), queue), "int4")
    call = ck.plan(ck.linear, x, weight, out=out) if through_plan else ck.linear
    source = "kernel void bare(global float *x, global float *w, global float *out, int n) {}"
    (bare,) = cl.Program(queue.context, source).build().all_kernels()
    bare.set_scalar_arg_dtypes([None, None, None, np.int32])
    buffers = x.data, weight.dequantize().data, out.data

    def check() -> None:
        expected = to_host(x) @ to_host(weight.dequantize()).T
        np.testing.assert_allclose(to_host(call(x, weight, out=out)), expected, atol=1e-4)

    peers = {"a bare launch": lambda: bare(queue, (1,), (1,), *buffers, 64)}
    return Contest(lambda: call(x, weight, out=out), peers, check=check, timer=partial(host_seconds, queue, calls=50))


_ODD = ("4097 x 4095", {"n": 4097, "k": 4095})
_ODD_CUBE = ("1023 x 1025 x 1023", {"m": 1023, "n": 1025, "k": 1023})
_TEN_CUBES = ("2200^3", {"m": 2200, "n": 2200, "k": 2200})
_TRANSPOSED = ("transposed input", {"transposed": True})
_AROUND_ONE_ROW = {
    "m2": ("M=2", {"m": 2}),
    "odd": _ODD,
    "576": ("29128 x 576", {"n": 29128, "k": 576}),
    **SIXTEEN_BIT,
    "x10": ("40960 x 4096", {"n": 40960}),
}
_AROUND_MANY_ROWS = {
    "m9": ("M=9", {"m": 9}),
    "odd": _ODD,
    "576": ("4096 x 576", {"k": 576}),
    **SIXTEEN_BIT,
    "t": _TRANSPOSED,
    "x10": ("M=1280", {"m": 1280}),
}

ROWS = [
    *Row("int4-m1", "int4 linear 4096 x 4096, M=1", 2.5, partial(int4, m=1)).with_neighbours(**_AROUND_ONE_ROW),
    *Row("int4-m128", "int4 linear, M=128", 1.05, partial(int4, m=128)).with_neighbours(**_AROUND_MANY_ROWS),
    *Row("int4-a8-m1", "int4 linear, int8 activations, M=1", 1.6, partial(int4, m=1, int8=True)).with_neighbours(
        **_AROUND_ONE_ROW
    ),
    *Row("int4-a8-m128", "int4 linear, int8 activations, M=128", 2.2, partial(int4, m=128, int8=True)).with_neighbours(
        **_AROUND_MANY_ROWS
    ),
    Row("int4-many", "int4 linear, M=1, 12 distinct weights", None, partial(int4, m=1, layers=12)),
    Row("int4-a8-many", "the same, int8 activations", None, partial(int4, m=1, int8=True, layers=12)),
    *Row("matmul", "matmul 1024^3", 1.0, partial(matmul, m=1024, n=1024, k=1024)).with_neighbours(
        odd=_ODD_CUBE, **SIXTEEN_BIT, t=("both transposed", {"transposed": "ab"}), x10=_TEN_CUBES
    ),
    Row("matmul-clblast", "matmul 1024^3", 5, clblast),
    *Row("matmul-m1", "matmul 1 x 4096 x 4096", 1.0, partial(matmul, m=1, n=4096, k=4096)).with_neighbours(
        t=("b transposed", {"transposed": "b"})
    ),
    Row("matmul-deep", "matmul 64 x 65536 x 64", None, partial(matmul, m=64, n=64, k=65536)),
    Row("matmul-dot", "a dot product of 16M", None, partial(matmul, m=1, n=1, k=1 << 24)),
    *Row("w8a8", "W8A8 linear 1024^3, float to float", 1.0, w8a8).with_neighbours(
        odd=_ODD_CUBE, **SIXTEEN_BIT, t=_TRANSPOSED, x10=_TEN_CUBES
    ),
    *Row("requantize", "requantize 4096 x 4096 to int4", 4.5, partial(requantize, w4x8=False)).with_neighbours(
        odd=("4095 x 4128", {"n": 4095, "k": 4128}),
        narrow=("29128 x 576", {"n": 29128, "k": 576}),
        **SIXTEEN_BIT,
        t=_TRANSPOSED,
        x10=("40960 x 4096", {"n": 40960}),
    ),
    Row("requantize-w4x8", "the same, to W_4X8", 4, partial(requantize, w4x8=True)),
    Row("host-call", "host time of a cached int4 linear", 0.3, partial(host_cost, through_plan=False)),
    Row("host-plan", "host time of its Plan call", 0.3, partial(host_cost, through_plan=True)),
]
