"""`recurrent` and its gradient."""

from __future__ import annotations

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import BFLOAT16, FLOAT16, FLOAT32, INTEGERS
from clkern.errors import InvalidProblemError
from clkern.kernels.recurrent.problem import CELLS, Cell, Recurrence
from clkern.kernels.view import View
from clkern.layout import Tensor
from clkern.ops.checks.common import OutOfRange, is_checked, matrix, one_of, require_lengths, shaped
from clkern.runtime.arguments import Arguments

_FLOATS = FLOAT32, FLOAT16, BFLOAT16


def _layer(args: Arguments, name: object, given: str, state: str) -> tuple[Cell, Tensor, Tensor, Tensor]:
    """The cell, the weight, the input `given` for each step, and the input `state`."""
    cell, weight = CELLS[one_of(name, "cell", CELLS)], matrix(args, "weight", _FLOATS)
    sequences, width = args.tensor(given, _FLOATS), weight.shape[1]
    if weight.shape[0] != cell.gates * width:
        raise InvalidProblemError(f"weight has shape {weight.shape}; expected [{cell.gates} * H, H] for {cell.name!r}")
    cols = weight.shape[0] if given == "x" else width
    if sequences.ndim != 3 or sequences.shape[2] != cols:
        raise InvalidProblemError(f"{given} has shape {sequences.shape}; expected [T, B, {cols}] for this weight")
    steps, batch, _ = sequences.shape
    require_lengths(sequences, steps=steps, sequences=batch, columns=cols)
    return cell, weight, sequences, shaped(args, state, (cell.states, batch, width), "[states, B, H]", _FLOATS)


def _steps(tensor: Tensor, name: str, parts: int = 1) -> View:
    """`tensor` is [T, B, parts * H], or [T, B, parts, H]."""
    tensor = tensor.split(2, parts, tensor.shape[2] // parts) if tensor.ndim == 3 else tensor
    return View.of(tensor, name, step=[0], row=[1], part=[2], col=[3])


def _lengths(args: Arguments, batch: int) -> list[View]:
    if not args.optional("lengths", INTEGERS):
        return []
    return [View.of(shaped(args, "lengths", (batch,), "[B]", INTEGERS), row=[0])]


def _describe(args: Arguments, name: object, reverse: bool, saves: bool, out_of_range: object) -> Recurrence:
    cell, weight, x, state = _layer(args, name, "x", "state")
    steps, (_, batch, width) = x.shape[0], state.shape
    lengths = _lengths(args, batch)
    reads = [_steps(x, "x", cell.gates), *lengths]
    if args.optional("bias"):
        bias = shaped(args, "bias", weight.shape[:1], "one for each row of weight", _FLOATS)
        reads.append(View.of(bias.split(0, cell.gates, width), part=[0], col=[1]))
    writes = [_steps(args.result((steps, batch, width), args.asked_type(None, _FLOATS) or x.type), "y")]
    end = args.result(state.shape, args.asked_type(None, _FLOATS) or state.type)
    args.in_place.add(state.name)
    if saves:
        saved = args.result((steps, batch, cell.saved, width), args.asked_type(None, _FLOATS) or FLOAT32)
        writes.append(_steps(saved, "saved"))
    checked = is_checked(out_of_range) and bool(lengths)
    return Recurrence(cell, False, reverse, weight, state, end, tuple(reads), tuple(writes), steps, checked)


@operation(_describe, "x", "weight", "state", "bias", "lengths")
def recurrent(
    cell: str,
    x: Array,
    weight: Array,
    state: Array,
    bias: Array | None = None,
    *,
    lengths: Array | None = None,
    reverse: bool = False,
    return_saved: bool = False,
    out_of_range: OutOfRange = "raise",
    out: tuple[Array | None, ...] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, ...]]:
    """One direction of a recurrent layer, as PyTorch's. It gives `y[T, B, H]` and the last state.

    `cell` is "lstm", "gru", "tanh" or "relu", with G = 4, 3, 1 and 1 gates. `x[T, B, G * H]` is the layer's input after
    its own `linear`. `weight[G * H, H]` and `bias` are those of the state. `state` is `[2, B, H]` for an LSTM's h and
    c, and else `[1, B, H]`. Steps from a sequence's `lengths[B]` on leave its state alone, and give zeros.
    `return_saved` adds a third result for `recurrent_backward`, whose `[:, :, 0]` is h before each step.

    The formulas and the order of the gates are PyTorch's, and `bias` is `[G * H]`. `y` holds h after each step, and the
    saved result is `[T, B, parts, H]`. The arrays are float32, float16 or bfloat16, and the state stays in float32 from
    step to step. `out=(None, state)` updates it in place. `reverse` takes the steps from the last to the first.
    """
    options = cell, bool(reverse), bool(return_saved), out_of_range
    return Call((x, weight, state, bias, lengths), options, queue, wait_for, config, out)


def _describe_backward(args: Arguments, name: object, reverse: bool, out_of_range: object) -> Recurrence:
    cell, weight, dy, dstate = _layer(args, name, "dy", "dstate")
    steps, batch, width = dy.shape
    saved = shaped(args, "saved", (steps, batch, cell.saved, width), "as recurrent gave it", _FLOATS)
    lengths = _lengths(args, batch)
    shape = (steps, batch, cell.gradients, cell.gates * width)
    dgates = args.result(shape, args.asked_type(None, _FLOATS) or dy.type)
    end = args.result(dstate.shape, args.asked_type(None, _FLOATS) or dstate.type)
    dx = View.of(dgates.split(3, cell.gates, width), "dgates", step=[0], row=[1], side=[2], part=[3], col=[4])
    reads, checked = (_steps(dy, "dy"), _steps(saved, "saved"), *lengths), is_checked(out_of_range) and bool(lengths)
    return Recurrence(cell, True, not reverse, weight, dstate, end, reads, (dx,), steps, checked)


@operation(_describe_backward, "dy", "dstate", "weight", "saved", "lengths")
def recurrent_backward(
    cell: str,
    dy: Array,
    dstate: Array,
    weight: Array,
    saved: Array,
    *,
    lengths: Array | None = None,
    reverse: bool = False,
    out_of_range: OutOfRange = "raise",
    out: tuple[Array | None, ...] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, ...]]:
    """From the gradients of `recurrent`'s two results, `dgates[T, B, P, G * H]` and the gradient of its `state`.

    `dgates[:, :, 0]` is the gradient of `x`, and `dgates[:, :, -1]` that of `h @ weight.T + bias` at each step. They
    differ only for "gru", where P is 2.
    """
    return Call((dy, dstate, weight, saved, lengths), (cell, bool(reverse), out_of_range), queue, wait_for, config, out)
