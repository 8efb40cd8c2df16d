"""Each schedule again, with K split across work-groups: for an output that is too small to fill the device."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from clkern.device import Device
from clkern.kernels.base import Schedule, option
from clkern.kernels.gemm.inner import Inner
from clkern.kernels.gemm.mma import Mma
from clkern.kernels.gemm.problem import SPLIT_UNIT, Product
from clkern.kernels.gemm.registers import Registers
from clkern.kernels.gemm.staged import Staged
from clkern.kernels.gemm.thin import Thin
from clkern.kernels.launch import Launch
from clkern.kernels.occupancy import groups_wanted
from clkern.layout import ceil_div

LEAST_K = 512  # a shorter one is never split
SPLIT_COUNTS = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
_GROUPS_PER_UNIT = 2
# Of K, in one work-item: what repays a second launch, and the least that a split is left with.
_STEPS_TO_REPAY_A_PASS, _CPU_STEPS_IN_A_SPLIT = 1024, 32
_CPU_WORK_TO_REPAY_A_PASS = 1 << 20  # loads and vector multiplications, roughly
_MOST_CANDIDATES = 24
_MODEST_BLOCK = 32 * 64


def split_count(wanted: int) -> int:
    """The count that a config may have for `wanted` splits."""
    return next((count for count in SPLIT_COUNTS if count >= wanted), SPLIT_COUNTS[-1])


@dataclass(frozen=True)
class Split(Schedule[Product]):
    """Its subclasses have the options of the schedule `whole` too."""

    whole: ClassVar[type[Schedule[Product]]]

    group_splits: int = option(*SPLIT_COUNTS)  # work-groups that share the K of one output

    @classmethod
    def default(cls, problem: Product, device: Device) -> Split:
        def with_splits(count: int) -> Split:
            """On a GPU, a schedule makes its blocks only as small as the splits leave it need to."""
            seen = problem if device.is_cpu else replace(problem, group_splits=count)
            return cls._of(cls.whole.default(seen, device), count)

        roomy = with_splits(SPLIT_COUNTS[-1])
        most = roomy._steps(problem) // _CPU_STEPS_IN_A_SPLIT if device.is_cpu else problem.k // SPLIT_UNIT
        wanted = ceil_div(_GROUPS_PER_UNIT * device.compute_units, roomy._groups(problem))
        return with_splits(split_count(min(most, wanted)))

    @classmethod
    def candidates(cls, problem: Product, device: Device) -> Iterable[Split]:
        default = cls.default(problem, device)
        if default._groups(problem) < _GROUPS_PER_UNIT * device.compute_units:
            splits = default.group_splits
            yield from default.varied(
                group_splits=[count for count in SPLIT_COUNTS if splits // 4 <= count <= splits * 4]
            )
            wholes = zip(range(_MOST_CANDIDATES), cls.whole.candidates(problem, device), strict=False)
            yield from (cls._of(whole, splits) for _, whole in wholes)

    def pays(self, problem: Product, device: Device) -> bool:
        """Whether the whole schedule would leave compute units idle, for longer than the second pass takes."""
        if not device.is_cpu:
            whole = self._of(self.whole.default(problem, device), self.group_splits)
            if whole._groups(problem) < groups_wanted(device, problem.work):
                return True
            return whole._steps(problem) >= _STEPS_TO_REPAY_A_PASS and 2 * self._groups(problem) <= device.compute_units
        if self._steps(problem) < _STEPS_TO_REPAY_A_PASS:
            return False
        work = problem.k * (problem.m + problem.n + problem.m * problem.n // device.vector_width)
        is_deep = problem.k >= 4 * min(problem.m, problem.n)
        return self._groups(problem) < device.compute_units and is_deep and work >= _CPU_WORK_TO_REPAY_A_PASS

    def why_not(self, problem: Product, device: Device) -> str | None:
        return self._whole.why_not(problem, device)

    def lower(self, problem: Product, device: Device) -> list[Launch]:
        return self._whole.lower(replace(problem, group_splits=self.group_splits), device)

    @property
    @abstractmethod
    def _reach(self) -> tuple[int, int, int]:
        """The rows and the columns that a work-group can take, and how many values of K it takes side by side."""

    def _groups(self, problem: Product) -> int:
        """How many work-groups the output has work for."""
        rows, cols, _ = self._reach
        return max(1, problem.batch * ceil_div(problem.m, rows) * ceil_div(problem.n, cols))

    def _steps(self, problem: Product) -> int:
        return problem.k // self._reach[2]

    @property
    def _whole(self) -> Schedule[Product]:
        return self.whole(**{entry.name: getattr(self, entry.name) for entry in fields(self.whole)})

    @classmethod
    def _of(cls, whole: Schedule[Product], splits: int) -> Split:
        return cls(**{entry.name: getattr(whole, entry.name) for entry in fields(whole)}, group_splits=splits)


@dataclass(frozen=True)
class SplitRegisters(Split, Registers):  # type: ignore[misc]
    name = "split_registers"
    whole = Registers

    @property
    def _reach(self) -> tuple[int, int, int]:
        return self.block_rows, self.block_cols, 1


@dataclass(frozen=True)
class SplitStaged(Split, Staged):  # type: ignore[misc]
    name = "split_staged"
    whole = Staged

    @property
    def _reach(self) -> tuple[int, int, int]:
        return *self.block, 1


@dataclass(frozen=True)
class SplitMma(Split, Mma):  # type: ignore[misc]
    name = "split_mma"
    whole = Mma

    def pays(self, problem: Product, device: Device) -> bool:
        """The unit multiplies so fast that the second pass costs more than blocks of a modest size do."""
        return math.prod(Mma.default(problem, device).block) < _MODEST_BLOCK and super().pays(problem, device)

    @property
    def _reach(self) -> tuple[int, int, int]:
        return *self.block, 1


@dataclass(frozen=True)
class SplitInner(Split, Inner):  # type: ignore[misc]
    name = "split_inner"
    whole = Inner

    @property
    def _reach(self) -> tuple[int, int, int]:
        return self.rows, self.cols, self.splits * self.width


@dataclass(frozen=True)
class SplitThin(Split, Thin):  # type: ignore[misc]
    name = "split_thin"
    whole = Thin

    @classmethod
    def default(cls, problem: Product, device: Device) -> Any:
        return replace(super().default(problem, device), quantize="before")  # type: ignore[call-arg]

    def why_not(self, problem: Product, device: Device) -> str | None:
        if self.quantize == "inside":
            return "quantize is 'inside', but the second pass needs the rows' scales too"
        return super().why_not(problem, device)

    @property
    def _reach(self) -> tuple[int, int, int]:
        return self.rows, self.columns * self.vectors * self.width, self.splits


SPLITS: dict[type[Schedule[Product]], type[Split]] = {
    kind.whole: kind for kind in (SplitRegisters, SplitStaged, SplitMma, SplitInner, SplitThin)
}
