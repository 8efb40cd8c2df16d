"""What both directions of attention share: the tensors as heads of rows and keys, and which keys a row sees."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType, accumulator
from clkern.expr.nodes import HostScalar
from clkern.kernels.base import Problem
from clkern.kernels.faults import fault_flag
from clkern.kernels.launch import Constant, Launch, Param, Pointer, Variable, sizes
from clkern.kernels.stream import Stream
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div, next_power_of_two

H = TypeVar("H", bound="Heads")

SPLITS = (1, 2, 4, 8, 16, 32, 64)
FEW_ROWS = 8
GROUPS_TO_FILL_A_UNIT = 4


@dataclass(frozen=True)
class Work:
    """How a schedule shares out one launch. Each key head has `blocks * splits` work-groups."""

    template: str
    arguments: Mapping[str, Any]
    block_rows: int
    block_keys: int
    blocks: int
    splits: int
    group_size: int = 1
    local_bytes: int = 0
    private_bytes: int = 0
    needs_opencl2: bool = False


@dataclass(frozen=True)
class Heads(Problem):
    """`q` is [..., Hkv, T, G, D] and `mask` [..., Hkv, T, G, S]; `k` and `v` are [..., Hkv, S, width].

    In grouped-query attention (GQA), G = `gqa_heads` query heads share a key head. A kernel sees their queries as
    T * G rows, so it reads each key once for all of them, and neighbouring rows see nearly the same keys.
    A program bakes in the two widths, as it would a filter's size; T, S, causality and the window's size it does not.
    """

    # Where each tensor has its axis of T and its axis of S.
    query_axes: ClassVar[Mapping[str, int]] = {"q": -3, "mask": -3, "sinks": -3}
    key_axes: ClassVar[Mapping[str, int]] = {"k": -2, "v": -2, "k_scale": -2, "v_scale": -2, "mask": -1}

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    lengths: Tensor | None  # [..., Hkv]
    checked: bool  # whether a length below 0 or past S is reported
    causal: bool
    window: int | None
    scale: HostScalar | None
    softcap: HostScalar | None
    sinks: Tensor | None  # laid out as `q`, with a depth of one
    k_scale: Tensor | None  # of an 8-bit `k`: laid out as it, with a width of one
    v_scale: Tensor | None

    @property
    def heads(self) -> int:
        return math.prod(self.k.shape[:-2])

    @property
    def rows(self) -> int:
        return math.prod(self.q.shape[-3:-1])

    @property
    def keys(self) -> int:
        return self.k.shape[-2]

    @property
    def depth(self) -> int:
        return self.q.shape[-1]

    @property
    def value_depth(self) -> int:
        return self.v.shape[-1]

    @property
    def widest(self) -> int:
        return max(1, self.depth, self.value_depth)

    @cached_property
    def accumulator(self) -> ScalarType:
        values = (getattr(self, entry.name) for entry in fields(self))
        return accumulator(*(value.type for value in values if isinstance(value, Tensor)))

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        kind: dict[str, str | int | bool] = {
            "types": " ".join(tensor.type.name for tensor in (self.q, self.k, self.v)),
            "depth": self.depth,
            "rows": self.rows if self.rows <= FEW_ROWS else "many",
            "contiguous": self.k.strides[-1] == self.v.strides[-1] == 1,
        }
        if self.value_depth != self.depth:
            kind["value_depth"] = self.value_depth
        if self.mask:
            kind["mask"] = "rows" if any(self.mask.strides[-3:-1]) else "keys"
        if self.softcap:
            kind["softcap"] = True
        return kind

    @property
    def sizes(self) -> Mapping[str, int]:
        return {"heads": self.heads, "rows": self.rows, "keys": self.keys}

    @property
    def cold_inputs(self) -> list[str]:
        return [tensor.name for tensor in self._cache] if self.rows <= FEW_ROWS else []

    @property
    def flops(self) -> int:
        """Scores that a mask or `lengths` hides are counted too, as the host cannot know them."""
        queries = self.q.shape[-3]
        seen = np.arange(self.keys - queries, self.keys) + 1 if self.causal else np.full(queries, self.keys)
        scores = self.heads * self.q.shape[-2] * int(seen.clip(0, self.window).sum())
        return 2 * scores * self._products_per_score

    @property
    def _products_per_score(self) -> int:
        return self.depth + self.value_depth

    def off_tile(self: H) -> H:
        shorter = self
        for axes, size in (self.query_axes, self.q.shape[-3]), (self.key_axes, self.keys):
            tensors = {name: tensor for name in axes if (tensor := getattr(shorter, name))}
            cut = {name: _cut(tensor, axes[name], size - (size > 2)) for name, tensor in tensors.items()}
            shorter = replace(shorter, **cut)  # type: ignore[arg-type]
        return shorter

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        if tensor.name == "lengths":  # short ones would leave nothing to time
            return np.full(count, min(self.keys, tensor.type.limits[1]), tensor.type.dtype)
        return super().sample(tensor, count, rng)

    def width(self, device: Device) -> int:
        """The lanes of a vector that lies along the head dimension."""
        return min(device.lanes(self.accumulator), next_power_of_two(self.widest))

    def splits_to_fill(self, places: int, blocks: int) -> int:
        """How many groups should share each of a head's `blocks`, to make `places` in all."""
        return min(SPLITS[-1], next_power_of_two(ceil_div(places, max(1, self.heads * blocks))))

    def why_not_width(self, width: int, device: Device) -> str | None:
        lanes = device.lanes(self.accumulator)
        return f"width is {width}; expected {lanes} at most" if width > lanes else None

    def stream(self, device: Device) -> Stream:
        """The config of a pass that joins partial results."""
        return Stream(self.width(device), *((64, 1) if device.is_cpu else (1, device.small_group)))

    def by_rows(self, tensor: Tensor, name: str, last: str = "depth") -> View:
        """A view along head, row and `last` of a tensor that is laid out as `q`."""
        rank = self.k.ndim - 2
        return View.of(tensor, name, head=range(rank), row=(rank, rank + 1), **{last: (rank + 2,)})

    def launch(self, work: Work, reads: Iterable[View], writes: Iterable[View]) -> Launch:
        """The template gets each view's accessor under the view's name."""
        reads, writes = [*self._inputs, *reads], [*writes]
        accessors = {view.name: view.accessor for view in reads + writes}
        queries, gqa_heads = self.q.shape[-3:-1]
        numbers = {"rows": self.rows, "gqa_heads": max(1, gqa_heads), "keys": self.keys}
        numbers |= {"blocks": work.blocks, "splits": work.splits, "ahead": (queries - 1) * self.causal}
        if self.window:
            numbers["behind"] = queries - 1 + min(self.window, self.keys)
        default_scale = Constant("scale", 1 / math.sqrt(max(1, self.depth)), self.accumulator)
        params: list[Param] = [
            *(param for view in reads for param in view.params()),
            *(param for view in writes for param in view.params(writes=True)),
            *(Pointer(tensor.name, tensor) for tensor in self._cache),  # in place of the views' stand-ins
            Variable("scale", self.scale) if self.scale else default_scale,
            *([Variable("softcap", self.softcap)] if self.softcap else []),
            *sizes(INT32, **numbers),
            *([fault_flag("bad_length", "a value of lengths is out of range, 0 to S")] if self.checked else []),
        ]
        arguments = {
            **dict.fromkeys(("mask", "lengths", "sinks", "k_scale", "v_scale")),
            **work.arguments,
            **accessors,
            "arrays": tuple(accessors.values()),
            "real": self.accumulator.vector(1),
            "depth": self.depth,
            "value_depth": self.value_depth,
            "checked": self.checked,
            "softcap": bool(self.softcap),
            "windowed": bool(self.window),
            "block_rows": work.block_rows,
            "block_keys": work.block_keys,
        }
        return Launch(
            f"attention/{work.template}",
            f"attention_{self.q.type.tag}_{self.k.type.tag}_{work.template}{work.block_rows}x{work.block_keys}",
            arguments,
            params,
            items=(self.heads * work.blocks * work.splits * work.group_size,),
            local_size=(work.group_size,),
            local_bytes=work.local_bytes,
            private_bytes=work.private_bytes,
            needs_opencl2=work.needs_opencl2,
        )

    @property
    def _cache(self) -> list[Tensor]:
        return [tensor for tensor in (self.k, self.v, self.k_scale, self.v_scale) if tensor]

    @cached_property
    def _inputs(self) -> list[View]:
        rank = self.k.ndim - 2
        cache = (View.of(_never_single(t), head=range(rank), row=(rank,), depth=(rank + 1,)) for t in self._cache)
        mask = self.mask and self.by_rows(self.mask, "mask", "key")
        lengths = self.lengths and View.of(self.lengths, head=range(rank))
        sinks = self.sinks and self.by_rows(self.sinks, "sinks")
        return [view for view in (self.by_rows(self.q, "q"), *cache, mask, lengths, sinks) if view]


def has_few_registers(device: Device) -> bool:
    """Mali's work-items have 64, which is half of what the other GPUs' have at the least."""
    return device.vendor == "arm" and not device.is_cpu


def _cut(tensor: Tensor, axis: int, most: int) -> Tensor:
    shape = list(tensor.shape)
    shape[axis] = min(shape[axis], most)
    return replace(tensor, shape=tuple(shape))


def _never_single(cache: Tensor) -> Tensor:
    """A View would bake in that S is 1, and the second token would build again."""
    if cache.shape[-2] != 1:
        return cache
    *leading, _, depth = cache.shape
    return replace(cache, shape=(*leading, 2, depth), strides=(*cache.strides[:-2], depth, cache.strides[-1]))
