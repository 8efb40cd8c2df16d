"""RMS normalisation as a GEMV's prologue: each work-group finds its rows' factors, and applies them as it reads."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from clkern.dtypes import FLOAT32, ScalarType
from clkern.expr.nodes import HostScalar
from clkern.kernels.gemm.lhs import Lhs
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

    @staticmethod
    def within(lhs: Lhs) -> Normed | None:
        view = getattr(lhs, "view", None)
        return view if isinstance(view, Normed) else None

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
