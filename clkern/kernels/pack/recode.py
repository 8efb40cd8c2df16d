"""Moves a weight from one layout to another: packing, requantizing, import and export are all this."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import FLOAT16, FLOAT32, INT32, INT64, ScalarType
from clkern.formats.gguf_blocks import BLOCKS
from clkern.formats.panels import QUAD, Depth, PackedLayout
from clkern.formats.table import Format
from clkern.kernels.launch import Launch, Param, sizes
from clkern.kernels.pack.act_order import list_groups, sort_by_group
from clkern.kernels.pack.sample import sample_storage
from clkern.kernels.pack.storage import NO_EXPONENT, scale_flags, storage_params
from clkern.kernels.stream import Stream, StreamProblem
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div, round_up


@dataclass(frozen=True)
class Side:
    """A weight in memory. `layout` is one of GGUF's, or names a file of templates/pack/layouts."""

    layout: str
    data: View | None = None
    scales: View | None = None
    packed: tuple[Tensor, PackedLayout] | None = None
    zeros: View | None = None
    g_idx: View | None = None

    @staticmethod
    def panels(storage: Tensor, layout: PackedLayout) -> Side:
        return Side("panels", packed=(storage, layout))

    @property
    def template(self) -> str:
        return f"/pack/layouts/{'gguf' if self.layout in BLOCKS else self.layout}.mako"

    @property
    def is_transposed(self) -> bool:
        """Whether it is a float weight whose rows are adjacent in memory."""
        return self.layout == "latent" and self.data is not None and self.data.accessor.is_unit("n")

    @property
    def description(self) -> str:
        return f"{self.layout} transposed" if self.is_transposed else self.layout

    @property
    def arguments(self) -> dict[str, Any]:
        views = {view.name: view.accessor for view in (self.data, self.scales, self.zeros) if view}
        if self.layout in BLOCKS:
            return {**views, "block": BLOCKS[self.layout]}
        return {**views, "p": self.packed[1].panels} if self.packed else views

    def params(self, writes_data: bool = False, writes_scales: bool = False) -> list[Param]:
        if self.packed:
            return storage_params(*self.packed, writes_data or writes_scales)
        holds_scales = self.layout in BLOCKS
        data = self.data.params(writes_data or (writes_scales and holds_scales)) if self.data else []
        return data + [param for view in (self.scales, self.zeros) if view for param in view.params(writes_scales)]


@dataclass(frozen=True)
class Recode(StreamProblem):
    """Writes `sink`: its scales from `scales_from`, then its codes from `codes_from`. Either may be None."""

    family = "recode"

    op: str
    format: Format
    n: int
    k: int
    group_size: int | None
    codes_from: Side | None
    scales_from: Side | None
    sink: Side

    @property
    def depth(self) -> Depth:
        return Depth.of(self.k, self.group_size)

    @property
    def grid(self) -> tuple[int, int]:
        return self._rows, self.depth.padded(self.k) if self.sink.packed else round_up(self.k, QUAD)

    @property
    def accumulator(self) -> ScalarType:
        return FLOAT32

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        source = self.codes_from.description if self.codes_from else "nothing"
        return {"from": source, "to": self.sink.layout, "format": self.format.name, "group": self.depth.group or 0}

    def widths(self, device: Device) -> Sequence[int]:
        """Only floats are worth wide vectors, and a vector must lie within one group."""
        if not self.codes_from or self.codes_from.layout != "latent" or self.depth.pads_groups:
            return (QUAD,)
        return [w for w in (16, 8, 4) if (self.depth.group or w) % w == 0 and w <= device.vector_width]

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        for side in (self.sink, self.codes_from, self.scales_from):
            if side and side.packed and side.packed[0].name == tensor.name:
                return sample_storage(side.packed[1], rng)
        return super().sample(tensor, count, rng)

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        scales = [self._move_scales(self.scales_from, stream, device)] if self.scales_from else []
        if not (source := self.codes_from):
            return scales
        return [*self._move_order(source, stream), *scales, self._move_codes(source, stream, device)]

    def _move_order(self, source: Side, stream: Stream) -> list[Launch]:
        if source.g_idx and self.sink.packed:
            return [sort_by_group(source.g_idx, *self.sink.packed, stream)]
        return [list_groups(self.sink.g_idx, *source.packed, stream)] if self.sink.g_idx and source.packed else []

    def _move_scales(self, source: Side, stream: Stream, device: Device) -> Launch:
        scale_type = self.sink.packed[1].scale_type if self.sink.packed else FLOAT32 if self.sink.scales else FLOAT16
        groups = self.depth.groups(self.k)
        grid, params = (self._rows, groups), self._params(source, writes_scales=True)
        # Several planes go with the codes, and are moved as they are. One scale may be computed, or change its type.
        has_gguf_exponents = self.format.has_exponents and (source.layout in BLOCKS or self.sink.layout in BLOCKS)
        keeps_bits = self.codes_from and (len(self.format.planes) > 1 or has_gguf_exponents)
        template = "pack/planes" if keeps_bits else "pack/scales"
        if not keeps_bits:
            params += [NO_EXPONENT] if self.format.has_exponents and self.sink.packed else scale_flags(scale_type)
        if transposes := source.is_transposed:
            grid = groups, ceil_div(self._rows, device.vector_width)
            params += sizes(INT32, padded_n=self._rows)
        vectors = max(1, stream.vectors * stream.width * groups // max(1, self.k)) if stream.local_size == 1 else 1
        arguments = {"scale_type": scale_type, "v": FLOAT32.vector(device.vector_width), "transposes": transposes}
        return replace(stream, width=1, vectors=vectors).launch(
            grid, template, f"{self.op}_{self.format.tag}_scales", self._arguments(source) | arguments, params
        )

    def _move_codes(self, source: Side, stream: Stream, device: Device) -> Launch:
        strip, width = self._strip(device), stream.width
        grid = ceil_div(self._rows, strip), self.grid[1]
        if transposes := source.is_transposed and strip % width == 0 and not self.depth.pads_groups:
            # A step is then a strip, and a work-item walks across the strips as its memory does.
            grid, stream = (ceil_div(grid[1], width), grid[0]), replace(stream, width=1)
        arguments = {
            "strip": strip,
            "transposes": transposes,
            # Unrolled, a strip is transposed in registers. On a CPU only a training loop repays the longer build.
            "unrolls": "requant" in self.op or not device.is_cpu,
            "is_ragged": self.k % width != 0,
            "v": FLOAT32.vector(width),
            "zero_word": hex(self.format.zero_code * 0x01010101),
        }
        name, params = f"{self.op}_{self.format.tag}", self._params(source, writes_data=True)
        return stream.launch(grid, "pack/codes", name, self._arguments(source) | arguments, params)

    def _arguments(self, source: Side) -> dict[str, Any]:
        files = {"sink_file": self.sink.template, "source_file": source.template}
        return {**self.sink.arguments, **source.arguments, **files, "depth": self.depth, "format": self.format}

    def _params(self, source: Side, **writes: bool) -> list[Param]:
        extents = sizes(INT32, N=self.n, length=self.k)
        if "w4x8" in (self.sink.layout, source.layout):
            extents += sizes(INT64, pairs=round_up(self.n, 8) // 2)
        return [*source.params(), *self.sink.params(**writes), *extents]

    @property
    def _rows(self) -> int:
        return self.sink.packed[1].columns if self.sink.packed else self.n

    def _strip(self, device: Device) -> int:
        """The rows that one step writes together."""
        if self.sink.packed:
            return self.sink.packed[1].panels.strip
        if self.sink.layout == "w4x8":
            # A cache line of words, or as many as a GPU's registers like.
            return 32 if device.is_cpu and device.has_wide_vectors else 8
        return 8 if self.sink.layout == "awq" else 1
