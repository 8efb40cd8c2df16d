"""A convolution's operands, before any choice of how to compute it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

from clkern.dtypes import ScalarType
from clkern.kernels.base import Problem
from clkern.kernels.conv.filter import Filter
from clkern.kernels.conv.window import Window
from clkern.kernels.fusion import Formula, Fusion
from clkern.kernels.view import View
from clkern.layout import Tensor, coarse, odd


@dataclass(frozen=True)
class Layer:
    """The groups, and the output's channels in one, may each count through several axes."""

    x: Tensor  # [N, *S, *groups, C / groups]
    filter: Filter
    window: Window
    formula: Formula  # on [N, *S, *groups, *columns]; it is given the sum as `y`
    accumulator: ScalarType
    bakes_taps: bool = True  # whether the filter's sizes are compiled in, or else passed at run time

    @property
    def group_axes(self) -> range:
        return range(1 + self.window.rank, self.x.ndim - 1)

    @property
    def column_axes(self) -> range:
        return range(self.x.ndim - 1, self.formula.sinks[0].ndim)

    @property
    def images(self) -> int:
        return self.x.shape[0]

    @property
    def groups(self) -> int:
        return math.prod(self.x.shape[1 + self.window.rank : -1])

    @property
    def channels(self) -> int:
        """The input's channels in one group."""
        return self.x.shape[-1]

    @property
    def columns(self) -> int:
        """The output's channels in one group."""
        return math.prod(self.formula.sinks[0].shape[self.x.ndim - 1 :])

    @cached_property
    def input(self) -> View:
        """Seen along image, the spatial axes, batch (the group) and channel."""
        return View.of(self.x, "x", **self.window.named_axes, batch=self.group_axes, channel=[self.x.ndim - 1])

    @property
    def epilogue(self) -> Fusion:
        """Seen along image, the spatial axes, batch and col."""
        return self.formula.along(**self.window.named_axes, batch=self.group_axes, col=self.column_axes)

    @cached_property
    def roughly(self) -> Layer:
        """With its images and outputs rounded up, for estimates of time alone."""
        x = replace(self.x, shape=(coarse(self.images), *self.x.shape[1:]))
        return replace(self, x=x, window=replace(self.window, out=tuple(map(coarse, self.window.out))))

    def off_tile(self) -> Layer:
        window = self.window.off_tile()

        def cut(tensor: Tensor) -> Tensor:
            return window.cut(replace(tensor, shape=(*tensor.shape[:-1], odd(tensor.shape[-1]))))

        return replace(self, window=window, formula=self.formula.map(cut))


@dataclass(frozen=True)
class LayerProblem(Problem):
    """What `pixels` and the Winograd schedules take: a layer, and not its GEMM."""

    layer: Layer

    @property
    def accumulator(self) -> ScalarType:
        return self.layer.accumulator
