"""The loop nest of one kernel."""

from __future__ import annotations

from dataclasses import dataclass

from clkern.dtypes import INT32, ScalarType


@dataclass(frozen=True)
class LoopNest:
    """The numbers that a program bakes in. A block is what one team of work-items reduces at a time."""

    team: str  # a file in templates/reduce/teams
    team_size: int  # work-items that share an output; 0 for a sub-group, whose size only the compiler knows
    vectors: str  # as in a config
    width: int
    unroll: int
    strip: int
    prefetch: int
    is_split: bool
    batches_rest: bool  # whether the vectors past the last full batch make a shorter one, or go one by one
    index_type: ScalarType = INT32

    @property
    def across(self) -> bool:
        """Whether the vectors that are read hold several outputs."""
        return self.vectors == "across"

    @property
    def index(self) -> str:
        return self.index_type.c

    @property
    def slot(self) -> str:
        """The C index of a vector's state in its strip."""
        return "j" if self.strip > 1 else "0"

    @property
    def state(self) -> str:
        """Formats a reducer's name as its running state."""
        return f"{{}}[{self.slot}]" if self.across else "{}"

    @property
    def folds(self) -> list[str]:
        """Swizzles that swap halves, then quarters and so on, which brings every lane to lane 0."""
        distances = [self.width >> shift for shift in range(1, self.width.bit_length())]
        return [".s" + "".join(f"{lane ^ distance:x}" for lane in range(self.width)) for distance in distances]

    def position(self, k: str) -> str:
        """C text for the place of each lane among the reduced elements, in a vector that is read at `k`."""
        vector = self.index_type.vector(self.width)
        return f"({vector})({k}) + {vector.lane_numbers}" if self.width > 1 and not self.across else f"({vector})({k})"
