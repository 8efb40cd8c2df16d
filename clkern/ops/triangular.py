"""`solve_triangular`."""

from __future__ import annotations

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOATS, promote
from clkern.errors import InvalidProblemError
from clkern.kernels.triangular import Triangular
from clkern.layout import broadcast_shapes
from clkern.ops.checks.common import require_lengths
from clkern.runtime.arguments import Arguments


def _describe(args: Arguments, upper: bool, unit_diagonal: bool) -> Triangular:
    a, b = args.tensor("a", FLOATS), args.tensor("b", FLOATS)
    shapes = f"a has shape {a.shape} and b has shape {b.shape}"
    if min(a.ndim, b.ndim) < 2 or not a.shape[-1] == a.shape[-2] == b.shape[-2]:
        raise InvalidProblemError(f"{shapes}; expected [..., N, N] and [..., N, M]")
    try:
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise InvalidProblemError(f"{shapes}; their batches do not broadcast") from None
    require_lengths(b, unknowns=b.shape[-2])
    out = args.result((*batch, *b.shape[-2:]), args.asked_type(None, FLOATS) or promote(a.type, b.type))
    args.in_place.add(b.name)
    return Triangular(a.broadcast((*batch, *a.shape[-2:])), b.broadcast(out.shape), out, upper, unit_diagonal)


@operation(_describe, "a", "b")
def solve_triangular(
    a: Array,
    b: Array,
    *,
    upper: bool = False,
    unit_diagonal: bool = False,
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The `x[..., N, M]` for which `a[..., N, N] @ x` is `b`. The batches broadcast, and `out` may be `b`.

    Only the lower triangle of `a` is read, or the `upper` one. With `unit_diagonal`, the diagonal counts as ones.

    It suits many small systems, such as those of chunked linear attention. For N in the hundreds, halve the system and
    join the halves with `matmul`, as the PyTorch device does.
    """
    return Call((a, b), (bool(upper), bool(unit_diagonal)), queue, wait_for, config, out)
