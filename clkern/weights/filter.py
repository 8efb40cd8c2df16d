"""PackedFilter, and the checks of its shape."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyopencl as cl
from pyopencl.array import Array

from clkern.calls.packed import Packed, placeholder
from clkern.device import Device
from clkern.dtypes import FLOATS, ScalarType, scalar_type
from clkern.errors import InvalidProblemError
from clkern.kernels.conv.filter import FilterLayout
from clkern.layout import Shape
from clkern.ops.checks.common import integer
from clkern.ops.checks.geometry import arranged, require_countable
from clkern.runtime.target import state_of


class PackedFilter(Packed):
    """A filter in the layout that its device convolves fastest, for either layout of x. `pack_filter` makes one.

    It is as large as the plain filter, with each group's outputs rounded up to a whole panel.
    """

    _layout: FilterLayout

    def __init__(self, storage: Array, layout: FilterLayout, channels_last: bool) -> None:
        super().__init__(storage, layout)
        self._channels_last = channels_last

    def __repr__(self) -> str:
        return f"<PackedFilter: {self.format} {self.shape} in {self.groups} group(s), {self.nbytes} bytes>"

    @property
    def shape(self) -> Shape:
        """That of the array that it was packed from."""
        return arranged((self._layout.outputs, *self._layout.kernel, self._layout.channels), self._channels_last)

    @property
    def format(self) -> str:
        """The name of its float type."""
        return self._layout.type.name

    @property
    def groups(self) -> int:
        """The groups that it was packed for, which `conv` must be given too."""
        return self._layout.groups

    def _description(self) -> dict[str, Any]:
        shape, channels_last = [*self.shape], self._channels_last
        return {"shape": shape, "format": self.format, "groups": self.groups, "channels_last": channels_last}

    @classmethod
    def _placeholder(cls, description: Mapping[str, Any], queue: cl.CommandQueue) -> PackedFilter:
        shape = tuple(integer(size, "an entry of shape", 0) for size in description["shape"])
        scalar = scalar_type(description.get("format"), "format", FLOATS)
        groups, channels_last = description.get("groups", 1), bool(description.get("channels_last"))
        layout = filter_layout(state_of(queue).target.device, "the filter", scalar, shape, groups, channels_last)
        return cls(placeholder(queue, layout.storage.shape, layout.storage.type.dtype), layout, channels_last)


def filter_layout(
    device: Device, label: str, scalar: ScalarType, shape: Shape, groups: object, channels_last: bool
) -> FilterLayout:
    """Checks a filter's `shape`, which is in the caller's order."""
    own = shape if channels_last else (*shape[:1], *shape[2:], *shape[1:2])
    if not 3 <= len(shape) <= 5 or 0 in own[1:-1]:
        expected = "[O, *kernel, C/groups]" if channels_last else "[O, C/groups, *kernel]"
        raise InvalidProblemError(
            f"{label} has shape {shape}; expected {expected} with one to three kernel axes, none of them empty"
        )
    groups = integer(groups, "groups", 1)
    if own[0] % groups:
        raise InvalidProblemError(f"groups is {groups}; expected a divisor of the {own[0]} output channels of {label}")
    require_countable(f"the taps and channels of {label}", *own[1:])
    layout = FilterLayout.for_device(device, scalar, own, groups)
    require_columns(f"the output channels of {label}", layout)
    return layout


def require_columns(what: str, layout: FilterLayout) -> None:
    require_countable(what, layout.groups, layout.panels.columns if layout.panels else 1)
