"""The gradients of a norm. With n the normalised x, and g = dy * weight:

dweight = sum(dy * n) and dbias = sum(dy), over the axes that the weight is broadcast along
dx = rstd * (g - level - n * slope), where slope = mean(g * n) and level = mean(g), over each group

Where nothing is centred there is no dbias and no level. dx is written last, so it may overwrite dy or x.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from clkern.dtypes import ScalarType
from clkern.expr.inference import convert
from clkern.expr.nodes import Input, Node
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import workspace
from clkern.kernels.norm.forward import Norm
from clkern.kernels.reduce.formulas import read_as, typed
from clkern.kernels.reduce.reducers import Reducer
from clkern.kernels.reduce.reduction import Reduction, count_as, element, formula_over, kept_shape
from clkern.layout import Shape, Tensor

_MIN_SPATIAL_SIZE = 32  # keeps what is stored for each channel far smaller than the input


@dataclass(frozen=True)
class Gradients:
    """All the tensors have the rank of `x`."""

    dy: Tensor
    x: Tensor
    stats: Sequence[Tensor]  # mean and rstd, or rstd alone
    weight: Tensor | None
    dx: Tensor
    dparameters: Sequence[Tensor]  # dweight and dbias, or dweight alone
    working: ScalarType

    def problem(self, op: str, axes: Shape, batch_axes: Shape) -> Norm:
        """A group spans `axes`, and the weight is broadcast along `batch_axes`."""
        shape, spatial = self.x.shape, tuple(axis for axis in axes if axis in batch_axes)
        channels_adjacent = any(self.x.strides[axis] == 1 for axis in axes if axis not in spatial)
        if channels_adjacent and self.x.extent(spatial) >= _MIN_SPATIAL_SIZE:
            return self._by_channels(op, axes, batch_axes, spatial)
        of_parameters = self._summing(shape, batch_axes, self._terms("dy"), self._parameter_stores)
        sweep = self._input_gradient(self._carried)
        return Norm(op, (of_parameters, self._averaging(shape, axes, self._terms("g"), sweep)), main_step=1)

    def _by_channels(self, op: str, axes: Shape, batch_axes: Shape, spatial: Shape) -> Norm:
        """With channels last no group stays in a cache, so one pass sums each channel and serves both gradients.

        The statistics are first copied for each channel, so that vectors can cross from one group into the next.
        """
        shape = kept_shape(self.x.shape, spatial)

        def for_channels(label: str) -> list[Tensor]:
            return [workspace(f"{label}{n}", self.working, *shape) for n in range(len(self.stats))]

        stats, sums, means, group_means = map(for_channels, ("stat", "sum", "mean", "group_mean"))
        copies = {copy: read_as(tensor, self.working) for copy, tensor in zip(stats, self.stats, strict=True)}
        spread = replace(self, stats=stats)
        stores = dict(zip(sums + means, self._totals + self._means, strict=True))
        weighted = [typed("m * weight", m=element(m), weight=read_as(self.weight, self.working)) for m in means]
        handing = formula_over(shape, (), dict(zip(group_means, self._carried, strict=True)))
        steps = (
            formula_over(shape, self.stats, copies),
            spread._summing(self.x.shape, spatial, spread._terms("dy"), stores),
            self._summing(shape, batch_axes, [element(total) for total in sums], self._parameter_stores, sums),
            self._averaging(shape, axes, weighted, handing, means),
            spread._input_gradient([element(mean) for mean in group_means], group_means),
        )
        return Norm(op, steps, main_step=1)

    def _summing(
        self,
        shape: Shape,
        axes: Shape,
        terms: Sequence[Node],
        stores: Mapping[Tensor, Node],
        scratch: Sequence[Tensor] = (),
    ) -> Reduction:
        read = formula_over(shape, [*self._inputs, *scratch], {}, terms)
        return Reduction(shape, axes, self._reducers, read, formula_over(kept_shape(shape, axes), (), stores))

    def _averaging(
        self, shape: Shape, axes: Shape, terms: Sequence[Node], sweep: Formula, scratch: Sequence[Tensor] = ()
    ) -> Reduction:
        carry = formula_over(kept_shape(shape, axes), (), {}, self._means)
        return replace(self._summing(shape, axes, terms, {}, scratch), carry=carry, carried=self._carried, sweep=sweep)

    def _input_gradient(self, means: Sequence[Node], scratch: Sequence[Tensor] = ()) -> Formula:
        text = "rstd * (g - level - n * slope)" if self._is_centred else "rstd * (g - n * slope)"
        value = typed(text, **self._symbols, slope=means[0], level=means[-1])
        return formula_over(self.x.shape, [*self._inputs, *scratch], {self.dx: convert(value, self.dx.type)})

    def _terms(self, factor: str) -> list[Node]:
        return [typed(f"{factor} * n", **self._symbols), self._symbols[factor]][: len(self.stats)]

    @property
    def _is_centred(self) -> bool:
        return len(self.stats) == 2

    @property
    def _inputs(self) -> list[Tensor]:
        return [self.x, self.dy, *self.stats, *filter(None, [self.weight])]

    @property
    def _symbols(self) -> dict[str, Node]:
        tensors = {"dy": self.dy, "x": self.x, "weight": self.weight, "mean": self.stats[0], "rstd": self.stats[-1]}
        symbols = {name: read_as(tensor, self.working) for name, tensor in tensors.items()}
        normalised = typed("(x - mean) * rstd" if self._is_centred else "x * rstd", **symbols)
        return {**symbols, "n": normalised, "g": typed("dy * weight" if self.weight else "dy", **symbols)}

    @property
    def _reducers(self) -> tuple[Reducer, ...]:
        return tuple(Reducer(name, "sum", self.working) for name in ("slope", "level")[: len(self.stats)])

    @property
    def _carried(self) -> tuple[Input, ...]:
        return tuple(Input(reducer.name, self.working) for reducer in self._reducers)

    @property
    def _totals(self) -> list[Node]:
        return [reducer["value"] for reducer in self._reducers]

    @property
    def _means(self) -> list[Node]:
        return [typed("total / count", total=total, count=count_as(self.working)) for total in self._totals]

    @property
    def _parameter_stores(self) -> dict[Tensor, Node]:
        return {out: convert(total, out.type) for out, total in zip(self.dparameters, self._totals, strict=True)}
