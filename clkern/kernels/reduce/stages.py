"""What a kernel computes at each stage of a reduction."""

from __future__ import annotations

from dataclasses import dataclass

from clkern.dtypes import INT32, ScalarType
from clkern.expr.nodes import Input
from clkern.kernels.fusion import FusionCode
from clkern.kernels.reduce.reducers import Reducer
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
    read_has_runs: bool
    sweep_has_runs: bool

    @property
    def value_names(self) -> list[str]:
        return [f"{reducer.name}_value" for reducer in self.reducers]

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

    @property
    def steady_names(self) -> dict[str, str]:
        return {source.name.removeprefix("sweep_"): f"{source.name}_value" for source in self.steady}

    def located(self, position: str, width: int) -> dict[str, str]:
        return {POSITION.name: f"convert_{INT32.vector(width)}({position})"}

    def results(self, state: str, width: int) -> dict[str, str]:
        """What `finish` and `carry` are given. `state` formats a reducer's name as its variable."""
        given = {r[field].name: f"{state.format(r.name)}.{field}" for r in self.reducers for field in r.fields}
        return {**given, "count": f"({self.count_type.vector(width)})(count)"} if self.count_type else given

    def swept(self, form: str, position: str, width: int) -> dict[str, str]:
        """What `sweep` is given. `form` makes a {vector} from the {name} of a carried value."""
        pairs = zip(self.carried, self.carried_names, strict=True)
        given = {value.name: form.format(name=name, vector=value.type.vector(width)) for value, name in pairs}
        return {**given, **self.located(position, width)}
