"""The two limits of a device: a multiply-add loop, and a streaming read of a given size."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl
from mako.template import Template

from benchmarks.harness import round_median
from clkern.runtime.programs import build
from clkern.runtime.target import state_of

_CHAINS = 12
_STEPS = 20_000
_STREAMS = (1, 4)  # processors differ in which they read faster
_SOURCE = Template("""
kernel ${wide} void multiply_add(global float *out, float a) {
% for n in range(chains):
    ${vector} sum${n} = out[${n}];
% endfor
    for (int step = 0; step < ${steps}; step++) {
% for n in range(chains):
        sum${n} = sum${n} * a + a;
% endfor
    }
    vstore${width}(${" + ".join(f"sum{n}" for n in range(chains))}, get_global_id(0) + ${chains}, out);
}

% for count in streams:
kernel ${wide} void stream${count}(global float *out, global const ${vector} *in, int each) {
    const size_t part = get_global_size(0) * each, step = get_local_size(0);
    in += get_group_id(0) * step * each + get_local_id(0);
    ${vector} sum = 0;
    for (int n = 0; n < each; n++) sum += ${" + ".join(f"in[n * step + {s} * part]" for s in range(count))};
    vstore${width}(sum, get_global_id(0) + ${chains}, out);
}
% endfor
""")


class Ceilings:
    def __init__(self, queue: cl.CommandQueue) -> None:
        device = state_of(queue).target.device
        self._queue, self._width = queue, device.vector_width
        source = _SOURCE.render(
            vector=f"float{self._width}",
            width=self._width,
            wide="__attribute__((min_vector_width(512)))" if device.isa == "avx512" else "",
            chains=_CHAINS,
            steps=_STEPS,
            streams=_STREAMS,
        )
        self._kernels = {k.function_name: k for k in build(queue.context, queue.device, source, []).all_kernels()}
        self._local = (1,) if device.is_cpu else device.fit_group(256)
        self._items = device.compute_units * 16 * self._local[0]
        self._out = cl.array.zeros(queue, (self._items + _CHAINS) * self._width, np.float32).data
        self.flops_per_s = 0.0

    def sample(self, result: Mapping[str, Any]) -> dict[str, float]:
        """Call it just after each row: a shared machine's memory changes speed, and its best arithmetic is rare."""
        flops = 2 * self._items * self._width * _CHAINS * _STEPS
        self.flops_per_s = max(self.flops_per_s, flops / self._seconds("multiply_add", [np.float32], 0.5))
        return {"read_bytes_per_s": result["bytes"] and self._bytes_per_s(result["bytes"])}

    def shares(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """Which ceiling binds a sampled row, and how much of it each side reaches."""
        read = result["read_bytes_per_s"]
        floors = {"arithmetic": result["flops"] / self.flops_per_s, "read": read and result["bytes"] / read}
        bound = max(floors, key=floors.__getitem__)
        floor = floors[bound]
        return {"bound_by": bound, "share": floor / result["seconds"], "peer_share": floor / result["peer_seconds"]}

    def _bytes_per_s(self, size: float) -> float:
        """It depends on the size, since a small array comes from a cache."""
        each = max(1, int(size) // (self._items * self._width * 4 * max(_STREAMS))) * max(_STREAMS)
        data = cl.array.zeros(self._queue, each * self._items * self._width, np.float32) + 1
        return data.nbytes / min(self._seconds(f"stream{n}", [None, np.int32], data.data, each // n) for n in _STREAMS)

    def _seconds(self, name: str, types: list[Any], *arguments: object) -> float:
        kernel = self._kernels[name]
        kernel.set_scalar_arg_dtypes([None, *types])
        run = partial(kernel, self._queue, (self._items,), self._local, self._out, *arguments)
        return min(round_median(run, self._queue) for _ in range(2))
