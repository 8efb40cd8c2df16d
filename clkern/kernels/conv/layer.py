"""A convolution's operands, before any choice of how to compute it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from clkern.dtypes import ScalarType
from clkern.kernels.base import Problem
from clkern.kernels.conv.filter import Filter
from clkern.kernels.conv.window import Window
from clkern.kernels.fusion import Formula, Fusion
from clkern.kernels.view import View
from clkern.layout import Tensor, odd


@dataclass(frozen=True)
class Layer:
    x: Tensor  # [N, *S, groups, C / groups]
    filter: Filter
    window: Window
    formula: Formula  # on [N, *S, groups, O / groups]; it is given the sum as `y`
    accumulator: ScalarType

    @property
    def images(self) -> int:
        return self.x.shape[0]

    @property
    def groups(self) -> int:
        return self.x.shape[-2]

    @property
    def channels(self) -> int:
        """Of the input, in one group."""
        return self.x.shape[-1]

    @property
    def columns(self) -> int:
        """The output's channels in one group."""
        return self.formula.sinks[0].shape[-1]

    @cached_property
    def input(self) -> View:
        """Seen along image, the spatial axes, batch (the group) and channel."""
        return View.of(self.x, **self.window.named_axes, batch=[self.x.ndim - 2], channel=[self.x.ndim - 1])

    @property
    def epilogue(self) -> Fusion:
        """Seen along image, the spatial axes, batch and col."""
        return self.formula.along(**self.window.named_axes, batch=[self.x.ndim - 2], col=[self.x.ndim - 1])

    def off_tile(self) -> Layer:
        window = self.window.off_tile()

        def cut(tensor: Tensor) -> Tensor:
            return window.cut(replace(tensor, shape=(*tensor.shape[:-1], odd(self.columns))))

        return replace(self, window=window, formula=self.formula.map(cut))


@dataclass(frozen=True)
class LayerProblem(Problem):
    """What the schedules that are convolution's own are given."""

    layer: Layer

    @property
    def accumulator(self) -> ScalarType:
        return self.layer.accumulator
