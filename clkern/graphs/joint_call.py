"""The private op that siblings.py restates several calls as. Each member is described by its own op."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pyopencl.array import Array

from clkern.calls.call import Call, Queue
from clkern.calls.dispatch import OPERATIONS, operation
from clkern.dtypes import FLOAT32
from clkern.errors import UnsupportedError
from clkern.kernels.gemm.prologue import Normed, with_norm
from clkern.kernels.gemm.siblings import Siblings
from clkern.kernels.gemm.split import SplitK
from clkern.kernels.view import View
from clkern.ops.checks.expressions import run_time_scalar
from clkern.runtime.arguments import Arguments, Slot


class Member(NamedTuple):
    """One call. Its numbers count through the joint call's results, and then through what that is given."""

    op: str  # "rms_norm", which comes first; "linear"; or "elementwise", which follows the last product before it
    options: tuple[Any, ...]
    inputs: tuple[int, ...]
    operands: tuple[tuple[str, int], ...]
    out: int

    def arguments(self, joint: Arguments, slots: Sequence[Slot]) -> Arguments:
        inputs = {name: slots[n] for name, n in zip(OPERATIONS[self.op].inputs, self.inputs, strict=True)}
        return Arguments(
            self.op, joint.device, inputs, {name: slots[n] for name, n in self.operands}, [slots[self.out]]
        )


def _describe_siblings(args: Arguments, members: Sequence[Member]) -> Siblings:
    for out in map(args.tensor_of, args.outs or ()):
        args.result(out.shape, out.type)
    slots, norm, products = [*args.results, *args.inputs.values()], None, list[Any]()
    for member in members:
        own = member.arguments(args, slots)
        problem: Any = OPERATIONS[member.op].problem_of(own, *member.options)
        if member.op == "rms_norm":
            norm = own
        elif member.op == "elementwise":
            products[-1] = replace(products[-1], epilogue=products[-1].epilogue.followed_by(*problem.formulas))
        else:
            products.append(with_norm(problem, _normed(norm, stores=not products)) if norm else problem)
    siblings = Siblings(tuple(products))
    if siblings.in_turn and any(product.n != products[0].n for product in products):
        raise UnsupportedError("products that read each other's results need equal widths")
    if isinstance(siblings.as_one(products[0]).schedules(args.device)[0], SplitK):
        raise UnsupportedError("these products fill the device only with Split-K")
    return siblings


def _normed(norm: Arguments, stores: bool) -> Normed:
    x, weight, result = norm.tensor("x"), norm.optional("weight"), norm.tensor_of(norm.results[0])
    axes = {"row": range(x.ndim - 1), "depth": [x.ndim - 1]}
    gain = View.of(weight, "gain", depth=[0]) if weight else None
    eps = run_time_scalar(norm.inputs["eps"].name, FLOAT32)
    return Normed("x", x, View.of(x, **axes).axes, gain, eps, View.of(result, "normed", **axes), stores)


@operation(_describe_siblings, "given")
def _siblings(given: Sequence[Any], members: Sequence[Member], *, out: Sequence[Array], queue: Queue) -> Call[Any]:
    return Call(tuple(given), (members,), queue, out=out)
