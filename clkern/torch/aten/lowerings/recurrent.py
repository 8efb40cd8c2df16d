"""The device's own operators for one direction of one recurrent layer. The input's products take all steps at once."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import call, lowers
from clkern.torch.compat.private_api import define
from clkern.torch.core import CELLS


def _results(x: Tensor, state: Tensor, *others: Any) -> tuple[Tensor, ...]:
    """The outputs, the last state, and what the gradient needs."""
    (*_, cell, _, saves), width = others, state.shape[2]
    saved = x.new_empty(*x.shape[:2], CELLS[cell].saved * saves, width, dtype=torch.float32)
    return x.new_empty(*x.shape[:2], width), state.new_empty(state.shape), saved


def _gradients(dy: Tensor, dstate: Tensor, x: Tensor, w_input: Tensor, w_hidden: Tensor, *others: Any) -> list[Tensor]:
    """Those of the first six inputs. One that is not wanted is empty."""
    shapes = x.shape, dstate.shape, w_input.shape, w_hidden.shape, w_input.shape[:1], w_input.shape[:1]
    return [x.new_empty(shape if wanted else 0) for shape, wanted in zip(shapes, others[-1], strict=True)]


recurrent = define(
    "recurrent(Tensor x, Tensor state, Tensor w_input, Tensor w_hidden, Tensor? b_input, Tensor? b_hidden, "
    "Tensor? lengths, str cell, bool reverse, bool saves) -> (Tensor, Tensor, Tensor)",
    _results,
)
recurrent_backward = define(
    "recurrent_backward(Tensor dy, Tensor dstate, Tensor x, Tensor w_input, Tensor w_hidden, Tensor saved, "
    "Tensor? lengths, str cell, bool reverse, bool[] wanted) -> (Tensor, Tensor, Tensor, Tensor, Tensor, Tensor)",
    lambda *inputs: tuple(_gradients(*inputs)),
)


@lowers(recurrent)
def _recurrent(outs: Any, x: Tensor, state: Tensor, w_input: Tensor, w_hidden: Tensor, *others: Any) -> None:
    b_input, b_hidden, lengths, cell, reverse, saves = others
    gates = call(ck.linear, x, w_input, b_input, dtype="float32")
    options = {"lengths": lengths, "reverse": reverse, "return_saved": saves, "out_of_range": "ignore"}
    call(ck.recurrent, cell, gates, w_hidden, state, b_hidden, **options, out=outs[: 2 + saves])


@lowers(recurrent_backward)
def _recurrent_backward(outs: Any, dy: Tensor, dstate: Tensor, x: Tensor, *others: Any) -> None:
    w_input, w_hidden, saved, lengths, cell, reverse, _ = others
    dx, dstart, dw_input, dw_hidden, db_input, db_hidden = (out if out.numel() else None for out in outs)
    dgates = saved.new_empty(*dy.shape[:2], CELLS[cell].gradients, len(w_hidden))
    options = {"lengths": lengths, "reverse": reverse, "out_of_range": "ignore"}
    call(ck.recurrent_backward, cell, dy, dstate, w_hidden, saved, **options, out=(dgates, dstart))
    if dx is not None:
        call(ck.matmul, dgates[:, :, 0], w_input, out=dx)
    for side, rows, dw, db in (0, x, dw_input, db_input), (-1, saved[:, :, 0], dw_hidden, db_hidden):
        dsums = dgates[:, :, side].flatten(0, 1)
        if dw is not None:
            call(ck.matmul, dsums.T, rows.flatten(0, 1), out=dw)
        if db is not None:
            call(ck.reduce, "sum", dsums, 0, out=db)
