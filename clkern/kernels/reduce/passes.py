"""Cuts a reduction into several launches that talk through workspace."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.dtypes import ScalarType
from clkern.expr.inference import convert
from clkern.expr.nodes import Convert, Input, Node, substitute, walk
from clkern.kernels.base import Schedule
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import Launch, workspace
from clkern.kernels.reduce.problem import Chain
from clkern.kernels.reduce.reduction import NOTHING, Reduction, Step, element, formula_over, kept_shape
from clkern.layout import Shape, Tensor, memory_order


def in_passes(whole: Reduction, splits: int, deferred: Sequence[int]) -> tuple[Reduction, Reduction, Reduction | None]:
    """A pass that leaves a state for each split, one that merges them, and one for the sweep if there is one.

    The first and the last treat the `deferred` axes as kept. The splits stand on the first of their other axes.
    """
    axes = tuple(axis for axis in whole.axes if axis not in deferred)
    spread = kept_shape(whole.shape, axes)
    shape = tuple(splits if axis == axes[0] else size for axis, size in enumerate(spread))
    order = [*axes, *memory_order(whole.lead, (axis for axis in range(len(shape)) if axis not in axes))]
    fields = [reducer[field] for reducer in whole.reducers for field in reducer.fields]
    states = {_scratch(field.name, field.type, shape, order): field for field in fields}
    handed = {_scratch(value.name, value.type, spread, order): value for value in whole.carried}

    first = Reduction(whole.shape, axes, whole.reducers, whole.read, formula_over(shape, (), states))
    second = replace(
        whole,
        shape=shape,
        read=formula_over(shape, states, {}, map(element, states)),
        sweep=formula_over(spread, (), handed),
        original_count=whole.size,
    )
    if not whole.sweep.sinks:
        return first, second, None
    carry = formula_over(spread, handed, {}, map(element, handed))
    return first, second, Reduction(whole.shape, axes, (), NOTHING, NOTHING, carry, whole.carried, whole.sweep)


def _unfused(whole: Reduction) -> list[Step]:
    """Expressions on their own, a reduction of plain arrays, and then expressions on their own again."""
    order = memory_order(whole.lead, range(len(whole.shape)))
    stored = dict(zip(whole.read.sinks, whole.read.roots, strict=False))
    values = []
    for reducer, value in zip(whole.reducers, whole.read.roots[len(stored) :], strict=True):
        narrow = value.argument if isinstance(value, Convert) and not value.rounds else value
        if whole.read.sinks or not isinstance(narrow, Input):
            temporary = _scratch(f"{reducer.name}_input", narrow.type.computed, whole.shape, order)
            stored[temporary] = convert(narrow, temporary.type)
            value = convert(element(temporary), reducer.type)
        values.append(value)

    arrays = {tensor.name for tensor in whole.finish.sources + whole.carry.sources}
    leaves = (node for node in walk(whole.finish.roots + whole.carry.roots) if isinstance(node, Input))
    results = {_scratch(v.name, v.type, whole.kept_shape, order): v for v in leaves if v.name not in arrays}
    handed = {_scratch(value.name, value.type, whole.kept_shape, order): value for value in whole.carried}
    finish = dict(zip((*whole.finish.sinks, *handed), whole.finish.roots + whole.carry.roots, strict=True))
    sweep = dict(zip(whole.sweep.sinks, whole.sweep.roots, strict=True))

    read = formula_over(whole.shape, (*whole.read.sources, *stored), {}, values)
    stores = formula_over(whole.kept_shape, (), results)
    steps: list[Step] = [
        formula_over(whole.shape, whole.read.sources, stored),
        replace(whole, read=read, finish=stores, carry=NOTHING, carried=(), sweep=NOTHING),
        _reading(results, whole.kept_shape, whole.finish.sources + whole.carry.sources, finish),
        _reading(handed, whole.shape, whole.sweep.sources, sweep),
    ]
    return [step for step in steps if isinstance(step, Reduction) or step.sinks]


def _reading(
    held: Mapping[Tensor, Input], shape: Shape, sources: Sequence[Tensor], stores: Mapping[Tensor, Node]
) -> Formula:
    """`stores`, with each value that a fused kernel would have in a register read from where it is `held`."""
    loads: dict[Node, Node] = {value: element(tensor) for tensor, value in held.items()}
    return formula_over(shape, (*sources, *held), {sink: substitute(root, loads) for sink, root in stores.items()})


def _scratch(label: str, scalar: ScalarType, shape: Shape, order: Sequence[int]) -> Tensor:
    """Workspace whose axes lie in memory in `order`."""
    tensor = workspace(label, scalar, *(shape[axis] for axis in order))
    return tensor.transposed(order.index(axis) for axis in range(len(shape)))


@dataclass(frozen=True)
class Unfused(Schedule[Chain]):
    """Runs every expression in a launch of its own. That is slow and needs workspace, but keeps kernels small.

    The tuner checks the other schedules against it, and it is the last resort.
    """

    name = "unfused"

    @classmethod
    def default(cls, problem: Chain, device: Device) -> Unfused:
        return cls()

    @classmethod
    def candidates(cls, problem: Chain, device: Device) -> Iterable[Unfused]:
        return ()

    def lower(self, problem: Chain, device: Device) -> list[Launch]:
        steps = (part for s in problem.steps for part in (_unfused(s) if isinstance(s, Reduction) else [s]))
        return [launch for step in steps for launch in problem.untuned(step, problem.label, device)]
