"""Batch norm. A group is one channel of the whole batch, so the weight is a number for each group.

    y = (x - mean) * scale + bias, where scale = weight / sqrt(var + eps)
    dx = scale * (dy - mean(dy) - (x - mean) * mean(dy * (x - mean)) / (var + eps))

Statistics that were given do not depend on x, and then dx = scale * dy.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from clkern.dtypes import ScalarType
from clkern.expr.inference import convert
from clkern.expr.nodes import Apply, Input, Node
from clkern.kernels.elementwise import Elementwise
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import workspace
from clkern.kernels.norm.forward import Norm
from clkern.kernels.reduce.formulas import read_as, typed
from clkern.kernels.reduce.reducers import Reducer
from clkern.kernels.reduce.reduction import Reduction, count_as, element, formula_over
from clkern.kernels.reduce.rescue import or_rescued, unit_of, with_rescue
from clkern.layout import Shape, Tensor


@dataclass(frozen=True)
class FrozenNorm(Elementwise):
    """Batch norm by given statistics: one formula stores each channel's scale, and a second applies it."""


@dataclass(frozen=True)
class Statistics:
    """A mean and a variance that are already known. All the tensors here have the rank of `x`."""

    mean: Tensor
    var: Tensor
    weight: Tensor | None
    eps: Node
    working: ScalarType

    @property
    def scale(self) -> Tensor:
        """weight / sqrt(var + eps), computed once for each channel so that no element pays for a root."""
        return workspace("scale", self.working, *self.mean.shape)

    def normalised(self, x: Tensor, bias: Tensor | None) -> Node:
        """An element of the result, for the sweep of `forward` to build on."""
        factors = self._centred(x), element(self.scale)
        if bias:
            return Apply("multiply add", (*factors, read_as(bias, self.working)), self.working)
        return Apply("*", factors, self.working)

    def forward(self, sweep: Formula, copies: Sequence[Tensor]) -> FrozenNorm:
        """`copies` is empty, or takes the mean and the variance."""
        stores = dict(zip(copies, (self._symbols["mean"], self._symbols["var"]), strict=False))
        return FrozenNorm("batch_norm", (self._scaling(stores), sweep))

    def backward(self, dy: Tensor, x: Tensor, axes: Shape, results: Sequence[Tensor], frozen: bool) -> Norm:
        """`results` are dx, dweight and dbias. An element of dx is written after the last read of its dy and x."""
        (dx, dweight, dbias), shape, kept = results, x.shape, self.mean.shape
        products, gradients = Reducer("products", "sum", self.working), Reducer("gradients", "sum", self.working)
        symbols = {**self._symbols, "products": products["value"], "gradients": gradients["value"]}
        # A batch's own variance may not have fitted its type. It is then taken from x again, as that of `x * unit`.
        rescued = {"var": or_rescued(x.type, symbols["var"], "squares / count"), "unit": unit_of(x.type, self.working)}
        rstd = "1 / sqrt(var + eps)" if frozen else "unit / sqrt(var + eps * unit * unit)"
        symbols["rstd"] = typed(rstd, **(symbols if frozen else symbols | rescued))
        stores = {
            dweight: convert(typed("products * rstd", **symbols), dweight.type),
            dbias: convert(gradients["value"], dbias.type),
        }
        cell = {"dy": read_as(dy, self.working), "centred": self._centred(x)}
        terms, read = [typed("dy * centred", **cell), cell["dy"]], [x, dy, self.mean, self.scale]
        finish = formula_over(kept, self._tensors, stores)
        sums = Reduction(shape, axes, (products, gradients), formula_over(shape, read, {}, terms), finish)
        if frozen:
            gradient = convert(typed("dy * scale", scale=element(self.scale), **cell), dx.type)
            sums = replace(sums, read=formula_over(shape, read, {dx: gradient}, terms))
            return Norm("frozen_batch_norm_backward", (self._scaling({}), sums), main_step=1)

        texts = {"scale": "weight * rstd", "level": "gradients / count", "slope": "products * rstd / count * rstd"}
        carry = [typed(text, count=count_as(self.working), **symbols) for text in texts.values()]
        carried = {name: Input(name, self.working) for name in texts}
        gradient = convert(typed("scale * (dy - level - centred * slope)", **cell, **carried), dx.type)
        sums = replace(
            sums,
            carry=formula_over(kept, self._tensors, {}, carry),
            carried=tuple(carried.values()),
            sweep=formula_over(shape, read, {dx: gradient}),
        )
        return Norm("batch_norm_backward", (with_rescue(sums, element(x), [x, self.var], symbols["var"], self.eps),))

    def _scaling(self, stores: dict[Tensor, Node]) -> Formula:
        scale = typed("weight / sqrt(var + eps)", **self._symbols)
        return formula_over(self.mean.shape, self._tensors, {self.scale: scale, **stores})

    def _centred(self, x: Tensor) -> Node:
        return typed("x - mean", x=read_as(x, self.working), **self._symbols)

    @property
    def _tensors(self) -> list[Tensor]:
        return [self.mean, self.var, *filter(None, [self.weight])]

    @property
    def _symbols(self) -> dict[str, Node]:
        tensors = {"mean": self.mean, "var": self.var, "weight": self.weight}
        return {"eps": self.eps, **{name: read_as(tensor, self.working) for name, tensor in tensors.items()}}
