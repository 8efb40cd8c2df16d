"""The accelerator "opencl" of Lightning's `Trainer` and `Fabric`. Each comes under two names, as separate classes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import torch

from clkern.torch.compat.private_api import NAME
from clkern.torch.integrations import around


class _OpenCL:
    """What Lightning asks of an accelerator."""

    @staticmethod
    def name() -> str:
        return NAME

    @staticmethod
    def is_available() -> bool:
        return torch.opencl.is_available()

    @staticmethod
    def auto_device_count() -> int:
        return 1  # A machine's devices are seldom alike, and the slowest would hold the others back.

    @staticmethod
    def parse_devices(devices: int | str | Sequence[int]) -> list[int]:
        """As for CUDA: a count, -1 for all, or indexes, which a string separates by commas."""
        if isinstance(devices, str):
            devices = [int(n) for n in devices.split(",") if n.strip()] if "," in devices else int(devices)
        if isinstance(devices, int):
            devices = range(torch.opencl.device_count() if devices == -1 else devices)
        if not devices or min(devices) < 0 or len({*devices}) < len(devices):
            raise ValueError("devices is neither a count, -1 nor a list of different indexes")
        torch.opencl.get_device_name(max(devices))  # Its error lists the devices that there are.
        return [*devices]

    @staticmethod
    def get_parallel_devices(devices: list[int]) -> list[torch.device]:
        return [torch.device(NAME, index) for index in devices]

    def setup_device(self, device: torch.device) -> None:
        torch.opencl.set_device(device)

    def get_device_stats(self, device: Any) -> dict[str, int]:
        return torch.opencl.memory_stats(device)

    def teardown(self) -> None:
        torch.opencl.empty_cache()


def fit(library: ModuleType) -> None:
    """`library` is the module of a connector. That takes any accelerator but its own for the CPU or for CUDA."""
    is_fabric = hasattr(library, "_Connector")
    connector = library._Connector if is_fabric else library._AcceleratorConnector
    registry = library.ACCELERATOR_REGISTRY if is_fabric else library.AcceleratorRegistry
    kind = type("OpenCLAccelerator", (_OpenCL, library.Accelerator), {"__module__": library.__name__})
    vars(library)[kind.__name__] = kind  # where pickle looks for it
    registry.register(NAME, kind, description="any OpenCL device, through clkern")

    choose_auto = connector._choose_auto_accelerator
    connector._choose_auto_accelerator = staticmethod(lambda: NAME if _OpenCL.is_available() else choose_auto())

    @around(connector, "_choose_strategy")
    def on_the_device(choose: Callable[..., Any], own: Any) -> Any:
        strategy = choose(own)
        if not isinstance(own.accelerator, _OpenCL) or not isinstance(strategy, library.SingleDeviceStrategy):
            return strategy
        (device,) = own._parallel_devices
        library.rank_zero_info(f"Using {device}: {torch.opencl.get_device_name(device)}")
        return library.SingleDeviceStrategy(device=device)

    @around(connector, "_check_and_init_precision")
    def with_its_autocast(choose: Callable[..., Any], own: Any) -> Any:
        precision = own._precision_input if is_fabric else own._precision_flag
        plugin = own._precision_instance if is_fabric else own._precision_plugin_flag
        if isinstance(own.accelerator, _OpenCL) and plugin is None and precision in ("16-mixed", "bf16-mixed"):
            return library.MixedPrecision(precision, NAME)
        return choose(own)

    strategies = sys.modules[library.SingleDeviceStrategy.__module__.rpartition(".")[0]]

    @around(strategies.DDPStrategy, "_determine_ddp_device_ids" if is_fabric else "determine_ddp_device_ids")
    def without_cudas_streams(determine: Callable[..., Any], strategy: Any) -> Any:
        return None if strategy.root_device.type == NAME else determine(strategy)
