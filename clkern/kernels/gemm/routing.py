"""Which expert, and which rows, each work-group of a mixture of experts takes.

A pair is a token with one of the experts that it chose, and is one row of the result. The product's batch counts slots,
each of which is one expert with some of its pairs. templates/gemm/routing.mako is the C form.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from clkern.device import Device
from clkern.dtypes import INT32, INT64
from clkern.kernels.faults import fault_flag
from clkern.kernels.launch import Launch, Param, Pointer, sizes, workspace
from clkern.kernels.view import Accessor, Lookup, View
from clkern.layout import Tensor
from clkern.symbolic import smallest


class RoutingCode(NamedTuple):
    """The compile-time part of a Routing."""

    experts: Accessor
    checked: bool
    is_sorted: bool


@dataclass(frozen=True)
class Routing:
    experts: View  # along pair
    stack: Tensor  # the weights, whose first axis counts the experts
    repeats: int  # how many pairs in a row read one row of x
    checked: bool  # whether an expert out of range is reported
    slot_rows: int | None = None  # the most pairs in a slot, once they are sorted by expert; None gives each its own

    @property
    def pairs(self) -> int:
        return self.experts.size("pair")

    @property
    def count(self) -> int:
        return self.stack.shape[0]

    @property
    def slots(self) -> int:
        """Enough for any routing: each expert has one slot at most that is not full. Bad ids count as one more."""
        if self.slot_rows is None:
            return self.pairs
        started: int = smallest(self.count + 1, self.pairs)
        return started + (self.pairs - started) // self.slot_rows

    @property
    def code(self) -> RoutingCode:
        return RoutingCode(self.experts.accessor, self.checked, self.slot_rows is not None)

    def lookup(self, side: str) -> Lookup:
        """From a slot's row to the row that it comes "from" in x, or goes "to" in the result."""
        return Lookup("row", f"{side}_row" if self.slot_rows is None else f"{side}_rows[min({{}}, M - 1)]")

    def params(self) -> list[Param]:
        own = self._choices() if self.slot_rows is None else [*self._tables(), *sizes(INT32, E=self.count)]
        return [*own, *sizes(INT64, w_matrix_stride=self.stack.strides[0])]

    def launches(self, device: Device) -> list[Launch]:
        """The sort, which comes before the product."""
        if self.slot_rows is None or not self.pairs:
            return []
        items, buckets = 1 if device.is_cpu else device.small_group, self.count + 1
        params = [
            *self._choices(),
            *self._tables(writes=True),
            Pointer("counts", workspace("counts", INT32, items, buckets), writes=True),
            Pointer("totals", workspace("bucket_totals", INT32, buckets), writes=True),
            Pointer("starts", workspace("starts", INT32, buckets), writes=True),
            *sizes(INT32, pairs=self.pairs, slot_count=self.slots, slot_rows=self.slot_rows),
        ]
        name, arguments = f"sort_by_expert_{self.experts.type.tag}", {"routing": self.code, "items": items}
        return [Launch("gemm/sort_by_expert", name, arguments, params, items=(items,), local_size=(items,))]

    def _choices(self) -> list[Param]:
        flags = [fault_flag("bad_expert", "an id in experts is out of range")] if self.checked else []
        return [*self.experts.params(), *flags, *sizes(INT32, E=self.count, repeats=self.repeats)]

    def _tables(self, writes: bool = False) -> list[Param]:
        lengths = dict.fromkeys(("slot_buckets", "slot_starts", "slot_sizes"), self.slots)
        lengths |= dict.fromkeys(("from_rows", "to_rows"), self.pairs)
        return [Pointer(name, workspace(name, INT32, length), writes) for name, length in lengths.items()]
