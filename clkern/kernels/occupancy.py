"""How much of a GPU a launch should occupy. A work-group runs on one compute unit, in whole warps."""

from __future__ import annotations

from clkern.device import Device
from clkern.symbolic import smallest

ITEMS_TO_FILL_A_UNIT = 1024  # with so many, some compute while the others wait for memory
_ELEMENTS_WORTH_A_UNIT = 1 << 14  # four warps, whose items each take 32 vectors of four


def groups_wanted(device: Device, elements: int) -> int:
    """One work-group for each compute unit, as far as `elements` make that much work."""
    return smallest(device.compute_units, elements // _ELEMENTS_WORTH_A_UNIT)  # type: ignore[no-any-return]


def spread_group(device: Device, items: int, most: int) -> int:
    """The largest group, down to one warp, that spreads `items` over all the compute units."""
    (group,) = device.fit_group(most)
    while group > device.warp_width and items < group * device.compute_units:
        group //= 2
    return group
