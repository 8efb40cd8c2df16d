"""A product, and what all its schedules share."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import FLOAT16, FLOAT32, INT32, ScalarType
from clkern.formats.panels import QUAD, Depth
from clkern.kernels.base import Problem, Schedule
from clkern.kernels.fusion import Fusion
from clkern.kernels.gemm.dots import INT32_RUN, Dot, float_dot, half_dot, integer_dots
from clkern.kernels.gemm.grid import Grid, teams_in_a_group
from clkern.kernels.gemm.lhs import Lhs
from clkern.kernels.gemm.merge import Merge
from clkern.kernels.gemm.rhs import PanelRhs, Rhs
from clkern.kernels.gemm.routing import Routing
from clkern.kernels.gemm.tile import Tile
from clkern.kernels.launch import Launch, Param, Pointer, sizes
from clkern.kernels.pack.act_order import Reordering
from clkern.kernels.pack.sample import sample_storage
from clkern.layout import Tensor, ceil_div, next_power_of_two, odd, round_up

FEW_ROWS = 8
_MULTIPLICATIONS_PER_MOVE = 8
SPLIT_UNIT = 128  # Split-K cuts K at multiples of this, which every schedule's step divides
_Product = TypeVar("_Product", bound="Product")


@dataclass(frozen=True)
class Product(Problem):
    """`epilogue` is seen along batch, row and col, and is given the product as `y`."""

    family = "gemm"

    op: str
    batch: int
    m: int
    n: int
    k: int
    lhs: Lhs
    rhs: Rhs
    epilogue: Fusion
    accumulate_in: ScalarType
    group_splits: int = field(default=1, kw_only=True)  # Split-K: the most work-groups that share one output
    reordering: Reordering | None = field(default=None, kw_only=True)  # fills the array that `lhs` reads
    routing: Routing | None = field(default=None, kw_only=True)  # gives each batch its own matrix, rows and `m`
    rows_are_tokens: bool = field(default=False, kw_only=True)  # if so, `m` is likely to change from call to call
    arithmetic: ScalarType = field(default=FLOAT32, kw_only=True)

    @property
    def accumulator(self) -> ScalarType:
        return self.accumulate_in

    @property
    def depth(self) -> Depth:
        return Depth.of(self.k, self.rhs.group_size)

    @property
    def padded_k(self) -> int:
        return self.depth.padded(self.k)

    @property
    def split_depth(self) -> int:
        """How much of the padded K one work-group takes."""
        if self.group_splits == 1:
            return self.padded_k
        return round_up(ceil_div(self.padded_k, self.group_splits), self.depth.padded_group or SPLIT_UNIT)

    @property
    def splits(self) -> int:
        """How many work-groups share the K of one output: `group_splits`, less those that would get none of it."""
        return ceil_div(self.padded_k, self.split_depth) if self.group_splits > 1 and self.k else 1

    @property
    def work(self) -> int:
        """An estimate of its time, in units of one element loaded or stored."""
        moved = self.k * (self.m + self.n) + self.m * self.n
        return self.batch * (moved + self.m * self.n * self.k // _MULTIPLICATIONS_PER_MOVE)

    def groups(self, rows: int, cols: int) -> int:
        """How many blocks of `rows` by `cols` there are to compute, over all batches and splits of K."""
        return self.batch * self.splits * ceil_div(self.m, rows) * ceil_div(self.n, cols)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {
            "lhs": self.lhs.kind,
            "rhs": self.rhs.kind,
            "group": self.depth.group or 0,
            "accumulator": self.accumulator.name,
            "rows": "one" if self.m == 1 else "few" if self.m <= FEW_ROWS else "many",
            **({"arithmetic": self.arithmetic.name} if self.arithmetic is FLOAT16 else {}),
        }

    @property
    def sizes(self) -> Mapping[str, int]:
        return {"batch": self.batch, "m": self.m, "n": self.n, "k": self.k}

    @property
    def cold_inputs(self) -> list[str]:
        return [param.tensor.name for param in self.rhs.params() if isinstance(param, Pointer)]

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.n * self.k

    def off_tile(self: _Product) -> _Product:
        # Quantized rows and groups fix K. The other sizes can shrink inside the same tensors.
        k = self.k if self.rhs.format.is_quantized else odd(self.k)
        return replace(self, m=odd(self.m), n=odd(self.n), k=k)

    def precision(self, schedule: Schedule[Any]) -> dict[str, Any]:
        is_half = schedule.config.get("dot") == "half"
        return super().precision(schedule) | ({"arithmetic": self.arithmetic.name} if is_half else {})

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        if isinstance(self.rhs, PanelRhs) and tensor.name == self.rhs.storage.name:
            return sample_storage(self.rhs.layout, rng)
        return super().sample(tensor, count, rng)

    def width(self, device: Device) -> int:
        """The vector width that suits this product."""
        element, strip = self.rhs.format.element, self.rhs.strip
        is_streamed = "chunk" in self.rhs.defs and self.rhs.memory_order != "col_major"
        lanes = device.load_lanes(self.accumulator, *([element] if element and is_streamed else []))
        return strip.width or min(lanes, strip.widest, next_power_of_two(self.n))

    def dots(self, device: Device, width: int) -> list[Dot]:
        """The ways to multiply, best first."""
        if self.lhs.is_integer:
            dots = integer_dots(device, self.rhs.format, width)
            return [dot for dot in dots if not dot.takes_pairs or self._comes_in_steps_of(dot.depth)]
        return [float_dot(self.accumulator)]

    def tiled_dots(self, device: Device, width: int) -> list[Dot]:
        """As `dots`, for a schedule whose time goes into multiplying and not into reading."""
        return [half_dot(device)] * (self.arithmetic is FLOAT16) + self.dots(device, width)

    def _comes_in_steps_of(self, depth: int) -> bool:
        return not (self.padded_k % depth or self.split_depth % depth or (self.depth.padded_group or 0) % depth)

    def tile(self, device: Device, rows: int, vectors: int, width: int, dot: str) -> Tile:
        chosen = next(known for known in self.tiled_dots(device, width) if known.name == dot)
        is_scaled, is_long = self.rhs.format.is_quantized, chosen.is_integer and self.k > INT32_RUN
        whole = self.padded_k % (self.depth.padded_group or QUAD) == 0
        sums = chosen, self.accumulator, self.depth, is_scaled, is_long, whole
        return Tile(rows, vectors, width, width, *sums, self.rhs.format, self.rhs.strip.bundle, device.is_cpu)

    def why_not_dot(
        self, device: Device, width: int, dot: str, is_tiled: bool = False, gives_pairs: bool = False
    ) -> str | None:
        dots = (self.tiled_dots if is_tiled else self.dots)(device, width)
        names = [known.name for known in dots if gives_pairs or not known.takes_pairs]
        return None if dot in names else f"dot is {dot!r}; expected one of {names}"

    def why_not_staged(self, tile: Tile, cols: int) -> str | None:
        """Why a work-group cannot pass `cols` columns through local memory, which takes one sum for each group."""
        if cols % (strip := self.rhs.strip.cols(QUAD)):
            return f"its work-group spans {cols} columns; this weight comes in strips of {strip}"
        if tile.has_runs:
            return f"a group of {tile.group} is longer than the {tile.dot.run} that one sum can take"
        return None

    def launches(
        self,
        device: Device,
        schedule: str,
        tile: Tile,
        span: tuple[int, int],
        arguments: Mapping[str, Any],
        params: Iterable[Param] = (),
        *,
        groups: tuple[int, int] | None = None,
        group_size: int = 1,
        packs_teams: bool = False,
        local_bytes: int = 0,
        private_bytes: int | None = None,
    ) -> list[Launch]:
        """The prologue, the product by the template `schedule`, and Split-K's second pass.

        The output's edges are cut to `span`, in rows and columns. `groups` are the work-groups down and across one
        output: by default, one for each span. With `packs_teams`, several that are narrower than a warp become one.
        """
        down, across = groups or (ceil_div(self.m, span[0]), ceil_div(self.n, span[1]))
        teams = teams_in_a_group(device, group_size, local_bytes) if packs_teams else 1
        grid = Grid(across, down, self.batch, self.splits, self.split_depth, group_size, teams, self.routing)
        merge = Merge(grid, tile, self.m, self.n) if grid.code.is_split else None
        epilogue = merge.store if merge else self.epilogue
        loaders = {
            "tile": tile,
            "ignores_unroll": device.is_mesa_gpu,  # its compiler unrolls only short loops, whatever the pragma
            "x": self.lhs.code,
            "w": self.rhs.code(self.n % span[1] != 0),
            "lhs_file": self.lhs.template,
            "rhs_file": self.rhs.template,
            **self.lhs.arguments(tile, device),
        }
        operands = [*self.lhs.params(tile), *self.rhs.params()]
        extents = sizes(INT32, M=self.m, N=self.n, K=self.padded_k, length=self.k)
        product = Launch(
            f"gemm/{schedule}",
            f"{self._label(tile)}_{schedule}{'_split' if merge else ''}_{span[0]}x{span[1]}",
            {**loaders, "grid": grid.code, "epilogue": epilogue.code, **arguments},
            [*operands, *epilogue.params(), *extents, *grid.params(), *params],
            items=grid.items,
            local_size=(group_size * teams, 1, 1),
            needs_opencl2=tile.dot.name.startswith("khr"),
            local_bytes=teams * local_bytes,
            private_bytes=4 * tile.total_bytes if private_bytes is None else private_bytes,
        )
        first = self.reordering or self.routing
        launches = [*(first.launches(device) if first else ()), *self.lhs.prologue(tile, device), product]
        if merge:
            finishing = [*(operands if tile.is_scaled_last else []), *self.epilogue.params(), *extents]
            name = f"{self._label(tile)}_merge_{span[0]}x{span[1]}"
            launches.append(merge.launch(device, name, {**loaders, "epilogue": self.epilogue.code}, finishing))
        return launches

    def _label(self, tile: Tile) -> str:
        weights = self.rhs.format.tag + (f"g{self.depth.group}" if self.depth.group else "")
        dot = [] if tile.dot.name in ("float", "amx") else [tile.dot.name]
        return "_".join([self.op, self.lhs.tag, weights, self.epilogue.sinks[0].type.tag, *dot])


class ProductSchedule(Schedule[Product]):
    """What Split-K needs to know of the schedule that it wraps."""

    least_unsplit_block: ClassVar[float] = math.inf  # outputs; a GPU's default with a block this large is not split

    @property
    @abstractmethod
    def block(self) -> tuple[int, int]:
        """The most rows and columns of the output that one work-group computes."""

    @property
    def k_per_step(self) -> int:
        """The values of k that a work-group takes side by side, in its items or its lanes."""
        return 1
