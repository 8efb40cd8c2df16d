"""A decoder layer on a GPU: how few launches a graph makes of the plain calls, and that it leaves the same arrays."""

from dataclasses import dataclass

import numpy as np
import pyopencl.array as cla
import pytest

import clkern as ck
from clkern import to_device, to_host
from clkern.reference import transformer as reference
from tests.support import assert_close, reports, slow_but

WIDTH, HEADS, KV_HEADS, HEAD, HIDDEN, CONTEXT = 256, 4, 2, 32, 256, 12
SHAPES = {
    "q": (HEADS * HEAD, WIDTH),
    "k": (KV_HEADS * HEAD, WIDTH),
    "v": (KV_HEADS * HEAD, WIDTH),
    "o": (WIDTH, HEADS * HEAD),
    "gate": (HIDDEN, WIDTH),
    "up": (HIDDEN, WIDTH),
    "down": (WIDTH, HIDDEN),
}


@dataclass
class Style:
    """The ways in which users' layers differ."""

    format: str | None = "int4"
    activations: str | None = None
    batch: int = 1
    has_biases: bool = False
    has_buffers: bool = False  # whether every call is given `out`
    has_head_norms: bool = False


class Layer:
    def __init__(self, queue, style):
        rng, self.queue, self.style, self.buffers = np.random.default_rng(1), queue, style, {}
        self.weights = {name: self.random(rng, *shape, scale=shape[1] ** -0.5) for name, shape in SHAPES.items()}
        if style.format:
            self.weights = {name: ck.pack_weight(weight, style.format) for name, weight in self.weights.items()}
        self.biases = {name: self.random(rng, shape[0]) for name, shape in SHAPES.items() if style.has_biases}
        self.gains = [self.random(rng, size) for size in (WIDTH, WIDTH, HEAD, HEAD)]
        self.x = self.random(rng, style.batch, 1, WIDTH)
        self.keys, self.values = (self.random(rng, style.batch, KV_HEADS, CONTEXT, HEAD) for _ in range(2))
        self.positions = to_device(np.arange(3, 3 + style.batch)[:, None], queue)
        self.lengths = to_device(np.arange(4, 4 + style.batch), queue)

    @property
    def reachable(self):
        return {"keys": self.keys, "values": self.values, **self.buffers}

    def random(self, rng, *shape, scale=1):
        return to_device(rng.standard_normal(shape, np.float32) * np.float32(scale), self.queue)

    def out(self, name, *shape):
        if self.style.has_buffers:
            return self.buffers.setdefault(name, cla.empty(self.queue, (self.style.batch, *shape), np.float32))
        return None

    def linear(self, x, name):
        options = {"activations": self.style.activations, "out": self.out(name, 1, SHAPES[name][0])}
        return ck.linear(x, self.weights[name], self.biases.get(name), **options)

    def heads(self, x, name, gain=None):
        heads = self.linear(x, name).reshape(self.style.batch, -1, 1, HEAD)
        if gain is None:
            return heads
        if self.style.has_head_norms:
            heads = ck.rms_norm(heads, gain)
        return ck.rope(heads, self.positions, out=heads if self.style.has_buffers else None)

    def attend(self, q):
        options = {"lengths": self.lengths, "out": self.out("mixed", HEADS, 1, HEAD)}
        return ck.attention(q, self.keys, self.values, **options).reshape(self.style.batch, 1, -1)

    def __call__(self):
        h = ck.rms_norm(self.x, self.gains[0], out=self.out("h", 1, WIDTH))
        q, k, v = self.heads(h, "q", self.gains[2]), self.heads(h, "k", self.gains[3]), self.heads(h, "v")
        for cache, new in (self.keys, k), (self.values, v):
            ck.put_along_axis(cache, self.positions.reshape(-1, 1, 1, 1), new, axis=2)
        x = ck.elementwise("x + y", {"x": self.x, "y": self.linear(self.attend(q), "o")}, out=self.out("x", 1, WIDTH))
        h = ck.rms_norm(x, self.gains[1], out=self.out("h", 1, WIDTH))
        both = {"gate": self.linear(h, "gate"), "up": self.linear(h, "up")}
        hidden = ck.elementwise("silu(gate) * up", both, out=self.out("gate", 1, HIDDEN))
        return ck.elementwise("x + y", {"x": x, "y": self.linear(hidden, "down")}, out=self.out("x", 1, WIDTH))

    def with_numpy(self):
        def norm(x, n):
            return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * to_host(self.gains[n])

        def linear(x, name):
            weight = to_host(self.weights[name].dequantize() if self.style.format else self.weights[name])
            return x @ weight.T + (to_host(self.biases[name]) if self.biases else 0)

        x, positions = to_host(self.x).astype(np.float64), to_host(self.positions)
        q, k, v = (linear(norm(x, 0), name).reshape(len(x), -1, 1, HEAD) for name in "qkv")
        q, k = (norm(q, 2), norm(k, 3)) if self.style.has_head_norms else (q, k)
        keys, values = to_host(self.keys), to_host(self.values)
        for cache, new in (keys, reference.rope(k, positions)), (values, v):
            np.put_along_axis(cache, positions.reshape(-1, 1, 1, 1), new, axis=2)
        mixed = reference.attention(reference.rope(q, positions), keys, values, lengths=to_host(self.lengths))
        x = x + linear(mixed.reshape(len(x), 1, -1), "o")
        gate, up = linear(norm(x, 1), "gate"), linear(norm(x, 1), "up")
        return x + linear(gate / (1 + np.exp(-gate)) * up, "down")


STYLES = {
    "int4 by int8": Style(activations="int8"),
    "buffers, biases and three sequences": Style(batch=3, has_biases=True, has_buffers=True),
    "plain weights and norms of heads": Style(None, has_head_norms=True),
}


@pytest.mark.parametrize("name", slow_but(STYLES, "int4 by int8", "plain weights and norms of heads"))
def test_a_layer_takes_five_launches_beside_attention(gpu_queue, name):
    layer, plain = Layer(gpu_queue, STYLES[name]), Layer(gpu_queue, STYLES[name])
    expected = plain.with_numpy()
    with ck.capture(gpu_queue) as graph:
        result = layer()
    q = cla.zeros(gpu_queue, (layer.style.batch, HEADS, 1, HEAD), np.float32)
    with ck.capture(gpu_queue) as attention:
        plain.attend(q)
    assert graph.launches == 5 + attention.launches <= 7

    assert_close(result, to_host(plain()), 1e-5)
    assert_close(result, expected, 3e-2 if layer.style.activations else 1e-5)
    for name, array in layer.reachable.items():
        assert_close(array, to_host(plain.reachable[name]), 1e-5)


def test_a_write_past_the_cache_is_still_reported(gpu_queue):
    layer = Layer(gpu_queue, STYLES["int4 by int8"])
    with ck.capture(gpu_queue) as graph:
        layer()
    layer.positions.set(np.array([[CONTEXT]]))
    before = to_host(layer.keys)
    with reports(gpu_queue, "put_along_axis: an index is out of range"):
        graph()
    assert np.array_equal(to_host(layer.keys), before)
