"""The second pass of a product whose K is split across work-groups."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from clkern.device import Device
from clkern.dtypes import INT32, INT64
from clkern.expr.nodes import Input
from clkern.kernels.fusion import Formula, Fusion
from clkern.kernels.gemm.grid import Grid, GridCode
from clkern.kernels.gemm.tile import Tile
from clkern.kernels.launch import Launch, Param, sizes, workspace
from clkern.layout import ceil_div, next_power_of_two

_CPU_COLS_PER_ITEM = 2048
_MOST_MEMBERS, _ABREAST = 32, 8  # work-items that share the splits of one vector; such teams side by side


@dataclass(frozen=True)
class Merge:
    """The splits leave their totals unscaled, so an integer sum stays exact to the end."""

    grid: Grid
    tile: Tile
    m: int
    n: int

    @cached_property
    def store(self) -> Fusion:
        """What the first pass has for an epilogue."""
        scalar = self.tile.total.scalar
        totals = workspace("totals", scalar, self.grid.batch, self.grid.splits, self.m, self.n)
        return Formula((Input("y", scalar),), (), (totals,)).along(batch=[0], group_split=[1], row=[2], col=[3])

    def launch(self, device: Device, name: str, arguments: Mapping[str, Any], params: Iterable[Param]) -> Launch:
        """`arguments` and `params` are those of the product's loaders and epilogue."""
        (totals,) = self.store.sinks
        item_cols = _CPU_COLS_PER_ITEM if device.is_cpu else self.tile.width
        lines, row_items = self.grid.batch * self.m, ceil_div(self.n, item_cols)
        numbers = sizes(INT32, group_splits=self.grid.splits, row_items=row_items, item_cols=item_cols)
        own = {"tile": self.tile, "grid": GridCode(is_flat=True, is_split=False), "totals": totals.accessor}
        members = 1 if device.is_cpu else min(_MOST_MEMBERS, next_power_of_two(ceil_div(self.grid.splits, 8)))
        (group,) = device.fit_group(1 if device.is_cpu else max(64, _ABREAST * members))
        members = min(members, group)
        return Launch(
            "gemm/merge" if members == 1 else "gemm/merge_shared",
            name,
            {**arguments, **own, "members": members},
            [*totals.params(), *params, *numbers, *sizes(INT64, lines=lines)],
            items=(lines * row_items * members,),
            local_size=(group,),
            local_bytes=group * self.tile.total.nbytes * (members > 1),
        )
