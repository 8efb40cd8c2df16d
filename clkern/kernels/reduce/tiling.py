"""Deals one reduction out to work-items, and makes its launch."""

from __future__ import annotations

import math
from dataclasses import dataclass

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType, index_type
from clkern.expr.nodes import Input, walk
from clkern.kernels.fusion import Fusion, FusionCode
from clkern.kernels.launch import Constant, Launch, Param, sizes
from clkern.kernels.reduce.reducers import Reducer
from clkern.kernels.reduce.reduction import POSITION, Reduction
from clkern.kernels.view import Accessor
from clkern.layout import ceil_div, next_power_of_two, round_up

_CPU_ELEMENTS_PER_ITEM = 8192
_USUAL_SUB_GROUP = 32


@dataclass(frozen=True)
class Tiling:
    """The numbers that a program bakes in. A tile is what one team of work-items reduces at a time."""

    team: str  # a file in templates/reduce/teams
    members: int  # 0 where only the compiler knows
    across: bool  # whether the vectors that are read hold several outputs
    width: int
    unroll: int
    strip: int
    prefetch: int
    is_split: bool
    batches_rest: bool  # whether the vectors past the last full batch make a shorter one, or go one by one
    index_type: ScalarType

    @property
    def index(self) -> str:
        return self.index_type.c

    @property
    def slot(self) -> str:
        """The C index of a vector's state in its strip."""
        return "j" if self.strip > 1 else "0"

    @property
    def folds(self) -> list[str]:
        """Swizzles that swap halves, then quarters and so on, which brings every lane to lane 0."""
        distances = [self.width >> shift for shift in range(1, self.width.bit_length())]
        return [".s" + "".join(f"{lane ^ distance:x}" for lane in range(self.width)) for distance in distances]

    def position(self, has_runs: bool = False) -> str:
        """C text for the place of each lane among the reduced elements, with {} for the coordinate `k`."""
        vector = self.index_type.vector(self.width)
        lanes = f" + {vector.lane_numbers}" * (self.width > 1 and not self.across)
        return f"({vector})({'passed + ' * has_runs}{{}}){lanes}"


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


def columns(reduction: Reduction) -> tuple[list[int], list[int]]:
    """The kept axes as rows, and as the columns that vectors lie along when they go across."""
    shaped = [formula for formula in reduction.formulas if formula.tensors]
    return reduction.last_run(reduction.kept, *shaped)


def launch(
    reduction: Reduction,
    name: str,
    device: Device,
    *,
    team: str,
    members: int,
    vectors: str,
    width: int,
    unroll: int,
    strip: int,
    prefetch: int,
    local_size: int,
    part_size: int | None,
) -> Launch:
    """`part_size` is how many of an output's elements one tile takes, where it is not all of them."""
    size, across = reduction.size, vectors != "along"
    row, col = columns(reduction) if across else (reduction.kept, [])
    rows, cols = reduction.extent(row), reduction.extent(col)
    strips = max(1, ceil_div(cols, strip * width))
    strip_cols = round_up(ceil_div(cols, strips), width) if across else 1
    tiles = rows * strips * (ceil_div(size, part_size) if part_size else 1) * (cols > 0)
    if team == "item":
        tile_elements = max(1, strip_cols * (part_size or size))
        batch = max(1, _CPU_ELEMENTS_PER_ITEM // tile_elements) if device.is_cpu else 1
        items = ceil_div(tiles, batch)
    else:
        batch = max(1, local_size // (members or _USUAL_SUB_GROUP))
        items = ceil_div(tiles, batch) * local_size

    numbers = {"tiles": tiles, "size": size} | ({"batch": batch} if team != "group" else {})
    numbers |= {"rows": rows, "part_size": part_size} if part_size else {}
    numbers |= {"cols": cols, "strips": strips, "strip_cols": strip_cols} if across else {}
    index = index_type(tiles + batch * local_size, cols + strip_cols, size + (part_size or size * (not across)))
    params: list[Param] = sizes(index, **numbers)

    def over_elements(label: str, stage: str) -> tuple[Fusion, bool]:
        formula = getattr(reduction, stage)
        shape = formula.tensors[0].shape if formula.tensors else reduction.shape
        run, k = reduction.last_run(reduction.reduced, formula)
        run_size = math.prod(shape[axis] for axis in k)
        # Where runs would leave most lanes idle, a turned tile finds each lane's place once for all its rows.
        keeps_runs = vectors == "along" or (vectors == "turned" and stage == "sweep" and 2 * run_size >= width)
        if not (keeps_runs and size):
            run, k = [], reduction.reduced
        if formula.roots:
            params.extend(sizes(index, **{f"{label}size": math.prod(shape[axis] for axis in reduction.axes)}))
        if run:
            abreast = min(local_size, next_power_of_two(ceil_div(run_size, width)))
            params.extend(sizes(index, **{f"{label}run_size": run_size}) + sizes(**{f"{label}abreast": abreast}))
        return formula.along(label, row=row, col=col, run=run, k=k), bool(run)

    read, read_has_runs = over_elements("", "read")
    sweep, sweep_has_runs = over_elements("sweep_", "sweep")
    finish = reduction.finish.along("finish_", row=row, col=col, part=reduction.axes)
    carry = reduction.carry.along("carry_", row=row, col=col)
    leaves = (node for node in walk(finish.roots + carry.roots) if isinstance(node, Input))
    count_type = next((node.type for node in leaves if node.name == "count"), None)
    if count_type:
        params.append(Constant("count", reduction.original_count or size, count_type))

    unroll = 1 if reduction.resumes else unroll
    batches_rest = device.is_cpu and members == 1
    is_split = part_size is not None
    tiling = Tiling(team, members, vectors == "across", width, unroll, strip, prefetch, is_split, batches_rest, index)
    stages = Stages(
        reduction.reducers,
        reduction.resumes,
        reduction.carried,
        count_type,
        read.code,
        finish.code,
        carry.code,
        sweep.code if sweep.sinks else None,
        read_has_runs,
        sweep_has_runs,
    )
    state_bytes = sum(reducer.state_bytes(width if across else 1) for reducer in reduction.reducers)
    carried_bytes = sum(value.type.computed.size * width for value in reduction.carried)
    return Launch(
        f"reduce/{vectors}",
        f"{name}_{team}_{vectors}{width}",
        {"tiling": tiling, "stages": stages},
        [*(param for fusion in (read, finish, carry, sweep) for param in fusion.params()), *params],
        items=(items,),
        local_size=(local_size,),
        local_bytes=state_bytes * local_size * (team != "item"),
        private_bytes=(state_bytes + carried_bytes) * strip + 8 * width * max(width, unroll) * len(reduction.reducers),
    )
