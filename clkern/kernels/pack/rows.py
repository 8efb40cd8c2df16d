"""Reads whole rows of a plain or packed table: an embedding, or every row of a weight."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import INT64, ScalarType
from clkern.formats.panels import QUAD, PackedLayout
from clkern.kernels.faults import fault_flag
from clkern.kernels.fusion import Fusion
from clkern.kernels.launch import Launch, sizes
from clkern.kernels.pack.sample import sample_storage
from clkern.kernels.pack.storage import storage_params
from clkern.kernels.stream import Stream, StreamProblem
from clkern.kernels.view import View
from clkern.layout import Tensor


@dataclass(frozen=True)
class TableRows(StreamProblem):
    family = "rows"

    op: str
    table: Tensor  # [N, K], or the storage of `layout`
    layout: PackedLayout | None
    ids: View | None  # along row; None takes every row in order
    epilogue: Fusion  # along row and col
    values: ScalarType
    checked: bool = False  # whether an id out of range is reported

    @property
    def grid(self) -> tuple[int, int]:
        return self.epilogue.sinks[0].size("row"), self.epilogue.sinks[0].size("col")

    @property
    def accumulator(self) -> ScalarType:
        return self.values

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {"table": f"packed {self.layout.format}" if self.layout else self.table.type.name}

    @property
    def cold_inputs(self) -> list[str]:
        return [self.table.name]

    def bytes_touched(self, tensor: Tensor) -> int:
        whole, rows = super().bytes_touched(tensor), self.layout.n if self.layout else self.table.shape[0]
        return min(whole, whole * self.grid[0] // max(1, rows)) if tensor.name == self.table.name else whole

    def widths(self, device: Device) -> Sequence[int]:
        return (QUAD,) if self.layout else super().widths(device)

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        if self.layout and tensor.name == self.table.name:
            return sample_storage(self.layout, rng)
        return super().sample(tensor, count, rng)

    def lower(self, stream: Stream, device: Device) -> list[Launch]:
        arguments: dict[str, Any] = {
            "ids": self.ids.accessor if self.ids else None,
            "checked": self.checked,
            "fusion": self.epilogue.code,
            "v": self.values.vector(stream.width),
        }
        if self.layout:
            tag, count, params = self.layout.format.tag, self.layout.n, storage_params(self.table, self.layout)
            arguments.update(p=self.layout.panels, table=None)
        else:
            table = View.of(self.table, row=[0], col=[1])
            tag, count, params = table.type.tag, table.size("row"), table.params()
            arguments.update(p=None, table=table.accessor)
        params += [*(self.ids.params() if self.ids else ()), *self.epilogue.params(), *sizes(INT64, N=count)]
        params += [fault_flag("bad_id", "an id is out of range")] if self.checked else []
        name = f"{self.op}_{tag}_{self.epilogue.sinks[0].type.tag}"
        return [stream.launch(self.grid, "pack/rows", name, arguments, params)]
