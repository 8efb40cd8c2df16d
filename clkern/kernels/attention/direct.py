"""The GPU schedule for a few queries, as in decoding: keys and values go straight into registers, and are used once."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.kernels.attention.forward import Forward
from clkern.kernels.attention.problem import FEW_ROWS, GROUPS_TO_FILL_A_UNIT, SPLITS, Work, has_few_registers
from clkern.kernels.base import GROUP_SIZES, Schedule, option
from clkern.kernels.launch import Launch
from clkern.layout import ceil_div, next_power_of_two

_ROWS = 4  # the most that leave registers to spare
_LEAST_MEMBERS = 8  # so many loads of 16 bytes make a line of the cache


@dataclass(frozen=True)
class Direct(Schedule[Forward]):
    name = "direct"

    teams: int = option(*GROUP_SIZES)  # in a work-group. Each takes different keys
    members: int = option(*GROUP_SIZES)  # work-items of a team, which share the columns of a key and of a value
    rows: int = option(*range(1, FEW_ROWS + 1))
    keys: int = option(1, 2, 4, 8)  # per team and block
    splits: int = option(*SPLITS)

    @classmethod
    def default(cls, problem: Forward, device: Device) -> Direct:
        rows, (items,) = min(max(1, problem.rows), FEW_ROWS), device.fit_group(128)
        sums = _sums(device)
        members = next_power_of_two(ceil_div(problem.widest, max(sums // rows, _chunk_width(problem, device))))
        if members == 2 * _sub_group(device) and rows <= _ROWS:  # twice the sums are worth a loop with no barrier
            members //= 2
        members = min(max(members, _LEAST_MEMBERS), items)
        is_crowded = rows > _ROWS or rows * problem.widest > sums * members or problem.mask
        keys = min(2 if is_crowded or has_few_registers(device) else 4, problem.width(device))
        direct = cls(items // members, members, min(rows, members), keys, 1)
        while direct.teams > 1 and direct._work(problem, device).local_bytes > device.local_bytes:
            direct = replace(direct, teams=direct.teams // 2)
        places = device.compute_units * GROUPS_TO_FILL_A_UNIT
        return replace(direct, splits=problem.splits_to_fill(places, ceil_div(problem.rows, direct.rows)))

    @classmethod
    def candidates(cls, problem: Forward, device: Device) -> Iterable[Direct]:
        default = cls.default(problem, device)
        yield from default.varied(splits=(1, 4, 16, 64))
        if problem.rows <= FEW_ROWS:
            yield from default.varied(teams=(4, 8, 16, 32), members=(8, 16, 32), keys=(2, 4, 8))

    def why_not(self, problem: Forward, device: Device) -> str | None:
        if self.rows > self.members:
            return f"rows is {self.rows}; expected {self.members} at most, as each needs a member of the team"
        return None

    def lower(self, problem: Forward, device: Device) -> list[Launch]:
        return problem.launches(device, self._work(problem, device))

    def _work(self, problem: Forward, device: Device) -> Work:
        real, items = problem.accumulator, self.teams * self.members
        width = _chunk_width(problem, device)
        chunks = ceil_div(problem.widest, self.members * width)
        in_sub_group = self.members <= _sub_group(device)
        arguments = {
            "vec": real.vector(1),
            "chunk": real.vector(width),
            "per_key": real.vector(self.keys),
            "teams": self.teams,
            "members": self.members,
            "chunks": chunks,
            "is_whole": all(t.strides[-1] == 1 and t.shape[-1] % width == 0 for t in (problem.k, problem.v)),
            "in_sub_group": in_sub_group,
        }
        shared = max(self.rows * (items + 1) * self.keys, items * chunks * width)
        row_elements = chunks * self.members * width + self.teams * (self.keys + 3)
        return Work(
            self.name,
            arguments,
            block_rows=self.rows,
            block_keys=self.teams * self.keys,
            blocks=ceil_div(problem.rows, self.rows),
            splits=self.splits,
            group_size=items,
            local_bytes=(shared + self.rows * row_elements) * real.size,
            private_bytes=(self.rows + self.keys) * (chunks * width + self.keys) * real.size,
            needs_opencl2=in_sub_group,
        )


def _sums(device: Device) -> int:
    """How many suit a work-item."""
    return 16 if has_few_registers(device) else 32


def _chunk_width(problem: Forward, device: Device) -> int:
    lanes = device.load_lanes(problem.accumulator, problem.k.type, problem.v.type)
    return min(lanes, _sums(device) // _ROWS, next_power_of_two(problem.widest))


def _sub_group(device: Device) -> int:
    """The fewest items that the compiler should put in a sub-group. A team within one waits for no other."""
    if not device.sub_group_extension:
        return 0
    return 32 if device.vendor == "amd" else 16 if device.architecture == "xe2" else 8
