"""Reducers. Each is a state, with helpers in templates/common/reducer_*.mako that start, fill and merge it."""

from __future__ import annotations

from dataclasses import dataclass

from clkern.dtypes import INT64, ScalarType
from clkern.expr.nodes import Input
from clkern.layout import round_up

MOMENTS = "weight", "mean", "rest", "squares", "lost"
_FIELDS = {
    "sum": ("value", "lost"),
    "tally": ("value",),  # a sum of integers
    "product": ("value",),  # of integers
    "scaled_product": ("value", "exponent"),
    "largest": ("value",),
    "smallest": ("value",),
    "argmax": ("best", "value"),
    "argmin": ("best", "value"),
    "moments": MOMENTS,
    "exponents": ("peak", "value", "lost"),
}


@dataclass(frozen=True)
class Reducer:
    name: str  # of its state in C
    kind: str
    type: ScalarType  # of the values that it takes

    @property
    def is_positional(self) -> bool:
        return self.kind in ("argmax", "argmin")

    @property
    def folds_at_once(self) -> bool:
        """Whether it has a `fold` helper, which merges all lanes at once: a tree of merges would cost too much."""
        return "lost" in _FIELDS[self.kind]

    @property
    def fields(self) -> dict[str, ScalarType]:
        return {name: INT64 if self.is_positional and name == "value" else self.type for name in _FIELDS[self.kind]}

    def __getitem__(self, field: str) -> Input:
        """A field of the finished state, as a leaf for expressions."""
        return Input(f"{self.name}_{field}", self.fields[field])

    def state_bytes(self, width: int) -> int:
        sizes = [scalar.size * width for scalar in self.fields.values()]
        return round_up(sum(sizes), max(sizes))

    def struct(self, width: int) -> str:
        return f"{self.kind}_{self.type.vector(width).tag}"

    def call(self, helper: str, width: int) -> str:
        return f"{self.kind}_{helper}_{self.type.vector(width).tag}"

    def swizzled(self, width: int, swizzle: str) -> str:
        """C text for a state of `width` lanes, picked from those of this one."""
        return f"{self.call('state', width)}({', '.join(f'{self.name}.{field}{swizzle}' for field in self.fields)})"
