"""A recurrent layer in either direction of the gradient, and the schedule that takes two launches for each step.

Two workspaces carry the work from step to step: `kept`, the state or its gradient, and `gates`. Going forward, a step
is `gates = kept[0] @ weight.T` and then the cell. Going backward, it is the cell and then `kept[0] += gates @ weight`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT32, ScalarType
from clkern.expr.nodes import Apply, Input, Node
from clkern.kernels.base import Problem, Schedule, ScheduleKind
from clkern.kernels.conv.delegated import Delegated, DelegatingProblem
from clkern.kernels.elementwise import copying
from clkern.kernels.faults import fault_flag
from clkern.kernels.fusion import Formula
from clkern.kernels.gemm.gemm import Gemm
from clkern.kernels.gemm.lhs import StridedLhs
from clkern.kernels.gemm.rhs import StridedRhs
from clkern.kernels.launch import Launch, Param, sizes, workspace
from clkern.kernels.recurrent.persistent import Persistent
from clkern.kernels.stream import Stream
from clkern.kernels.view import View
from clkern.layout import Tensor
from clkern.symbolic import concrete


class Cell(NamedTuple):
    """Each count is of vectors as wide as the layer."""

    name: str
    file: str  # in templates/recurrent/cells
    gates: int
    states: int
    saved: int  # for the backward pass, at each step; the states before the step come first
    gradients: int = 1  # two where the gates' gradient for the input's product is not that for the state's


CELLS = {
    cell.name: cell
    for cell in (
        Cell("lstm", "lstm", gates=4, states=2, saved=6),
        Cell("gru", "gru", gates=3, states=1, saved=5, gradients=2),
        Cell("tanh", "elman", gates=1, states=1, saved=2),
        Cell("relu", "elman", gates=1, states=1, saved=2),
    )
}


@dataclass(frozen=True)
class Recurrence(DelegatingProblem):
    family = "recurrent"

    cell: Cell
    is_backward: bool
    is_reversed: bool  # whether this pass takes the last step first
    weight: Tensor  # [gates * H, H]
    start: Tensor  # [states, B, H], as `end` is
    end: Tensor
    reads: tuple[View, ...]  # the cell's arrays, along step, row, part and col
    writes: tuple[View, ...]
    steps: int
    checked: bool  # whether a length out of range is reported

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {"cell": self.cell.name, "backward": self.is_backward, "weight": self.weight.type.name}

    @property
    def sizes(self) -> Mapping[str, int]:
        return {"steps": self.steps, "batch": self.start.shape[1], "width": self.start.shape[2]}

    @property
    def accumulator(self) -> ScalarType:
        return FLOAT32

    @property
    def flops(self) -> int:
        return self.steps * self.delegate.flops

    def precision(self, schedule: Schedule[Any]) -> dict[str, Any]:
        return Problem.precision(self, schedule)

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """Values under which the state stays bounded."""
        if not tensor.type.is_float:
            return np.full(count, self.steps).astype(tensor.type.dtype)
        limit = max(1, self.weight.shape[0]) ** -0.5 if tensor.name == self.weight.name else 0.5
        return rng.uniform(-limit, limit, count).astype(tensor.type.dtype)

    def schedules(self, device: Device) -> Sequence[ScheduleKind]:
        stepwise = Stepwise(self.delegate.schedules(device)[0])
        return (Persistent, stepwise) if Persistent.suits(self, device) else (stepwise, Persistent)

    @property
    def kept(self) -> Tensor:
        return workspace("kept", FLOAT32, *self.start.shape)

    @property
    def gates(self) -> Tensor:
        return workspace("gates", FLOAT32, self.start.shape[1], self.weight.shape[0])

    @property
    def factors(self) -> tuple[Tensor, Tensor, Tensor]:
        """The two sides of a step's product, [B, K] and [K, N], and its result."""
        hidden = replace(self.kept, shape=self.kept.shape[1:], strides=self.kept.strides[1:])
        if self.is_backward:
            return self.gates, self.weight, hidden
        return hidden, self.weight.transposed([1, 0]), self.gates

    @cached_property
    def delegate(self) -> Gemm:
        left, right, result = self.factors
        y: Node = Input("y", FLOAT32)
        added = Formula((Apply("+", (y, Input(result.name, FLOAT32)), FLOAT32),), (result,), (result,))
        fusion = (added if self.is_backward else Formula((y,), (), (result,))).along(row=[0], col=[1])
        lhs, rhs = View.of(left, "x", row=[0], depth=[1]), View.of(right, "w", depth=[0], col=[1])
        (m, k), n = left.shape, right.shape[1]
        return Gemm("recurrent", 1, m, n, k, StridedLhs(lhs), StridedRhs(rhs), fusion, FLOAT32)

    def lower(self, schedule: Schedule[Any], device: Device) -> list[Launch]:
        (_, batch, width), (arguments, params) = self.start.shape, self.cells
        stream = Stream.of_width(device.lanes(FLOAT32) if device.is_cpu else 1, device)
        arguments["v"] = FLOAT32.vector(stream.width)
        product, launches = super().lower(schedule, device), []
        for step in range(concrete(self.steps))[:: -1 if self.is_reversed else 1]:
            own = [*params, *sizes(INT32, step=step)]
            cell = stream.launch((batch, width), "recurrent/step", self.label, arguments, own)
            launches += [cell, *product] if self.is_backward else [*product, cell]
        return self.around(launches, device)

    @property
    def label(self) -> str:
        return f"{self.cell.name}{'_backward' * self.is_backward}_{self.reads[0].type.tag}"

    @property
    def cells(self) -> tuple[dict[str, Any], list[Param]]:
        """The arguments and the parameters of templates/recurrent/cell.mako."""
        gates = self.gates.split(1, self.cell.gates, self.start.shape[2])
        carried = (
            View.of(self.kept, "kept", part=[0], row=[1], col=[2]),
            View.of(gates, "gates", row=[0], part=[1], col=[2]),
        )
        arguments = {
            **dict.fromkeys(("x", "bias", "y", "saved", "dy", "dgates", "lengths")),
            **{view.name: view.accessor for view in (*self.reads, *self.writes, *carried)},
            "cell": self.cell,
            "cell_file": f"cells/{self.cell.file}.mako",
            "is_backward": self.is_backward,
            "checked": self.checked,
        }
        params = [param for view in self.reads for param in view.params()]
        params += [param for view in (*self.writes, *carried) for param in view.params(writes=True)]
        params += [fault_flag("bad_length", "a length is negative or past T")] if self.checked else []
        return arguments, params + sizes(INT32, steps=self.steps)

    def around(self, stepping: list[Launch], device: Device) -> list[Launch]:
        """All the launches, given those that take the steps."""
        return [*copying(self.start, self.kept, device), *stepping, *copying(self.kept, self.end, device)]


@dataclass(frozen=True)
class Stepwise(Delegated):
    """Each step's product is a launch of the GEMM family, so the whole device shares it."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"stepwise_{self.inner.name}"
