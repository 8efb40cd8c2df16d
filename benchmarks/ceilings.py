"""A device's two ceilings, sampled through a run and timed as its rows are."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

import pyopencl as cl

from benchmarks.harness import round_median
from clkern.runtime.commands import enqueue
from clkern.runtime.target import state_of
from clkern.tuner.ceilings import Microbenchmark, multiply_add, reads


class Ceilings:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._state = state_of(queue)
        self.flops_per_s = 0.0

    def sample(self, result: Mapping[str, Any]) -> dict[str, float]:
        """Call it just after each row: on a shared machine bandwidth drifts, and peak arithmetic is seldom reached."""
        self.flops_per_s = max(self.flops_per_s, self._rate(multiply_add(self._state)))
        # It depends on the size, since a small array comes from a cache.
        return {"read_bytes_per_s": result["bytes"] and max(map(self._rate, reads(self._state, int(result["bytes"]))))}

    def shares(self, result: Mapping[str, Any]) -> dict[str, Any]:
        """Which ceiling binds a sampled row, and how much of it each side reaches."""
        read = result["read_bytes_per_s"]
        floors = {"arithmetic": result["flops"] / self.flops_per_s, "read": read and result["bytes"] / read}
        bound = max(floors, key=floors.__getitem__)
        floor = floors[bound]
        return {"bound_by": bound, "share": floor / result["seconds"], "peer_share": floor / result["peer_seconds"]}

    def _rate(self, microbenchmark: Microbenchmark) -> float:
        queue = self._state.queue
        return microbenchmark.amount / min(
            round_median(partial(enqueue, [microbenchmark.command], queue, []), queue) for _ in range(2)
        )
