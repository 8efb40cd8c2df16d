"""The same small work on each tensor of some lists, as one replay. The foreach operators and the optimizers use it.

The replay is a graph's, so a CPU chains its kernels into a few launches and a GPU relays the small ones. Numbers such
as a learning rate reach it in a buffer, so new values need no new recording.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyopencl as cl
import torch
from torch import Tensor

from clkern.torch.aten.tensors import is_computed
from clkern.torch.compat.private_api import NAME, tensor_on, untraced
from clkern.torch.core import BoundedCache, current_recorder
from clkern.torch.runtime.memory import OFFSET_MASK, Layout, drop_packed, new_tensor, overlaps_itself, storage_on
from clkern.torch.runtime.pools import pool, using
from clkern.torch.runtime.recipes import Recipe, buffers_at, replay_cache, signature

_MAX_RECIPES = 256
_recipes: BoundedCache[Hashable, Recipe] = replay_cache(_MAX_RECIPES).emptied_by_fork()
_seen: BoundedCache[Hashable, object] = BoundedCache(_MAX_RECIPES)


@dataclass(frozen=True)
class Work:
    """`launch(*settings, *tensors, *numbers)` serves one place of the lists. A new result comes first in `tensors`."""

    launch: Callable[..., None]
    settings: tuple[Hashable, ...]
    written: int = 0  # how many of the first lists it writes
    result: Callable[[Tensor], Layout] | None = None  # of a new tensor, from the first list's


@untraced
def run_on_lists(work: Work, lists: Sequence[Sequence[Tensor]], numbers: Sequence[Any]) -> list[Tensor] | None:
    """The new tensors, or None if the lists do not suit. Each of `numbers` is a float, or a list with one for each."""
    first = lists[0][0]
    if first.device.type != NAME:
        return None
    addresses: list[int] = []
    key = signature(lists, [work], addresses), *(address & OFFSET_MASK for address in addresses)
    if not (recipe := _recipes.get(key)) and not _suits(work, lists):
        return None
    for tensor in chain(*lists[: work.written]):
        drop_packed(tensor)
    made: list[Tensor] | None
    with using(first.device):
        table = _table(numbers, len(lists[0]), first.dtype)
        if current_recorder():  # A graph holds its numbers as constants.
            made = _launch_each(work, lists, _results(work, lists), table.tolist())
        else:
            addresses.append((uploaded := _uploaded(table)).data_ptr())
            if not recipe and _seen.get(key) and buffers_at(addresses):  # One call would not repay a recording.
                launch = partial(_launch_each, work, lists, results := _results(work, lists), uploaded)
                recipe = _recipes.add(key, Recipe(launch, addresses, results, is_whole_graph=True))
            if not recipe or (made := recipe(addresses)) is None:
                _seen.add(key, object())
                made = _launch_each(work, lists, _results(work, lists), uploaded)
    torch.autograd.graph.increment_version(chain(*lists[: work.written]))
    return made


def _suits(work: Work, lists: Sequence[Sequence[Tensor]]) -> bool:
    """Whether each place has floats of one type and shape, but for single numbers, and all are on one device."""
    device, is_wide = lists[0][0].device, lists[0][0].dtype is torch.float64

    def is_like(first: Tensor, other: Tensor) -> bool:
        is_count = not other.ndim and other.dtype is torch.float32 and not work.result
        return other.device == device and (
            is_count or (other.dtype is first.dtype and other.shape in (first.shape, ()))
        )

    return len({*map(len, lists)}) == 1 and all(
        first.is_floating_point()
        and is_computed(first.dtype, device)
        and (first.dtype is torch.float64) == is_wide
        and first.numel()
        and all(is_like(first, other) for other in (first, *others))
        and not any(map(overlaps_itself, (first, *others)[: work.written]))
        for first, *others in zip(*lists, strict=True)
    )


def _table(numbers: Sequence[Any], count: int, dtype: torch.dtype) -> Any:
    table = np.zeros((count, len(numbers)), np.float64 if dtype is torch.float64 else np.float32)
    with np.errstate(over="ignore"):
        for column, values in enumerate(numbers):
            table[:, column] = values
    return table


def _uploaded(table: Any) -> Tensor:
    """Unlike a copy on the queue, this does not wait for the device."""
    own, flags = pool(), cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
    buffer = cl.Buffer(own.state.target.context, flags, hostbuf=table) if table.size else None
    dtype = torch.float64 if table.dtype == np.float64 else torch.float32
    return tensor_on(storage_on(buffer, table.nbytes, own), dtype, table.shape, (table.shape[1], 1))


def _results(work: Work, lists: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [new_tensor(work.result(tensor)) for tensor in lists[0]] if work.result else []


def _launch_each(work: Work, lists: Sequence[Sequence[Tensor]], results: list[Tensor], table: Any) -> list[Tensor]:
    for *tensors, numbers in zip(*([results, *lists] if results else lists), table, strict=True):
        work.launch(*work.settings, *tensors, *numbers)
    return results
