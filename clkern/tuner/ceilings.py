"""The two ceilings of a device's roofline, measured by a loop of float32 multiply-adds and by a streaming read."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from clkern.dtypes import FLOAT32, INT32
from clkern.kernels.launch import Launch, Pointer, sizes
from clkern.layout import Tensor
from clkern.runtime.commands import Command
from clkern.runtime.recorders import recorded_by
from clkern.runtime.target import QueueState, Target
from clkern.tuner.inputs import bytes_past_the_cache
from clkern.tuner.timing import seconds_per_call, timing_state

_CHAINS = 12
_CPU_STEPS, _GPU_STEPS = 20_000, 2000
_GROUPS_PER_UNIT = 16
_STREAMS = (1, 4)  # sequential streams for each work-item; which count is faster depends on the device
_LEAST_READ = 64 << 20
_ROUNDS = 10


class Microbenchmark(NamedTuple):
    command: Command
    amount: int  # of flops, or of bytes


class Ceilings(NamedTuple):
    flops_per_s: float
    bytes_per_s: float

    @staticmethod
    def measure(target: Target) -> Ceilings:
        state = timing_state(target)

        def rate(microbenchmark: Microbenchmark) -> float:
            return microbenchmark.amount / min(
                seconds_per_call(state.queue, [[microbenchmark.command]]) for _ in range(_ROUNDS)
            )

        nbytes = max(_LEAST_READ, bytes_past_the_cache(target.device))
        return Ceilings(rate(multiply_add(state)), max(map(rate, reads(state, nbytes))))

    def floor(self, flops: float, nbytes: float) -> tuple[float, str]:
        """The least seconds that so much work can take, and which ceiling sets that."""
        return max((flops / self.flops_per_s, "arithmetic"), (nbytes / self.bytes_per_s, "memory"))


_measured: dict[int, Ceilings] = {}  # by device


@recorded_by(None)
def ceilings_of(target: Target) -> Ceilings:
    """Measured once in a process, which takes about a second."""
    if (device := target.cl_device.int_ptr) not in _measured:
        _measured[device] = Ceilings.measure(target)
    return _measured[device]


def multiply_add(state: QueueState) -> Microbenchmark:
    steps = _CPU_STEPS if state.target.device.is_cpu else _GPU_STEPS
    command = _command(state, "multiply_add", {"chains": _CHAINS}, "seeds", _filled(state, _CHAINS + 1), steps)
    return Microbenchmark(command, 2 * _lanes(state) * _CHAINS * steps)


def reads(state: QueueState, nbytes: int) -> list[Microbenchmark]:
    """Each way of reading an array of about `nbytes`."""
    steps = max(1, nbytes // (FLOAT32.size * _lanes(state) * max(_STREAMS))) * max(_STREAMS)
    data = _filled(state, steps * _lanes(state))
    return [
        Microbenchmark(_command(state, "read", {"streams": n}, "data", data, steps // n), data.size) for n in _STREAMS
    ]


def _group(state: QueueState) -> int:
    return 1 if state.target.device.is_cpu else state.target.device.fit_group(256)[0]


def _lanes(state: QueueState) -> int:
    """The lanes of the whole launch: work-items times the vector width."""
    device = state.target.device
    return device.compute_units * _GROUPS_PER_UNIT * _group(state) * device.vector_width


def _filled(state: QueueState, count: int) -> cl.Buffer:
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    return cl.Buffer(state.target.context, flags, hostbuf=np.full(count, 0.5, np.float32))


def _command(
    state: QueueState, template: str, arguments: dict[str, Any], name: str, source: cl.Buffer, steps: int
) -> Command:
    vector = FLOAT32.vector(state.target.device.vector_width)
    tensor = Tensor.contiguous(name, FLOAT32, (source.size // FLOAT32.size,))
    out = Tensor.contiguous("out", FLOAT32, (_lanes(state),))
    launch = Launch(
        f"ceilings/{template}",
        f"{template}_ceiling",
        {"v": vector, **arguments},
        [Pointer(name, tensor), Pointer("out", out, writes=True), *sizes(INT32, steps=steps)],
        items=(out.size // vector.width,),
        local_size=(_group(state),),
    )
    buffers = source, _filled(state, out.size)
    return state.target.kernel(launch), launch.global_size, launch.local_size, buffers, ((0, 0), (), (steps,))
