"""Softmax, its logarithm, and the cross entropy of a softmax."""

from __future__ import annotations

from dataclasses import dataclass

from clkern.dtypes import INT32, INT64
from clkern.expr.inference import convert
from clkern.expr.nodes import Apply, Input, Node
from clkern.kernels.fusion import Formula
from clkern.kernels.launch import workspace
from clkern.kernels.reduce import Reductions
from clkern.kernels.reduce.formulas import read_as, typed
from clkern.kernels.reduce.reducers import Reducer
from clkern.kernels.reduce.reduction import POSITION, Reduction, count_as, element, formula_over, kept_shape, with_axes
from clkern.layout import Tensor


@dataclass(frozen=True)
class Softmax(Reductions):
    family = "softmax"


def probability(x: Tensor) -> Node:
    """An element of the softmax of `x`, for a sweep that is given `peak` and `scale`."""
    working = x.type.computed
    shifted = typed("x - peak", x=read_as(x, working), peak=Input("peak", working))
    return Apply("*", (Apply("normal exp", (shifted,), working), Input("scale", working)), working)


def log_probability(x: Tensor) -> Node:
    """The same of the log-softmax, for a sweep that is given `peak` and `log_total`."""
    working = x.type.computed
    return typed("x - peak - log_total", x=read_as(x, working), **{n: Input(n, working) for n in ("peak", "log_total")})


def softmax(x: Tensor, axes: tuple[int, ...], sweep: Formula) -> Softmax:
    return Softmax("softmax", (_exponents(x, axes, sweep, scale="1 / total"),))


def log_softmax(x: Tensor, axes: tuple[int, ...], sweep: Formula) -> Softmax:
    return Softmax("log_softmax", (_exponents(x, axes, sweep, log_total="log(total)"),))


def _exponents(x: Tensor, axes: tuple[int, ...], sweep: Formula, **of_total: str) -> Reduction:
    """Sums exp(x - peak). The sweep is given `peak`, and the expressions `of_total` under their names."""
    working = x.type.computed
    total = Reducer("total", "exponents", working)
    carry = {"peak": total["peak"], **{name: typed(text, total=total["value"]) for name, text in of_total.items()}}
    return Reduction(
        x.shape,
        axes,
        (total,),
        read=formula_over(x.shape, [x], {}, [read_as(x, working)]),
        carry=formula_over(kept_shape(x.shape, axes), (), {}, carry.values()),
        carried=tuple(Input(name, working) for name in carry),
        sweep=sweep,
    )


def cross_entropy(logits: Tensor, labels: Tensor, loss: Tensor, dlogits: Tensor, checked: bool) -> Softmax:
    """Counts the labels that are not negative, finds each row's loss and gradient, then adds the losses up."""
    working, shape = logits.type.computed, logits.shape
    batch_axes, class_axis = tuple(range(labels.ndim)), (labels.ndim,)
    labels = with_axes(labels, class_axis)
    one = (1,) * len(shape)
    counted, losses = workspace("counted", working, *one), workspace("losses", working, *labels.shape)

    tally = Reducer("counted", "tally", INT64)
    is_counted = typed("label >= 0", label=element(labels))
    counting = Reduction(
        labels.shape,
        batch_axes,
        (tally,),
        read=formula_over(labels.shape, [labels], {}, [convert(is_counted, INT64)]),
        finish=formula_over(one, (), {counted: convert(tally["value"], working)}),
    )

    total, picked = Reducer("total", "exponents", working), Reducer("picked", "sum", working)
    label = typed("int32(clip(label, -1, 2**31 - 1))", label=element(labels))
    symbols: dict[str, Node] = {
        "x": read_as(logits, working),
        "position": POSITION,
        "label": label,
        "classes": count_as(INT32),
        "counted": element(counted),
        "peak": total["peak"],
        "total": total["value"],
        "picked": picked["value"],
    }
    row_loss = typed("0 if label < 0 else peak - picked + log(total) if label < classes else nan", **symbols)
    symbols["share"] = typed("1 / counted if label < classes else nan", **symbols)
    carry = [total["peak"], typed("share / total", **symbols), symbols["share"], label]
    carried = (Input("peak", working), Input("scale", working), Input("share", working), Input("label", INT32))
    given = {value.name: value for value in carried}
    gradient = typed(
        "0 if label < 0 else p - (share if position == label else 0)", p=probability(logits), position=POSITION, **given
    )
    is_bad = [typed("label >= classes", **symbols)] if checked else []
    rows = Reduction(
        shape,
        class_axis,
        (total, picked),
        read=formula_over(
            shape, [logits, labels], {}, [symbols["x"], typed("x if position == label else 0", **symbols)]
        ),
        finish=formula_over(labels.shape, [labels], {losses: row_loss}, is_bad),
        fault="a label is out of range: it is not below the number of classes" if checked else "",
        carry=formula_over(labels.shape, [labels, counted], {}, carry),
        carried=carried,
        sweep=formula_over(shape, [logits], {dlogits: convert(gradient, dlogits.type)}),
    )

    summed = Reducer("summed", "sum", working)
    mean = convert(typed("summed / counted", summed=summed["value"], counted=element(counted)), loss.type)
    averaging = Reduction(
        labels.shape,
        batch_axes,
        (summed,),
        read=formula_over(labels.shape, [losses], {}, [element(losses)]),
        finish=formula_over(one, [counted], {with_axes(loss, range(len(shape))): mean}),
    )
    return Softmax("cross_entropy", (counting, rows, averaging), main_step=1)
