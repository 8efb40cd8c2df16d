"""What the attention schedules share: the tensors as rows and keys, the launch, and the merge of split keys."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType, accumulator, index_type
from clkern.expr.nodes import HostScalar
from clkern.kernels.base import Problem
from clkern.kernels.launch import Constant, Launch, Param, Variable, sizes, workspace
from clkern.kernels.stream import Stream
from clkern.kernels.view import Accessor, View
from clkern.layout import Tensor, ceil_div, next_power_of_two

SPLITS = (1, 2, 4, 8, 16, 32, 64)
FEW_ROWS = 8


@dataclass(frozen=True)
class HeadCode:
    """What a program bakes in. The head size is geometry, like a filter's; T, S and causality are not."""

    depth: int
    real: ScalarType
    q: Accessor
    k: Accessor
    v: Accessor
    sink: Accessor  # the output, or the partial sums when the keys are split
    stats: Accessor | None = None  # the peak and the total of each split


@dataclass(frozen=True)
class Heads(Problem):
    """`q` and `out` are [..., Hkv, T, members, D]; `k` and `v` are [..., Hkv, S, D].

    The query heads that share a key head are its `members`. A kernel sees their queries as T * members rows,
    so it reads each key once for all of them, and neighbouring rows see nearly the same keys.
    """

    family = "attention"

    q: Tensor
    k: Tensor
    v: Tensor
    out: Tensor
    causal: bool
    scale: HostScalar | None
    lengths: Tensor | None = None  # [..., Hkv]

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

    @cached_property
    def accumulator(self) -> ScalarType:
        return accumulator(self.q.type, self.k.type, self.v.type, self.out.type)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {
            "types": " ".join(tensor.type.name for tensor in (self.q, self.k, self.v)),
            "depth": self.depth,
            "rows": self.rows if self.rows <= FEW_ROWS else "many",
            "contiguous": self.k.strides[-1] == self.v.strides[-1] == 1,
        }

    @property
    def sizes(self) -> Mapping[str, int]:
        return {"heads": self.heads, "rows": self.rows, "keys": self.keys}

    def off_tile(self) -> Heads:
        def shorter(tensor: Tensor, axis: int, size: int) -> Tensor:
            return replace(tensor, shape=(*tensor.shape[:axis], size, *tensor.shape[axis + 1 :]))

        keys = self.keys - (self.keys > 2)
        queries = self.q.shape[-3] - (self.q.shape[-3] > 2)
        queries = min(queries, keys) if self.causal else queries
        q, out = (shorter(tensor, -3, queries) for tensor in (self.q, self.out))
        return replace(self, q=q, k=shorter(self.k, -2, keys), v=shorter(self.v, -2, keys), out=out)

    def width(self, device: Device) -> int:
        """For vectors along the head."""
        return min(device.lanes(self.accumulator), next_power_of_two(self.depth))

    def splits_to_fill(self, places: int, block_rows: int) -> int:
        """How many groups should share the keys to make `places` in all. S has no say: it grows with each token."""
        groups = max(1, self.heads * ceil_div(self.rows, block_rows))
        return min(SPLITS[-1], next_power_of_two(ceil_div(places, groups)))

    def why_not_width(self, width: int, device: Device) -> str | None:
        lanes = device.lanes(self.accumulator)
        return f"width is {width}; expected {lanes} at most" if width > lanes else None

    def launches(
        self,
        device: Device,
        schedule: str,
        arguments: Mapping[str, Any],
        *,
        block: tuple[int, int],
        splits: int,
        group_size: int = 1,
        local_bytes: int = 0,
        private_bytes: int = 0,
    ) -> list[Launch]:
        """A work-group takes `block[0]` rows of one key head through its split, `block[1]` keys at a time."""
        q, k, v, out = self._views
        sink, stats = self._partials(splits) if splits > 1 else (out, None)
        code = HeadCode(self.depth, self.accumulator, *(view.accessor for view in (q, k, v, sink, stats) if view))
        queries, members = self.q.shape[-3:-1]
        blocks = ceil_div(self.rows, block[0])
        lengths = self.lengths and View.of(self.lengths, head=range(self.lengths.ndim))
        params = [
            *self._inputs,
            *(lengths.params() if lengths else ()),
            *(param for view in (sink, stats) if view for param in view.params(writes=True)),
            *sizes(
                INT32,
                rows=self.rows,
                members=members,
                keys=self.keys,
                ahead=(queries - 1) * self.causal,
                blocks=blocks,
                splits=splits,
            ),
        ]
        main = Launch(
            f"attention/{schedule}",
            f"attention_{self.q.type.tag}_{self.k.type.tag}_{schedule}{block[0]}x{block[1]}",
            {"h": code, "lengths": lengths and lengths.accessor, **arguments},
            params,
            items=(self.heads * blocks * splits * group_size * (self.depth > 0),),
            local_size=(group_size,),
            local_bytes=local_bytes,
            private_bytes=private_bytes,
        )
        return [main, self._merge(device, sink, stats, splits)] if stats else [main]

    @cached_property
    def _views(self) -> tuple[View, ...]:
        rank = self.k.ndim - 2
        q, out = (
            View.of(t, t.name, head=range(rank), row=(rank, rank + 1), depth=(rank + 2,)) for t in (self.q, self.out)
        )
        # Without their key axis, or a View would bake in that S is 1 and the second token would build again.
        lines = (
            Tensor(t.name, t.type, (*t.shape[:-2], self.depth), (*t.strides[:-2], t.strides[-1]))
            for t in (self.k, self.v)
        )
        k, v = (View.of(t, t.name, head=range(rank), depth=(rank,)) for t in lines)
        return q, k, v, out

    @cached_property
    def _inputs(self) -> list[Param]:
        strides = {"k_key_stride": self.k.strides[-2], "v_key_stride": self.v.strides[-2]}
        index = index_type(*(self.keys * abs(stride) for stride in strides.values()))
        default_scale = Constant("scale", max(1, self.depth) ** -0.5, self.accumulator)
        return [
            *(param for view in self._views[:3] for param in view.params()),
            *sizes(index, **strides),
            Variable("scale", self.scale) if self.scale else default_scale,
        ]

    def _partials(self, splits: int) -> tuple[View, View]:
        def view(label: str, last: int) -> View:
            tensor = workspace(label, self.accumulator, self.heads, self.rows, splits, last)
            return View.of(tensor, label, head=(0,), row=(1,), split=(2,), depth=(3,))

        return view("partial", self.depth), view("stats", 2)

    def _merge(self, device: Device, partial: View, stats: View, splits: int) -> Launch:
        out = self._views[3]
        stream = Stream(self.width(device), *((64, 1) if device.is_cpu else (1, *device.fit_group(64))))
        numbers = sizes(INT32, head_rows=self.rows, splits=splits)
        return stream.launch(
            (self.heads * self.rows, self.depth),
            "attention/merge",
            f"attention_merge_{out.type.tag}",
            {"partial": partial.accessor, "stats": stats.accessor, "out": out.accessor},
            [*partial.params(), *stats.params(), *out.params(writes=True), *numbers],
        )
