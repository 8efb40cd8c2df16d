"""List each device, what the probe found, and its tuning records."""

from __future__ import annotations

import argparse

from clkern.cli.output import device_facts, device_title, print_table
from clkern.errors import UnsupportedError
from clkern.runtime.devices.listing import default_queue, list_devices
from clkern.runtime.devices.probe import probe
from clkern.tuner import records


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pass


def run(options: argparse.Namespace) -> int:
    for choice, cl_device in list_devices().items():
        try:
            device = probe(cl_device)
        except UnsupportedError as error:
            print(f"{cl_device.name} ({cl_device.platform.name})\n  probe failed: {error}\n")
            continue
        own, shipped = len(records.user_records(device)), sum(map(len, records.shipped_records(device)))
        print(device_title(device))
        rows = [
            ("choose with", f"PYOPENCL_CTX={choice}"),
            ("probe", "passed"),
            *device_facts(device),
            ("records", f"{own} tuned here ({records.path_for(device.slug)}), {shipped} shipped"),
        ]
        print_table((f"  {key}", value) for key, value in rows)
        print()
    print(f"default: {default_queue().device.name}")
    return 0
