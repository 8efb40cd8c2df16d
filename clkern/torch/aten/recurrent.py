"""LSTM, GRU and RNN layers and cells, caught before PyTorch takes them apart into a dozen operators for each step."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from clkern.torch.aten.composites import catch, is_fusable
from clkern.torch.aten.lowerings.recurrent import recurrent, recurrent_backward
from clkern.torch.compat.private_api import Op, aten, composite_kernel, own_library, untraced
from clkern.torch.core import CELLS

_NAMES = {"lstm": "lstm", "gru": "gru", "tanh": "rnn_tanh", "relu": "rnn_relu"}  # PyTorch's, for each cell
_STEPS = {cell: getattr(aten, f"{name}_cell").default for cell, name in _NAMES.items()}

States: TypeAlias = Tensor | Sequence[Tensor]  # an LSTM has two


def _listed(states: States) -> list[Tensor]:
    return [states] if isinstance(states, Tensor) else list(states)


def _fits(cell: str, x: Tensor, states: list[Tensor], weights: Sequence[Tensor], shapes: Sequence[Any]) -> bool:
    """Projections, float64 and bad arguments are left to PyTorch's own pieces."""
    tensors = x, *states, *weights
    is_one_type = x.dtype is not torch.float64 and all(tensor.dtype is x.dtype for tensor in tensors)
    has_shapes = len(states) == CELLS[cell].states and [tensor.shape for tensor in tensors[1:]] == shapes
    return is_one_type and has_shapes and is_fusable(*tensors)


def _weight_shapes(cell: str, inputs: int, width: int) -> list[tuple[int, ...]]:
    rows = CELLS[cell].gates * width
    return [(rows, inputs), (rows, width), (rows,), (rows,)]


def _direction(cell: str, x: Tensor, states: Any, weights: Sequence[Any], lengths: Any, reverse: bool) -> Any:
    """The outputs and the last states. `weights` is the two matrices, and then any biases."""
    inputs = x, states, *weights, *[None] * (4 - len(weights))
    saves = torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in inputs)
    return recurrent(*inputs, lengths, cell, reverse, saves)[:2]


def _step(cell: str, x: Tensor, hidden: States, *weights: Any) -> Any:
    states, given = _listed(hidden), [weight for weight in weights if weight is not None]
    if x.ndim == 2 and states and states[0].ndim == 2:
        shapes = [(len(x), width := states[0].shape[1])] * len(states)
        if _fits(cell, x, states, given, shapes + _weight_shapes(cell, x.shape[1], width)[: len(given)]):
            last = _direction(cell, x[None], torch.stack(states), weights, None, False)[1]
            return tuple(part.clone() for part in last) if cell == "lstm" else last[0].clone()
    return composite_kernel(_STEPS[cell])(x, hidden, *weights)


def _layers(cell: str, x: Tensor, hidden: States, weights: Sequence[Tensor], lengths: Any, *options: Any) -> Any:
    """`x` is [T, B, I]. It gives None if the fused kernels do not serve these arguments."""
    (has_biases, layers, dropout, is_training, is_bidirectional), states = options, _listed(hidden)
    if x.ndim != 3 or not states or states[0].ndim != 3:
        return None
    sides, count, width = 1 + is_bidirectional, 4 if has_biases else 2, states[0].shape[2]
    shapes: list[Any] = [(layers * sides, x.shape[1], width)] * len(states)
    for n in range(layers * sides):
        shapes += _weight_shapes(cell, x.shape[2] if n < sides else sides * width, width)[:count]
    if not _fits(cell, x, states, weights, shapes):
        return None
    starts, lasts = torch.stack(states, 1), []
    for layer in range(layers):
        x, outputs = torch.dropout(x, dropout, True) if layer and dropout and is_training else x, []
        for n in range(layer * sides, (layer + 1) * sides):
            y, last = _direction(cell, x, starts[n], weights[n * count :][:count], lengths, bool(n % sides))
            outputs.append(y)
            lasts.append(last)
        x = torch.cat(outputs, 2) if is_bidirectional else outputs[0]
    return x, *(torch.stack([last[part] for last in lasts]) for part in range(len(states)))


def _padded(op: Op, cell: str, x: Tensor, hidden: States, weights: Sequence[Tensor], *options: Any) -> Any:
    batch_first = options[-1] and x.ndim == 3
    if results := _layers(cell, x.transpose(0, 1) if batch_first else x, hidden, weights, None, *options[:-1]):
        return results[0].transpose(0, 1) if batch_first else results[0], *results[1:]
    return composite_kernel(op)(x, hidden, weights, *options)


def _packed(op: Op, cell: str, rows: Tensor, counts: Tensor, hidden: States, weights: Any, *options: Any) -> Any:
    """`rows` holds the steps one after another, and `counts` says how many sequences each has."""
    if counts.is_cpu and counts.ndim == 1 and rows.ndim == 2 and 0 < len(rows) == counts.sum():
        is_given = torch.arange(int(counts[0]), device="cpu") < counts[:, None]
        places = is_given.flatten().nonzero()[:, 0].to(rows.device)
        x = rows.new_zeros(is_given.numel(), rows.shape[1]).index_copy(0, places, rows).view(*is_given.shape, -1)
        if results := _layers(cell, x, hidden, weights, is_given.sum(0).to(rows.device), *options):
            return results[0].flatten(0, 1).index_select(0, places), *results[1:]
    return composite_kernel(op)(rows, counts, hidden, weights, *options)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:7], output[2])
    ctx.options = inputs[7:9]
    ctx.mark_non_differentiable(output[2])
    ctx.set_materialize_grads(False)


def _gradients(ctx: Any, dy: Tensor | None, dlast: Tensor | None, _: None) -> tuple[Any, ...]:
    (*inputs, lengths, saved), wanted = ctx.saved_tensors, ctx.needs_input_grad[:6]
    x, state, w_input, w_hidden, *_ = inputs
    dy = x.new_zeros(()).expand(len(x), *state.shape[1:]) if dy is None else dy
    dlast = torch.zeros_like(state) if dlast is None else dlast
    if torch.is_grad_enabled():  # for a gradient of the gradient
        inputs = [tensor if tensor is None else tensor.view_as(tensor) for tensor in inputs]  # each its own
        needed = [tensor for tensor, needs in zip(inputs, wanted, strict=True) if needs]
        again = _in_pieces(*ctx.options, lengths, *inputs)
        taken = iter(torch.autograd.grad(again, needed, (dy, dlast), create_graph=True))
        found = [next(taken) if needs else None for needs in wanted]
    else:
        found = recurrent_backward(dy, dlast, x, w_input, w_hidden, saved, lengths, *ctx.options, wanted)
    return *(gradient if needs else None for gradient, needs in zip(found, wanted, strict=True)), *[None] * 4


def _in_pieces(cell: str, reverse: bool, lengths: Any, x: Tensor, state: Tensor, *weights: Any) -> tuple[Tensor, ...]:
    outputs, take_step = {}, composite_kernel(_STEPS[cell])
    for step in range(len(x))[:: -1 if reverse else 1]:
        new = torch.stack(_listed(take_step(x[step], list(state) if cell == "lstm" else state[0], *weights)))
        is_live = x.new_ones((), dtype=torch.bool) if lengths is None else (step < lengths)[:, None]
        state, outputs[step] = torch.where(is_live, new, state), torch.where(is_live, new[0], 0)
    return torch.stack([outputs[step] for step in range(len(x))]), state


# PyTorch's pieces call these two on any device but the CPU.


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


def _lstm_cell(x: Any, hidden: Any, cell: Any, x_bias: Any = None, hidden_bias: Any = None) -> tuple[Any, ...]:
    gates = _biased(x, x_bias) + _biased(hidden, hidden_bias)
    admit, keep, _, emit = gates.sigmoid().chunk(4, 1)
    cell = keep * cell + admit * gates.chunk(4, 1)[2].tanh()
    return emit * cell.tanh(), cell, gates


def _gru_cell(x: Any, hidden: Any, state: Any, x_bias: Any = None, hidden_bias: Any = None) -> tuple[Any, ...]:
    x, hidden, width = _biased(x, x_bias), _biased(hidden, hidden_bias), 2 * state.shape[1]
    reset, keep = (x[:, :width] + hidden[:, :width]).sigmoid().chunk(2, 1)
    new = (x[:, width:] + reset * hidden[:, width:]).tanh()
    return new + keep * (state - new), x


def register() -> None:
    torch.library.register_autograd(recurrent, _gradients, setup_context=_save, lib=own_library)
    catch(
        {
            aten._thnn_fused_lstm_cell.default: untraced(_lstm_cell),
            aten._thnn_fused_gru_cell.default: untraced(_gru_cell),
        }
    )
    for cell, name in _NAMES.items():
        layers = getattr(aten, name)
        catch({_STEPS[cell]: partial(untraced(_step), cell)})
        catch(
            {
                op: partial(untraced(kernel), op, cell)
                for op, kernel in ((layers.input, _padded), (layers.data, _packed))
            }
        )
