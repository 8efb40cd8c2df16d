"""What a plan depends on. The checks of a new plan see nothing else, so a cached plan has passed the same ones."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from clkern.dtypes import ALL_TYPES, BY_DTYPE, ScalarType, scalar_type
from clkern.errors import InvalidProblemError
from clkern.layout import MAX_RANK, Tensor
from clkern.runtime.arguments import Arguments, Slot, result_name
from clkern.runtime.target import Target

MAX_OPERANDS = 32
# Two values of one of these types are equal only if no check can tell them apart.
EXACT_TYPES = frozenset({type(None), bool, int, str, type})


class Signature(NamedTuple):
    """The key of the plan cache. A cached call makes it as a plain tuple, which is equal and quicker."""

    op: Any
    target: Target
    options: Any  # as they are, or else `exact(options)`
    option_types: tuple[type, ...] | None  # None for the latter
    config: Hashable  # `exact(config)`, or None
    operand_names: tuple[Any, ...]
    out_count: int | None
    arithmetic: ScalarType
    # For the inputs, operands and outs in turn. An array has (shape, strides, dtype, context), a packed object the
    # same and its layout, and anything else its type.
    values: tuple[Any, ...]

    @property
    def given_options(self) -> tuple[Any, ...]:
        return restored(self.options) if self.option_types is None else self.options  # type: ignore[no-any-return]

    @property
    def given_config(self) -> Any:
        return self.config and restored(self.config)

    def arguments(self, names: Sequence[str]) -> Arguments:
        """`names` are those of the inputs. Inputs past them repeat the last."""
        operands, outs = self.operand_names, range(self.out_count or 0)
        if len(operands) > MAX_OPERANDS:
            raise InvalidProblemError(f"operands has {len(operands)} entries; the limit is {MAX_OPERANDS}")
        if strange := [key for key in operands if not isinstance(key, str)]:
            raise InvalidProblemError(f"operands has the key {strange[0]!r}; expected names as str")
        first_out = len(self.values) - len(outs)
        count = first_out - len(operands)
        inputs = [*names[:count], *(f"{names[-1]}{n + 1}" for n in range(count - len(names)))]
        labelled = [
            *((name, name) for name in inputs),
            *((f"operand{n}", f"operand {key!r}") for n, key in enumerate(operands)),
            *((result_name(n), f"out[{n}]" if len(outs) > 1 else "out") for n in outs),
        ]
        slots = [self._slot(name, label, position) for position, (name, label) in enumerate(labelled)]
        return Arguments(
            self.op.name,
            self.target.device,
            dict(zip(inputs, slots, strict=False)),
            dict(zip(operands, slots[count:first_out], strict=True)),
            None if self.out_count is None else slots[first_out:],
        )

    def _slot(self, name: str, label: str, position: int) -> Slot:
        value = self.values[position]
        if isinstance(value, tuple):
            layout = value[4] if len(value) > 4 else None
            return Slot(name, label, self._tensor(name, label, *value[:4]), layout, position=position)
        if value is None or value in (bool, int, float):
            return Slot(name, label, scalar=value, position=position)
        if issubclass(value, np.integer):
            return Slot(name, label, scalar=int, position=position, dtype=BY_DTYPE[np.dtype(value)])
        raise not_an_array(label, value)

    def _tensor(self, name: str, label: str, shape: Any, strides: Any, dtype: Any, context: Any) -> Tensor:
        if context != self.target.context:
            raise InvalidProblemError(
                f"{label} belongs to the context {context}, but the queue belongs to {self.target.context}; "
                "all arrays of a call must share the queue's context"
            )
        scalar = BY_DTYPE.get(dtype) or scalar_type(dtype, f"the dtype of {label}", ALL_TYPES)
        shape, strides = (tuple(n if isinstance(n, int) else int(n) for n in numbers) for numbers in (shape, strides))
        if len(shape) > MAX_RANK:
            raise InvalidProblemError(f"{label} has rank {len(shape)}; the limit is {MAX_RANK}")
        if any(stride % scalar.size and size > 1 for size, stride in zip(shape, strides, strict=True)):
            raise InvalidProblemError(f"{label} has byte strides {strides}; expected multiples of {scalar.size}")
        return Tensor(name, scalar, shape, tuple(stride // scalar.size for stride in strides)).normalised()


class _Unhashable:
    """Equals nothing but itself, so a call that has one is checked anew each time."""

    def __init__(self, value: object) -> None:
        self.value = value


def exact(value: Any) -> Any:
    """A snapshot that equals another only if the two agree in type all through: 1, 1.0 and True all differ."""
    kind = type(value)
    if kind in EXACT_TYPES:
        return kind, value
    if isinstance(value, (tuple, list)):
        kind = list if isinstance(value, list) else kind if hasattr(kind, "_make") else tuple  # a named one stays so
        return kind, tuple([exact(entry) for entry in value])
    if kind is float:
        return kind, value.hex()
    if isinstance(value, Mapping):
        return dict, tuple([exact(item) for item in value.items()])
    with suppress(TypeError, ValueError):
        hash(value)
        return kind, value
    return _Unhashable, _Unhashable(value)


def restored(snapshot: Any) -> Any:
    kind, content = snapshot
    if issubclass(kind, (tuple, list, dict)):
        return getattr(kind, "_make", kind)(map(restored, content))
    return float.fromhex(content) if kind is float else content.value if kind is _Unhashable else content


def python_scalar(value: object) -> bool | int | float | None:
    """`value` as a plain bool, int or float, if it is a real number."""
    if isinstance(value, np.generic):
        value = value.item()
    return next((kind(value) for kind in (bool, int, float) if isinstance(value, kind)), None)


def not_an_array(label: str, value: object) -> TypeError:
    """`value` may be the value's type."""
    kind = value if isinstance(value, type) else type(value)
    seen = "a NumPy array" if issubclass(kind, np.ndarray) else f"of type {kind.__name__}"
    return TypeError(f"{label} is {seen}; expected a device array, from clkern.to_device or pyopencl.array.to_device")
