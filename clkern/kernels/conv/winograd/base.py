"""What the two Winograd schedules share. Times are counted in multiplications.

A patch (the literature's tile) is the outputs of one transform, and a point is one element of the transformed domain.
A register tile holds the sums of `rows` patches, at one point, for one panel of output channels.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT32
from clkern.kernels.base import Schedule, option
from clkern.kernels.conv.layer import Layer, LayerProblem
from clkern.kernels.launch import Launch, Param, sizes
from clkern.kernels.pack.storage import storage_params
from clkern.kernels.partition import Partition, partition
from clkern.layout import ceil_div

W = TypeVar("W", bound="Winograd")

VECTORS = 2  # a CPU's panel
_MOST_ROWS = 14
_ROWS_TO_HIDE_LATENCY = 4
_SWEEP_COST = 0.3  # of loading a register tile's taps, counted in rows
_LAUNCH_COST = 1 << 20
_LEAST_GAIN = 1.15  # a smaller gain is not worth rounding differently


@dataclass(frozen=True)
class Winograd(Schedule[LayerProblem]):
    side: int = option(2, 3, 4, 5, 6)  # a patch's outputs along an axis
    rows: int = option(*range(1, _MOST_ROWS + 1))  # patches whose sums are in registers together
    # Upper limits on a work-item's cache block. Smaller blocks are cut where that balances the cores.
    block_tiles: int = option(8, 16, 24, 32, 48, 64, 96, 256)  # counted in patches
    block_cols: int = option(32, 64, 128, 256, 512)
    block_depth: int = option(16, 32, 48, 64, 128)

    @classmethod
    def applies(cls, layer: Layer, device: Device) -> bool:
        is_empty = not (layer.x.size and layer.formula.sinks[0].size)
        return device.is_cpu and layer.accumulator is FLOAT32 and not is_empty

    @classmethod
    @abstractmethod
    def choices(cls: type[W], layer: Layer, device: Device) -> Iterable[W]:
        """The configs that the heuristic estimates the times of."""

    @abstractmethod
    def method(self, layer: Layer) -> str:
        """Its name in the literature."""

    @abstractmethod
    def patches(self, layer: Layer) -> int: ...

    @abstractmethod
    def private_bytes(self, layer: Layer, device: Device) -> int: ...

    @abstractmethod
    def cost(self, layer: Layer, device: Device, down: int, across: int) -> float:
        """The time of a block of `down` by `across` register tiles."""

    @classmethod
    def default(cls: type[W], problem: LayerProblem, device: Device) -> W:
        return min(cls.choices(problem.layer, device), key=lambda choice: choice.time(problem.layer, device))

    def time(self, layer: Layer, device: Device) -> float:
        fits = self.private_bytes(layer, device) <= device.private_bytes
        return self._blocks(layer.roughly, device).time if fits else math.inf

    def pays(self, layer: Layer, device: Device, columns: int) -> bool:
        """Whether it beats a direct sum, whose time is taken as that of `columns` output channels."""
        pixels = layer.groups * layer.roughly.images * math.prod(layer.roughly.window.out)
        direct = pixels * layer.window.taps * layer.channels * columns
        return (self.time(layer, device) + _LAUNCH_COST) * _LEAST_GAIN < direct / device.compute_units + _LAUNCH_COST

    @property
    def sweep_cost(self) -> float:
        """The time of one k and one column of a register tile."""
        return max(self.rows, _ROWS_TO_HIDE_LATENCY) + _SWEEP_COST

    def most(self, device: Device) -> tuple[int, int]:
        """The most register tiles down and across a block."""
        return ceil_div(self.block_tiles, self.rows), ceil_div(self.block_cols, panel_of(device))

    def launches(
        self, layer: Layer, device: Device, template: str, arguments: Mapping[str, Any], params: list[Param]
    ) -> list[Launch]:
        panels, blocks, epilogue = layer.filter.layout.panels, self._blocks(layer, device), layer.epilogue
        assert panels
        sink = epilogue.code.sinks[0]
        shared = {
            "s": self,
            "p": panels.panels,
            "v": FLOAT32.vector(panels.lanes),
            "vectors": VECTORS,
            "axes": layer.window.axes,
            "x": layer.input.accessor,
            "epilogue": epilogue.code,
            "is_transposed": sink.is_unit("w") and not sink.is_unit("col") and self.side <= panels.lanes,
        }
        window = layer.window.without_unseen_cells()  # the last patch would mix those cells into its outputs
        operands = [*window.params(layer.input), *storage_params(layer.filter.storage, panels)]
        tiles_down, tiles_across = self._tiles(layer, device)
        grid = sizes(
            INT32,
            tiles_down=tiles_down,
            tiles_across=tiles_across,
            blocks_down=blocks.down,
            blocks_across=blocks.across,
        )
        types = f"{layer.x.type.tag}_{panels.format.tag}_{sink.type.tag}"
        launch = Launch(
            f"conv/winograd/{template}",
            f"conv_{types}_{self.name}{self.side}_{self.rows}x{panels.panel}",
            {**shared, **arguments},
            [
                *operands,
                *epilogue.params(),
                *params,
                *grid,
                *sizes(INT32, patches=self.patches(layer), N=layer.columns),
            ],
            items=(blocks.across * blocks.down * layer.groups,),  # drivers limit the other two axes to 65,535
            local_size=(1,),
            private_bytes=self.private_bytes(layer, device),
        )
        return [*layer.filter.prologue(device), launch]

    def _tiles(self, layer: Layer, device: Device) -> tuple[int, int]:
        """The register tiles down and across one group's output."""
        return ceil_div(self.patches(layer), self.rows), ceil_div(layer.columns, panel_of(device))

    def _blocks(self, layer: Layer, device: Device) -> Partition:
        grid = self._tiles(layer, device)
        return partition(
            grid, self.most(device), layer.groups, device.compute_units, lambda *block: self.cost(layer, device, *block)
        )


def panel_of(device: Device) -> int:
    return VECTORS * device.vector_width


def heights(device: Device) -> range:
    """The rows that leave registers for a panel's taps and a broadcast, tallest first."""
    return range(max(1, min(_MOST_ROWS, (device.vector_registers - VECTORS - 2) // VECTORS)), 0, -1)
