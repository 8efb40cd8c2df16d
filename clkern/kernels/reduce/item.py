"""Each output belongs to one work-item: the CPUs' schedule."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from clkern.device import Device
from clkern.kernels.base import option
from clkern.kernels.reduce.direction import (
    first_pass_across,
    is_adjacent,
    natural_width,
    prefers_transposed,
    vector_axes,
)
from clkern.kernels.reduce.fused import Fused, candidate_widths, gpu_splits, legal_splits, suited_width
from clkern.kernels.reduce.problem import Chain
from clkern.kernels.reduce.reduction import Reduction
from clkern.layout import ceil_div, next_power_of_two

_CPU_MIN_TO_SPLIT = 1 << 18  # fewer elements than this take less time than another launch
_CPU_MIN_SPLIT_SIZE = 1 << 15
_CPU_CACHED_SPLIT_SIZE = 1 << 16
_CPU_STRIP_BYTES = 32 << 10  # of states, which should stay in the first cache
_LONGEST_TRANSPOSED_ROW = 256


@dataclass(frozen=True)
class Item(Fused):
    name = "item"

    vectors: str = option("along", "across", "turned")
    strip: int = option(1, 8, 32, 128, 512)  # vectors side by side, when they go across
    prefetch: int = option(0, 512, 1024, 2048, 4096)  # bytes ahead of the reads; across, any but 0 is one batch

    @property
    def team_size(self) -> int:
        return 1

    @classmethod
    def suited(cls, reduction: Reduction, device: Device, across: bool) -> Item:
        axes = vector_axes(reduction, across)
        width, vectors = suited_width(reduction, device, axes), "across" if across else "along"
        if not device.is_cpu:
            local_size = device.small_group
            return cls(vectors, width, 4, gpu_splits(reduction, device, across, width, 1, local_size), local_size, 1, 0)
        if reduction.sweep.sinks and not across:  # a weight for each channel may cut the sweep into short runs
            run = reduction.extent(reduction.last_run(reduction.reduced, reduction.sweep)[1])
            width = min(width, max(4, next_power_of_two(run)))
        adjacent = is_adjacent(reduction, axes)
        long_strip = 512 if 512 * sum(r.state_bytes(width) for r in reduction.reducers) <= _CPU_STRIP_BYTES else 128
        strip = 1 if not across else long_strip if adjacent else 8
        first = first_pass_across(reduction) if across else reduction
        unroll = 16 if reduction.reducers[0].is_positional and not across else 8  # their merge is the dearest
        cols = reduction.extent(axes) if across else 1
        blocks = first.outputs // max(1, cols) * ceil_div(cols, strip * width)
        elements, splits = reduction.size * reduction.outputs, 1
        if elements >= _CPU_MIN_TO_SPLIT and blocks < 2 * device.compute_units:
            splits = min(ceil_div(4 * device.compute_units, blocks), elements // blocks // _CPU_MIN_SPLIT_SIZE)
        if elements >= _CPU_MIN_TO_SPLIT and not (across or adjacent) and reduction.outputs < 64:
            # The rows interleave in memory, so a split that stays in the cache serves them all.
            splits = max(splits, elements // _CPU_CACHED_SPLIT_SIZE)
        return cls(vectors, width, unroll, legal_splits(splits), 1, strip, 2048 * (adjacent or not across))

    @classmethod
    def default(cls, problem: Chain, device: Device) -> Item:
        if prefers_transposed(problem.main, device):
            return cls._transposed(problem.main, device)
        return super().default(problem, device)

    @classmethod
    def candidates(cls, problem: Chain, device: Device) -> Iterable[Item]:
        if device.is_cpu and problem.main.size <= _LONGEST_TRANSPOSED_ROW:
            yield cls._transposed(problem.main, device)
        for across in (False, True):
            base = cls.suited(problem.main, device, across)
            yield from base.varied(splits=base._other_splits(), unroll=(base.unroll, 4, 8, 16))
            yield from base.varied(width=candidate_widths(problem, device))
            if not device.is_cpu:
                yield from base.varied(local_size=(32, 128, 256))
            elif across:
                yield from base.varied(strip=(1, 8, 32, 128, 512), splits=base._other_splits())
            else:
                yield from base.varied(prefetch=(0, 1024, 4096))

    def why_not(self, problem: Chain, device: Device) -> str | None:
        if self.vectors == "turned" and (self.splits > 1 or problem.main.size > _LONGEST_TRANSPOSED_ROW):
            return (
                f"vectors is 'turned', which needs splits of 1 and rows of at most {_LONGEST_TRANSPOSED_ROW} elements"
            )
        return None

    @classmethod
    def _transposed(cls, reduction: Reduction, device: Device) -> Item:
        return cls("turned", natural_width(reduction, device), 1, 1, 1, 1, 2048)
