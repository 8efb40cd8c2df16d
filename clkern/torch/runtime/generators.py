"""Each device's generator. It gives a seed to each draw there, and its numbers to an operator that runs on the CPU."""

from __future__ import annotations

from typing import Any

import torch

from clkern.torch.core import refuse_if_recording
from clkern.torch.runtime.pools import index_of


class _Generators(dict[int, torch.Generator]):
    """Each is made at its first use, from the last seed that was given to all. So seeding probes no device."""

    seed = torch.initial_seed()

    def __missing__(self, index: int) -> torch.Generator:
        return self.setdefault(index, torch.Generator().manual_seed(self.seed))


_generators = _Generators()


def default_generator(device: Any = None) -> torch.Generator:
    return _generators[index_of(device)]


def manual_seed(seed: int) -> None:
    _refuse_if_recording()
    default_generator().manual_seed(int(seed))


def manual_seed_all(seed: int) -> None:
    manual_seed(seed)
    _generators.seed = int(seed)
    for generator in [*_generators.values()]:
        generator.manual_seed(int(seed))


def seed() -> int:
    _refuse_if_recording()
    return default_generator().seed()


def seed_all() -> int:
    manual_seed_all(drawn := seed())
    return drawn


def initial_seed() -> int:
    return default_generator().initial_seed()


def get_rng_state(device: Any = None) -> torch.Tensor:
    return default_generator(device).get_state()


def set_rng_state(new_state: torch.Tensor, device: Any = None) -> None:
    default_generator(device).set_state(new_state.cpu())


def _refuse_if_recording() -> None:
    refuse_if_recording("the seed is set inside capture, and no replay would set it; set it before each replay")
