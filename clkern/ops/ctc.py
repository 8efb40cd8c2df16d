"""`ctc_loss` and its gradient."""

from __future__ import annotations

from pyopencl.array import Array

from clkern.calls.call import Call, Config, Events, Queue
from clkern.calls.dispatch import operation
from clkern.dtypes import FLOATS, INTEGERS, accumulator
from clkern.errors import InvalidProblemError
from clkern.kernels.ctc import Ctc, Gradient
from clkern.ops.checks.common import OutOfRange, integer, is_checked, require_lengths, shaped
from clkern.runtime.arguments import Arguments


def _describe(args: Arguments, blank: object, out_of_range: object) -> Ctc:
    log_probs, targets = args.tensor("log_probs", FLOATS), args.tensor("targets", INTEGERS)
    if log_probs.ndim != 3:
        raise InvalidProblemError(f"log_probs has shape {log_probs.shape}; expected [T, B, C]")
    frames, batch, classes = log_probs.shape
    if targets.ndim != 2 or targets.shape[0] != batch:
        raise InvalidProblemError(f"targets has shape {targets.shape}; expected [{batch}, S]")
    if (label := integer(blank, "blank", 0)) >= classes:
        raise InvalidProblemError(f"blank is {blank}; expected one of the {classes} classes of log_probs")
    require_lengths(log_probs, frames=frames, sequences=batch, classes=classes)
    require_lengths(targets, labels=targets.shape[1])
    frame_counts, label_counts = (
        shaped(args, f"{side}_lengths", (batch,), "[B]", INTEGERS) for side in ("input", "target")
    )
    real, states, gradient = accumulator(log_probs.type), (batch, frames, 2 * targets.shape[1] + 1), None
    if "dloss" in args.inputs:
        loss, log_alpha = (
            shaped(args, "loss", (batch,), "[B]", [real]),
            shaped(args, "log_alpha", states, "[B, T, 2 S + 1]", [real]),
        )
        out = args.result(log_probs.shape, args.asked_type(None, FLOATS) or log_probs.type)
        gradient = Gradient(shaped(args, "dloss", (batch,), "[B]"), out)
    else:
        loss, log_alpha = args.result((batch,), real), args.result(states, real)
    return Ctc(
        log_probs, targets, frame_counts, label_counts, loss, log_alpha, label, is_checked(out_of_range), gradient
    )


@operation(_describe, "log_probs", "targets", "input_lengths", "target_lengths")
def ctc_loss(
    log_probs: Array,
    targets: Array,
    input_lengths: Array,
    target_lengths: Array,
    *,
    blank: int = 0,
    out_of_range: OutOfRange = "raise",
    out: tuple[Array | None, Array | None] | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[tuple[Array, Array]]:
    """The loss of connectionist temporal classification for each sequence, `[B]`, and `log_alpha` for its gradient.

    `log_probs[T, B, C]` is a `log_softmax`, and `targets[B, S]` holds labels up to each sequence's `target_lengths`.
    Both results are float32, or float64 for float64. Where no path spells the target, the loss is infinite.

    `input_lengths[B]` counts each sequence's frames, and nothing past a length is read. `blank` is the blank's class.
    `log_alpha` is `[B, T, 2 * S + 1]`.
    """
    return Call(
        (log_probs, targets, input_lengths, target_lengths), (blank, out_of_range), queue, wait_for, config, out
    )


@operation(_describe, "dloss", "log_probs", "targets", "input_lengths", "target_lengths", "loss", "log_alpha")
def ctc_loss_backward(
    dloss: Array,
    log_probs: Array,
    targets: Array,
    input_lengths: Array,
    target_lengths: Array,
    loss: Array,
    log_alpha: Array,
    *,
    blank: int = 0,
    out_of_range: OutOfRange = "raise",
    out: Array | None = None,
    queue: Queue = None,
    wait_for: Events = None,
    config: Config = None,
) -> Call[Array]:
    """The gradient `[T, B, C]` of the logits that `log_probs` came from. `loss` and `log_alpha` are `ctc_loss`'s.

    It is zero past a sequence's length. An infinite loss gives NaN, or zeros if its `dloss[B]` is zero.
    """
    inputs = dloss, log_probs, targets, input_lengths, target_lengths, loss, log_alpha
    return Call(inputs, (blank, out_of_range), queue, wait_for, config, out)
