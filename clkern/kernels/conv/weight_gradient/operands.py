"""A filter gradient's operands, before any choice of how to compute it."""

from __future__ import annotations

from dataclasses import dataclass

from clkern.dtypes import ScalarType
from clkern.kernels.base import Problem
from clkern.kernels.conv.window import Window
from clkern.kernels.fusion import Formula
from clkern.kernels.view import View
from clkern.layout import Tensor

OP = "conv_backward_weight"


@dataclass(frozen=True)
class Operands(Problem):
    x: Tensor  # [N, *S, groups, C / groups]
    dy: Tensor  # [N, *S', groups, O / groups]
    window: Window
    formula: Formula  # on [groups, O / groups, *kernel, C / groups]; it is given the sum as `y`
    sums: ScalarType

    @property
    def accumulator(self) -> ScalarType:
        return self.sums

    @property
    def groups(self) -> int:
        return self.x.shape[-2]

    @property
    def channels(self) -> int:
        """The input's channels in one group."""
        return self.x.shape[-1]

    @property
    def outputs(self) -> int:
        """The channels of `dy` in one group."""
        return self.dy.shape[-1]

    def view(self, images: Tensor) -> View:
        """`x` or `dy` along image, the spatial axes, batch (the group) and channel."""
        return View.of(images, **self.window.named_axes, batch=[images.ndim - 2], channel=[images.ndim - 1])
