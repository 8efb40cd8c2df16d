"""The CPU schedules. A work-item keeps the sums of a block of the filter in cache, and streams the images past them.

A patch is the cells of `dy` that are taken together: one, or a square of them under Winograd's method. It gives each
channel a value at each point: a tap, or a point of the transform. At each point, the block is a product over patches.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar, TypeVar

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT32
from clkern.expr.nodes import Input, substitute
from clkern.kernels.base import Schedule, option
from clkern.kernels.conv.weight_gradient.operands import OP, Operands
from clkern.kernels.conv.window import Axis, divisors
from clkern.kernels.fusion import Formula
from clkern.kernels.gemm.split import SPLIT_COUNTS, split_count
from clkern.kernels.launch import Launch, sizes, workspace
from clkern.kernels.reduce import Reductions
from clkern.kernels.reduce.reducers import Reducer
from clkern.kernels.reduce.reduction import Reduction, element, formula_over
from clkern.layout import Tensor, ceil_div, round_up

B = TypeVar("B", bound="Blocks")

_VECTORS = 2  # of channels, in a register tile
_BLOCKS = (32, 64, 128, 256)
_CACHED_SUMS = 5 << 16  # bytes
_LEAST_WORK_TO_SHARE = 1 << 21  # multiplications
_LEAST_GAIN = 1.5  # of Winograd's method, in multiplications


@dataclass(frozen=True)
class Blocks(Schedule[Operands]):
    name = "blocks"
    method: ClassVar[str] = "direct"  # a file in templates/conv/weight_gradient
    side: ClassVar[int] = 1  # of a patch

    block_channels: int = option(*_BLOCKS)
    block_outputs: int = option(*_BLOCKS)
    block_patches: int = option(16, 32, 64, 128, 256)  # patches that are copied to private memory at a time
    group_splits: int = option(1, *SPLIT_COUNTS)  # Split-K: work-items that share the patches of one block

    @classmethod
    def applies(cls, problem: Operands, device: Device) -> bool:
        return device.is_cpu and problem.channels > 1 and problem.dy.size > 0

    @classmethod
    def pays(cls, problem: Operands, device: Device) -> bool:
        """Whether the channels fill most of a register tile."""
        return 4 * problem.channels >= 3 * round_up(problem.channels, _VECTORS * device.lanes(problem.sums))

    @classmethod
    def default(cls: type[B], problem: Operands, device: Device) -> B:
        points = cls._points(problem)
        fitting = (
            cls(channels, outputs, 128 if points == 1 else 64 if cls.side == 1 else 32, 1)
            for channels in _BLOCKS
            for outputs in (channels, 2 * channels)
            if outputs in _BLOCKS and points * channels * outputs * problem.sums.size <= _CACHED_SUMS
        )
        whole = [cls(_BLOCKS[0], _BLOCKS[0], 16, 1), *fitting][-1]
        work = problem.dy.size * problem.channels * problem.window.taps
        blocks, cores = problem.groups * math.prod(whole._grid(problem)), device.compute_units
        if blocks >= 4 * cores or blocks % cores == 0 or work < _LEAST_WORK_TO_SHARE:
            return whole
        return replace(whole, group_splits=split_count(cores // math.gcd(blocks, cores)))

    @classmethod
    def candidates(cls: type[B], problem: Operands, device: Device) -> Iterable[B]:
        default = cls.default(problem, device)
        yield from default.varied(group_splits=(1, 2, 4, 8))
        yield from default.varied(block_patches=(16, 32, 64, 128))
        yield from default.varied(block_channels=_BLOCKS[:3], block_outputs=_BLOCKS[:3])

    def lower(self, problem: Operands, device: Device) -> list[Launch]:
        window, v = problem.window, problem.sums.vector(device.lanes(problem.sums))
        counts = {axis.name: ceil_div(out, self.side) for axis, out in zip(window.axes, window.out, strict=True)}
        patches, (across, down) = self._patches(problem), self._grid(problem)
        split_patches = ceil_div(patches, self.group_splits)
        splits = ceil_div(patches, split_patches)
        formula, shares = problem.formula.map(lambda tensor: tensor.with_axis(0)), None
        if splits > 1:
            shares = workspace("shares", problem.sums, splits, *problem.formula.sinks[0].shape)
        stores = Formula((Input("y", problem.sums),), (), (shares,)) if shares else formula
        last = window.rank + 3
        epilogue = stores.along(split=[0], batch=[1], output=[2], tap=range(3, last), channel=[last])
        x, dy, spans = problem.view(problem.x), problem.view(problem.dy), self._spans(problem)
        points = self._points(problem)
        line_cells = (self.block_patches - 1) * self.side * spans[-1].stride + spans[-1].reach + v.width
        arguments = {
            "method_file": f"{self.method}.mako",
            "s": self,
            "v": v,
            "rows": min(v.width, 8 if device.vector_registers >= 32 else 4),
            "vectors": _VECTORS,
            "axes": window.axes,
            "spans": spans,
            "points": points,
            "gradient_points": points if self.side > 1 else 1,
            "line_cells": line_cells,
            "x": x.accessor,
            "dy": dy.accessor,
            "epilogue": epilogue.code,
        }
        outputs = {f"outputs_{axis.name}": out for axis, out in zip(window.axes, window.out, strict=True)}
        params = [
            *window.params(x),
            *dy.params(),
            *epilogue.params(),
            *divisors(**{f"patches_{name}": count for name, count in counts.items()}),
            *sizes(INT32, **outputs, channels=problem.channels, outputs=problem.outputs, patches=patches),
            *sizes(INT32, across=across, down=down, splits=splits, split_patches=split_patches),
        ]
        held = self.block_patches * (self.block_channels + self.block_outputs) + 2 * v.width
        lines = points // spans[-1].taps * line_cells * v.width
        launch = Launch(
            "conv/weight_gradient/cpu",
            f"{OP}_{x.type.tag}_{'x'.join(str(axis.taps) for axis in window.axes)}_{self.name}",
            arguments,
            params,
            items=(problem.groups * splits * down * across,),
            local_size=(1,),
            private_bytes=(points * (held + self.block_channels * self.block_outputs) + lines) * problem.sums.size,
        )
        return [launch, *(_adding_up(shares, formula, device) if shares else [])]

    @classmethod
    def _spans(cls, problem: Operands) -> tuple[Axis, ...]:
        """The cells of `x` that a patch meets, as if they were the taps of a window."""
        return tuple(axis._replace(taps=axis.taps + cls.side - 1) for axis in problem.window.axes)

    @classmethod
    def _points(cls, problem: Operands) -> int:
        return math.prod(axis.taps for axis in cls._spans(problem))

    @classmethod
    def _patches(cls, problem: Operands) -> int:
        return problem.dy.shape[0] * math.prod(ceil_div(out, cls.side) for out in problem.window.out)

    def _grid(self, problem: Operands) -> tuple[int, int]:
        """The blocks across one group's channels, and down its outputs."""
        return ceil_div(problem.channels, self.block_channels), ceil_div(problem.outputs, self.block_outputs)


@dataclass(frozen=True)
class WinogradBlocks(Blocks):
    name = "winograd"
    method = "winograd"
    side = 4

    @classmethod
    def applies(cls, problem: Operands, device: Device) -> bool:
        geometry = [(axis.taps, axis.stride, axis.dilation) for axis in problem.window.axes]
        return super().applies(problem, device) and problem.sums is FLOAT32 and geometry == [(3, 1, 1)] * 2

    @classmethod
    def pays(cls, problem: Operands, device: Device) -> bool:
        """Compares multiplications. The input transforms count as 16 more outputs, and the last as 2 more patches."""
        channels = round_up(problem.channels, _VECTORS * device.lanes(problem.sums))
        own = cls._points(problem) * (cls._patches(problem) + 2) * channels * (problem.outputs + 16)
        return _LEAST_GAIN * own * problem.groups < problem.dy.size * problem.channels * problem.window.taps


def _adding_up(shares: Tensor, formula: Formula, device: Device) -> list[Launch]:
    """Sums `shares` along their first axis, and gives that to `formula` as `y`."""
    total = Reducer("total", "sum", shares.type)
    roots = tuple(substitute(root, {Input("y", shares.type): total["value"]}) for root in formula.roots)
    read = formula_over(shares.shape, [shares], {}, [element(shares)])
    step = Reduction(shares.shape, (0,), (total,), read, replace(formula, roots=roots))
    return Reductions(OP, (step,)).untuned(step, f"{OP}_merge", device)
