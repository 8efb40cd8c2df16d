"""What the steps of calibration read, and the workspace that they hand on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from clkern.dtypes import FLOAT32, INT32
from clkern.formats.panels import PackedLayout
from clkern.kernels.faults import fault_flag
from clkern.kernels.launch import Param, Pointer, sizes, workspace
from clkern.kernels.view import View
from clkern.layout import Tensor

# A sample never shows all that a layer will meet. So each input's second moment is raised by a share of itself, which
# weakens the correlations, and by a share of the mean, which keeps the quiet inputs from being given up.
OWN_DAMPING = 0.2
MEAN_DAMPING = 0.1
NOT_FINITE = fault_flag("not_finite", "calibration has a NaN or an infinity; add the moments up in float32")


@dataclass(frozen=True)
class Layer:
    weight: Tensor  # floats, [N, K]
    moments: Tensor  # [K, K], or its diagonal [K]
    given_scales: Tensor | None  # [N, groups]
    layout: PackedLayout

    @property
    def has_matrix(self) -> bool:
        return self.moments.ndim == 2

    @property
    def latent(self) -> View:
        return View.of(self.weight, "latent", n=[0], depth=[1])

    @property
    def diagonal(self) -> View:
        moments = self.moments
        return View.of(Tensor(moments.name, moments.type, moments.shape[:1], (sum(moments.strides),)), "moments", k=[0])

    @property
    def scales(self) -> Tensor:
        """[N, groups]: the caller's, or else those that the search leaves."""
        return self.given_scales or workspace("scales", FLOAT32, self.layout.groups, self.layout.n).transposed((1, 0))

    @property
    def scales_view(self) -> View:
        return View.of(self.scales, "scales", n=[0], group=[1])

    @property
    def rounding(self) -> dict[str, Any]:
        """The arguments of templates/calibration/rounding.mako."""
        layout = self.layout
        return {"format": layout.format, "scale_type": layout.scale_type, "group_size": layout.depth.group}

    @property
    def extents(self) -> list[Param]:
        return sizes(INT32, N=self.layout.n, K=self.layout.k)

    def importance(self, writes: bool = False) -> Pointer:
        """The damped diagonal of the Hessian."""
        return Pointer("importance", workspace("importance", FLOAT32, self.layout.k), writes)

    def damping(self, writes: bool = False) -> Pointer:
        """What damping added to each entry of that diagonal."""
        return Pointer("damping", workspace("damping", FLOAT32, self.layout.k), writes)

    def unit(self, writes: bool = False) -> Pointer:
        """The factor that brings the largest moment to 1. A failed Cholesky pivot zeroes it, to stop the feedback."""
        return Pointer("unit", workspace("unit", FLOAT32, 1), writes)
