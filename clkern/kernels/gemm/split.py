"""Split-K: several work-groups share the K of one output, when the output is too small to fill the device."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.kernels.base import Wrapper, option
from clkern.kernels.gemm.problem import FEW_ROWS, SPLIT_UNIT, Product, ProductSchedule
from clkern.kernels.launch import Launch
from clkern.kernels.occupancy import groups_wanted
from clkern.layout import ceil_div

LEAST_K = 512  # a shorter K is never split
SPLIT_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
_GROUPS_PER_UNIT = 2
_STEPS_TO_REPAY_A_PASS = 1024  # steps along K in one work-item, from which a split is worth its second launch
_WEIGHTS_TO_REPAY_A_PASS = 1 << 18  # that one work-group of a GEMV streams
_CPU_STEPS_IN_A_SPLIT = 32  # the fewest steps along K that a split leaves to a CPU's work-item
_CPU_WORK_TO_REPAY_A_PASS = 1 << 20  # loads and vector multiplications, roughly
_MOST_CANDIDATES = 24


def split_count(wanted: int) -> int:
    """`wanted`, rounded up to a count that a config may have."""
    return next((count for count in SPLIT_COUNTS if count >= wanted), SPLIT_COUNTS[-1])


@dataclass(frozen=True)
class SplitK(Wrapper[Product]):
    """`inner` writes partial sums to a workspace, and merge.py's launch adds them up."""

    inner: ProductSchedule
    group_splits: int = option(*SPLIT_COUNTS, default=SPLIT_COUNTS[-1])  # work-groups that share the K of one output

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"split_{self.inner.name}"

    def default(self, problem: Product, device: Device) -> SplitK:  # type: ignore[override]
        def with_splits(count: int) -> SplitK:
            return SplitK(self.inner.default(replace(problem, group_splits=count), device), count)

        # A GPU schedule shrinks its blocks to fill the device, so with the most splits it has its largest blocks.
        largest = with_splits(SPLIT_COUNTS[-1])
        most = largest._steps(problem) // _CPU_STEPS_IN_A_SPLIT if device.is_cpu else problem.k // SPLIT_UNIT
        wanted = ceil_div(_GROUPS_PER_UNIT * device.compute_units, largest._groups(problem))
        return with_splits(split_count(min(most, wanted)))

    def candidates(self, problem: Product, device: Device) -> Iterable[SplitK]:  # type: ignore[override]
        default = self.default(problem, device)
        if default._groups(problem) < _GROUPS_PER_UNIT * device.compute_units:
            splits = default.group_splits
            yield from default.varied(group_splits=[n for n in SPLIT_COUNTS if splits // 4 <= n <= splits * 4])
            for inner in itertools.islice(self.inner.candidates(problem, device), _MOST_CANDIDATES):
                yield SplitK(inner, splits)

    def pays(self, problem: Product, device: Device) -> bool:
        """Whether `inner` alone would leave compute units idle for longer than the second launch takes."""
        if not device.is_cpu:
            unsplit = SplitK(self.inner.default(problem, device))
            if math.prod(unsplit.inner.block) >= self.inner.least_unsplit_block:
                return False
            is_decoding = problem.rows_are_tokens and problem.m <= FEW_ROWS
            if is_decoding and problem.k * unsplit.inner.block[1] <= _WEIGHTS_TO_REPAY_A_PASS:
                return False
            if unsplit._groups(problem) < groups_wanted(device, problem.work):
                return True
            is_long = unsplit._steps(problem) >= _STEPS_TO_REPAY_A_PASS
            return is_long and 2 * self._groups(problem) <= device.compute_units
        if self._steps(problem) < _STEPS_TO_REPAY_A_PASS:
            return False
        work = problem.k * (problem.m + problem.n + problem.m * problem.n // device.vector_width)
        is_deep = problem.k >= 4 * min(problem.m, problem.n)
        return self._groups(problem) < device.compute_units and is_deep and work >= _CPU_WORK_TO_REPAY_A_PASS

    def why_not(self, problem: Product, device: Device) -> str | None:
        return self.inner.why_not(replace(problem, group_splits=self.group_splits), device)

    def lower(self, problem: Product, device: Device) -> list[Launch]:
        return self.inner.lower(replace(problem, group_splits=self.group_splits), device)

    def _groups(self, problem: Product) -> int:
        """The work-groups that the output would have without a split."""
        return max(1, problem.groups(*self.inner.block))

    def _steps(self, problem: Product) -> int:
        """The steps along K that a work-item would take without a split."""
        return problem.k // self.inner.k_per_step
