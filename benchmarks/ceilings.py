"""The two limits of a device: a multiply-add loop, and a streaming read of a given size."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyopencl as cl
from mako.template import Template

from benchmarks.harness import round_median
from clkern.runtime.probe import build
from clkern.runtime.target import state_of

_CHAINS = 12
_STEPS = 20_000
_STREAMS = 4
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

kernel ${wide} void stream(global float *out, global const ${vector} *in, int each) {
    const size_t part = get_global_size(0) * each, step = get_local_size(0);
    in += get_group_id(0) * step * each + get_local_id(0);
    ${vector} sum = 0;
    for (int n = 0; n < each; n++) sum += ${" + ".join(f"in[n * step + {s} * part]" for s in range(streams))};
    vstore${width}(sum, get_global_id(0) + ${chains}, out);
}
""")


@dataclass(frozen=True)
class Ceilings:
    flops_per_s: float
    bytes_per_s: dict[float, float]  # by the size read, since a small one comes from a cache


def measure_ceilings(queue: cl.CommandQueue, read_sizes: Iterable[float]) -> Ceilings:
    device = state_of(queue).target.device
    width = device.vector_width
    wide = "__attribute__((min_vector_width(512)))" if device.isa == "avx512" else ""
    source = _SOURCE.render(
        vector=f"float{width}", width=width, wide=wide, chains=_CHAINS, steps=_STEPS, streams=_STREAMS
    )
    program = build(queue.context, queue.device, source, [])
    multiply_add, stream = cl.Kernel(program, "multiply_add"), cl.Kernel(program, "stream")
    multiply_add.set_scalar_arg_dtypes([None, np.float32])
    stream.set_scalar_arg_dtypes([None, None, np.int32])
    local = (1,) if device.is_cpu else device.fit_group(256)
    items = device.compute_units * 16 * local[0]
    out = cl.array.zeros(queue, (items + _CHAINS) * width, np.float32).data

    def best(run: Callable[..., object], *arguments: object) -> float:
        return min(round_median(lambda: run(queue, (items,), local, out, *arguments), queue) for _ in range(4))

    reads = {}
    for size in read_sizes:
        each = max(1, int(size) // (items * width * 4 * _STREAMS))
        data = cl.array.zeros(queue, each * items * width * _STREAMS, np.float32) + 1
        reads[size] = data.nbytes / best(stream, data.data, each)
    return Ceilings(2 * items * width * _CHAINS * _STEPS / best(multiply_add, 0.5), reads)
