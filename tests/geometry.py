"""Seeded random convolutions and pools, for the tests of both the ops and their schedules."""

from dataclasses import dataclass, field

import numpy as np

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import conv as reference
from tests.support import TOLERANCE, assert_close, scattered

WINOGRAD_TOLERANCE = 1e-5  # ten times inside what the manual promises


@dataclass
class Call:
    op: object
    args: tuple
    kwargs: dict
    expected: np.ndarray
    plan: ck.Plan = field(init=False)

    def __post_init__(self):
        self.plan = ck.plan(self.op, *self.args, **self.kwargs)

    def check(self, config=None):
        """Runs into a buffer of NaN, so that an output left unwritten shows."""
        x = self.args[0]
        out = to_device(np.full(self.expected.shape, np.nan, x.dtype), x.queue)
        self.op(*self.args, **self.kwargs, out=out, config=config)
        tolerance = TOLERANCE[x.dtype.name]
        if (config or self.plan.config)["schedule"].startswith("winograd"):
            tolerance = max(tolerance, WINOGRAD_TOLERANCE)
        assert_close(to_host(out), self.expected, tolerance)


def arranged(array, channels_last):
    return np.moveaxis(array, 1, -1) if channels_last else array


def conv_call(
    queue, rng, x_shape, w_shape, stride=1, padding=0, dilation=1, *, channels_last=False, packed=True,
    dtype=np.float32, is_scattered=False,
):  # fmt: skip
    """A convolution with a bias, a residual and a ReLU. The shapes are given with their channels first."""
    rank, groups = len(x_shape) - 2, x_shape[1] // w_shape[1]
    x, w, bias = (rng.standard_normal(shape).astype(dtype) for shape in (x_shape, w_shape, w_shape[0]))
    strides, dilations = np.broadcast_to(stride, rank).tolist(), np.broadcast_to(dilation, rank).tolist()
    y = reference.conv(x, w, strides, _pairs(padding, rank), dilations, groups)
    residual = rng.standard_normal(y.shape).astype(dtype)
    expected = np.maximum(y + bias.astype(np.float64).reshape(-1, *[1] * rank) + residual.astype(np.float64), -1)

    def put(array):
        array = arranged(array, channels_last and array.ndim > 1)
        return scattered(queue, array, rng) if is_scattered else to_device(array, queue)

    weight = ck.pack_filter(put(w), groups=groups, channels_last=channels_last) if packed else put(w)
    kwargs = {"channels_last": channels_last, "epilogue": "maximum(y + r, -1)", "operands": {"r": put(residual)}}
    args = put(x), weight, put(bias), stride, padding, dilation, groups
    return Call(ck.conv, args, kwargs, arranged(expected, channels_last))


def pool_call(queue, rng, fold, shape, kernel, stride, padding, *, channels_last, dtype=np.float32, is_scattered=False):
    """`fold` is "max", "avg" or "avg inside". The values are negative, so that zero padding would show."""
    x = (rng.standard_normal(shape) - 4).astype(dtype)
    geometry = kernel, stride, _pairs(padding, len(kernel))
    options = {} if fold == "max" else {"count_include_pad": fold == "avg"}
    name = "max_pool" if fold == "max" else "avg_pool"
    expected = arranged(getattr(reference, name)(x, *geometry, **options), channels_last)
    x = arranged(x, channels_last)
    dx = scattered(queue, x, rng) if is_scattered else to_device(x, queue)
    return Call(getattr(ck, name), (dx, kernel, stride, padding), {"channels_last": channels_last, **options}, expected)


def random_conv(queue, seed, kind):
    """`kind` is "dense", "depthwise", "narrow", "winograd" or "lines"."""
    rng = np.random.default_rng([seed, len(kind)])
    rank = 2 if kind == "winograd" else int(rng.choice([1, 2, 2, 3]))
    kernel, stride, dilation = (rng.choice(of, rank).tolist() for of in ([1, 2, 3, 3, 5], [1, 1, 2, 3], [1, 1, 2]))
    if kind == "winograd":
        kernel, stride, dilation = [3, 3], [1, 1], [1, 1]
    if kind == "lines":
        kernel[-1], dilation[-1] = int(rng.integers(stride[-1] + 1, 8)), 1
    padding = rng.integers(0, 4, (rank, 2)).tolist()
    size = _random_size(rng, (np.array(kernel) - 1) * dilation + 1, padding)
    groups = int(rng.choice([1, 1, 2, 3]))
    channels, columns = int(rng.choice([2, 3, 8, 12, 37, 70])), int(rng.choice([1, 5, 16, 23, 40]))
    if kind == "depthwise":
        groups, channels, columns = int(rng.choice([1, 3, 8, 21, 32])), 1, int(rng.choice([1, 1, 1, 2]))
    if kind == "narrow":
        groups, channels, columns = int(rng.choice([2, 5, 12])), *[int(rng.choice([2, 4, 8]))] * 2
    x_shape, w_shape = (int(rng.integers(1, 4)), groups * channels, *size), (groups * columns, channels, *kernel)
    options = _random_options(rng, has_float64=kind not in ("winograd", "lines"))
    if kind == "narrow":
        options |= {"channels_last": True, "is_scattered": False}
    return conv_call(queue, rng, x_shape, w_shape, stride, padding, dilation, packed=rng.random() < 0.6, **options)


def random_pool(queue, seed):
    rng = np.random.default_rng(seed)
    rank = int(rng.choice([1, 2, 2, 3]))
    kernel, stride = rng.integers(1, 6, rank).tolist(), rng.integers(1, 4, rank).tolist()
    padding = [rng.integers(0, taps, 2).tolist() for taps in kernel]
    shape = int(rng.integers(1, 4)), int(rng.choice([1, 3, 8, 21])), *_random_size(rng, kernel, padding)
    fold = ("max", "avg", "avg inside")[seed % 3]
    return pool_call(queue, rng, fold, shape, kernel, stride, padding, **_random_options(rng))


def _random_size(rng, reach, padding):
    spare = {1: 70, 2: 24, 3: 9}[len(reach)]
    return [int(max(1, cells - sum(pair)) + rng.integers(spare)) for cells, pair in zip(reach, padding, strict=True)]


def _random_options(rng, has_float64=True):
    names = ["float32"] * 4 + ["float16", "bfloat16"] + ["float64"] * has_float64
    dtype = np.dtype(str(rng.choice(names)))
    return {"channels_last": bool(rng.random() < 0.5), "dtype": dtype, "is_scattered": rng.random() < 0.25}


def _pairs(padding, rank):
    entries = [padding] * rank if isinstance(padding, int) else padding
    return [(entry, entry) if isinstance(entry, int) else tuple(entry) for entry in entries]
