"""What a kernel computes at each stage of a reduction."""

from __future__ import annotations

from dataclasses import dataclass

from clkern.dtypes import INT32, ScalarType
from clkern.expr.nodes import Input
from clkern.kernels.fusion import FusionCode
from clkern.kernels.reduce.reducers import MOMENTS, Reducer
from clkern.kernels.reduce.reduction import POSITION
from clkern.kernels.view import Accessor


@dataclass(frozen=True)
class Stages:
    """The formulas of a Reduction as a program bakes them in, and the C text of the values between them."""

    reducers: tuple[Reducer, ...]
    resumes: bool
    carried: tuple[Input, ...]
    count_type: ScalarType | None
    read: FusionCode
    finish: FusionCode
    carry: FusionCode
    sweep: FusionCode | None
    rescue_test: FusionCode
    rescue_read: FusionCode
    read_has_runs: bool
    sweep_has_runs: bool
    sweep_piece: int  # the size of a run where a vector holds several; else 0

    @property
    def state_names(self) -> list[str]:
        return [reducer[field].name for reducer in self.reducers for field in reducer.fields]

    @property
    def carried_names(self) -> list[str]:
        return [f"own_{value.name}" for value in self.carried]

    @property
    def steady(self) -> list[Accessor]:
        """The sweep's sources that do not change along a run. A compiler cannot lift their reads past the stores."""
        return [source for source in self.sweep.sources if source.is_broadcast("k")] if self.sweep else []

    def streamed(self, axis: str) -> list[Accessor]:
        """The sources that are worth prefetching: adjacent along `axis`, and new for each reduced element."""
        return [source for source in self.read.sources if source.is_unit(axis) and not source.is_broadcast("k")]

    def reading(self, width: int, axis: str, lanes: str | None, position: str, **coordinates: str) -> str:
        """Statements that declare a value for each reducer."""
        names = [f"{reducer.name}_value" for reducer in self.reducers]
        return self.read.statements(width, axis, lanes, _located(position, width), names, **coordinates)

    def testing(self, width: int, axis: str, lanes: str | None, state: str) -> str:
        """Statements that declare what rescue.mako asks of each output."""
        return self.rescue_test.statements(width, axis, lanes, self._results(state, width), ["is_lost", "least_peak"])

    def finishing(self, width: int, axis: str, lanes: str | None, state: str) -> str:
        """Statements that store the results. `state` formats a reducer's name as its variable."""
        stores = self.finish.statements(width, axis, lanes, self._results(state, width), ["is_bad"])
        if len(self.finish.roots) == len(self.finish.sinks):
            return stores
        mask = INT32.vector(width)
        return f"{stores}\nif (has_true_{mask.tag}(convert_{mask}(is_bad) != 0)) *fault = 1;"

    def carrying(self, width: int, axis: str, lanes: str | None, state: str) -> str:
        """Statements that declare `carried_names`."""
        return self.carry.statements(width, axis, lanes, self._results(state, width), self.carried_names)

    def sweeping(
        self, width: int, axis: str, lanes: str | None, carried: str, position: str, steady: bool = False, **at: str
    ) -> str:
        """`carried` makes a {vector} from the {name} of a carried value. With `steady`, those sources are at hand."""
        assert self.sweep
        pairs = zip(self.carried, self.carried_names, strict=True)
        given = {value.name: carried.format(name=name, vector=value.type.vector(width)) for value, name in pairs}
        if steady:
            given |= {source.name.removeprefix(self.sweep.label): f"{source.name}_value" for source in self.steady}
        return self.sweep.statements(width, axis, lanes, given | _located(position, width), **at)

    def _results(self, state: str, width: int) -> dict[str, str]:
        given = {r[field].name: f"{state.format(r.name)}.{field}" for r in self.reducers for field in r.fields}
        given |= {"unit": "unit"} | {f"rescued_{field}": f"rescued.{field}" for field in MOMENTS}
        return {**given, "count": f"({self.count_type.vector(width)})(count)"} if self.count_type else given


def _located(position: str, width: int) -> dict[str, str]:
    return {POSITION.name: f"convert_{INT32.vector(width)}({position})"}
