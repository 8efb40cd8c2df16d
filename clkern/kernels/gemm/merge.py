"""Split-K's second pass, which adds up the partial sums and runs the epilogue."""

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
_MOST_SPLITS = 32  # work-items that share the partial sums of one vector
_ABREAST = 8  # the fewest vectors that a work-group adds up


@dataclass(frozen=True)
class Merge:
    """The splits leave their totals unscaled, so an integer sum stays exact to the end."""

    grid: Grid
    tile: Tile
    m: int
    n: int

    @cached_property
    def store(self) -> Fusion:
        """The first pass's epilogue, which only stores its partial sums."""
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
        splits = 1 if device.is_cpu else min(_MOST_SPLITS, next_power_of_two(ceil_div(self.grid.splits, 8)))
        (group,) = device.fit_group(1 if device.is_cpu else max(device.small_group, _ABREAST * splits))
        splits = min(splits, group)
        return Launch(
            "gemm/merge",
            name,
            {**arguments, **own, "splits": splits},
            [*totals.params(), *params, *numbers, *sizes(INT64, lines=lines)],
            items=(lines * row_items * splits,),
            local_size=(group,),
            local_bytes=group * self.tile.total.nbytes * (splits > 1),
        )
