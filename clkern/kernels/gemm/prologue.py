"""What a GEMV's work-groups do to its rows themselves, to save a GPU the launches before it.

Normalising and reordering happen as a row is read, so they are Views. Quantizing is a loader: see `SharedLhs`.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from clkern.ctext import plus
from clkern.device import Device
from clkern.dtypes import FLOAT32, ScalarType
from clkern.expr.nodes import HostScalar
from clkern.kernels.gemm.lhs import StridedLhs
from clkern.kernels.gemm.problem import Product
from clkern.kernels.gemm.quantized_lhs import QuantizedLhs
from clkern.kernels.gemm.tile import Tile
from clkern.kernels.launch import Param, Variable
from clkern.kernels.view import Accessor, View


@dataclass(frozen=True)
class NormedAccessor(Accessor):
    """Reads a row as its norm would have stored it. templates/gemm/normed.mako finds `<row's pointer>_norm`."""

    gain: Accessor | None
    rounded: ScalarType
    copy: Accessor | None

    @property
    def plain(self) -> Accessor:
        return Accessor(self.name, self.type, self.runs)

    def read_from(self, base: str, width: int, axis: str, first: str, count: str | None = None) -> str:
        value = f"{super().read_from(base, width, axis, first, count)} * {base}_norm.x * {base}_norm.y"
        if self.gain:
            value += f" * {self.gain.read_from(self.gain.name, width, axis, first, count)}"
        return f"({value})" if self.rounded is FLOAT32 else f"nearest_{self.rounded.vector(width).tag}({value})"


@dataclass(frozen=True)
class Normed(View):
    """The rows before their norm, seen along row and depth."""

    gain: View | None
    eps: HostScalar
    result: View
    stores: bool  # whether this product also writes the norm's result

    @cached_property
    def accessor(self) -> NormedAccessor:
        plain = View(self.name, self.tensor, self.axes).accessor
        gain, copy = self.gain.accessor if self.gain else None, self.result.accessor if self.stores else None
        return NormedAccessor(plain.name, plain.type, plain.runs, gain, self.result.type, copy)

    def params(self, writes: bool = False) -> list[Param]:
        gain = self.gain.params() if self.gain else []
        copy = self.result.params(writes=True) if self.stores else []
        return [*super().params(), *gain, *copy, Variable("eps", self.eps)]

    @staticmethod
    def local_bytes(rows: int, items: int) -> int:
        return FLOAT32.size * rows * (items + 2)


@dataclass(frozen=True)
class ReorderedAccessor(Accessor):
    """Gathers a row in the order of the packed weight's k. A gap in that order gives NaN."""

    rows: Accessor

    def read_from(self, base: str, width: int, axis: str, first: str, count: str | None = None) -> str:
        def lane(n: int) -> str:
            element = f"((global const int *)w + w_order_at)[{plus(first, n)}]"
            value = f"{element} < 0 ? NAN : {self.rows.read_from(base, 1, axis, element)}"
            return f"{count} <= {n} ? 0 : {value}" if count else value

        return self.type.vector(width).join(map(lane, range(width)))


@dataclass(frozen=True)
class Reordered(View):
    rows: View

    @cached_property
    def accessor(self) -> ReorderedAccessor:
        return ReorderedAccessor(self.name, self.type, self.rows.accessor.runs, self.rows.accessor)

    def params(self, writes: bool = False) -> list[Param]:
        return self.rows.params()


def norm_of(problem: Product) -> Normed | None:
    rows = problem.reordering.x if problem.reordering else getattr(problem.lhs, "view", None)
    return rows if isinstance(rows, Normed) else None


def with_norm(problem: Product, rows: Normed) -> Product:
    if problem.reordering:
        return replace(problem, reordering=replace(problem.reordering, x=rows))
    return _reading(problem, rows)


def can_share(problem: Product, device: Device) -> bool:
    """Whether it has launches before it whose work its own work-groups could do."""
    has_launches = isinstance(problem.lhs, QuantizedLhs) or problem.reordering is not None
    return has_launches and problem.group_splits == 1 and not device.is_cpu


def shared(problem: Product, tile: Tile, items: int, free_bytes: int) -> Product | None:
    """`problem` without those launches, if a work-group of `items` can do their work in `free_bytes`."""
    if problem.reordering:
        x = problem.reordering.x
        problem = _reading(replace(problem, reordering=None), Reordered(x.name, x.tensor, x.axes, x))
    lhs = problem.lhs.shared(tile, items, free_bytes) if isinstance(problem.lhs, QuantizedLhs) else problem.lhs
    return replace(problem, lhs=lhs) if lhs else None


def _reading(problem: Product, rows: View) -> Product:
    assert isinstance(problem.lhs, (StridedLhs, QuantizedLhs))
    return replace(problem, lhs=replace(problem.lhs, view=rows))
