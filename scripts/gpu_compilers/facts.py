"""Compares a described device with what the probe makes of its real driver's answers."""

from __future__ import annotations

import json
from dataclasses import asdict, replace
from types import SimpleNamespace

from clkern.device import Device
from clkern.runtime.devices import probe
from scripts.gpu_compilers.stacks import Built

_OWN_CHOICE = ("name", "driver", "max_allocation")  # the last follows the host's memory


def misdescribed(described: Device, first_probe: Built) -> list[str]:
    """Nothing executes there, so whatever the probe would try is taken to pass."""
    device = json.loads(json.dumps(first_probe["device"]), object_hook=lambda fields: SimpleNamespace(**fields))
    device.platform = SimpleNamespace(name=device.platform)
    facts = replace(probe._queried(device), warp_width=first_probe["multiple"])
    dots = (*probe._claimed_dots(facts, device), "portable")
    facts = replace(facts, integer_dots=dots, matrix_unit=probe._claimed_unit(facts))
    real, ours = asdict(replace(facts, half_arithmetic="native" * probe._claims_half(facts, device))), asdict(described)
    return [
        f"its {name} is described as {ours[name]!r}, and the driver gives {value!r}"
        for name, value in real.items()
        if name not in _OWN_CHOICE and value != ours[name]
    ]
