"""The arguments of one call, without their memory. An op's `describe` function turns them into a Problem."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

from clkern.device import Device
from clkern.dtypes import FLOAT64, NUMBERS, ScalarType, scalar_type
from clkern.errors import InvalidProblemError, UnsupportedError
from clkern.layout import MAX_RANK, Shape, Tensor, may_overlap_itself


@dataclass(frozen=True)
class Slot:
    """One argument. `name` is safe to write in C; `label` is what the caller knows it as."""

    name: str
    label: str
    tensor: Tensor | None = None
    layout: Any = None  # of a packed argument, whose tensor is then its storage
    scalar: type | None = None  # bool, int or float
    position: int | None = None  # among the call's values; None for a result that the call allocates
    dtype: ScalarType | None = None  # of a NumPy integer, which keeps its type


@dataclass
class Arguments:
    op_name: str
    device: Device
    inputs: dict[str, Slot]  # by name
    operands: dict[str, Slot]  # by the caller's name
    outs: list[Slot] | None
    results: list[Slot] = field(default_factory=list)
    # The inputs that a result may coincide with: each work-item reads them only where it then writes.
    in_place: set[str] = field(default_factory=set)
    # Makes the op's return value from its results. By default that is None, the only result, or a tuple.
    returns: Callable[[Sequence[Any]], Any] | None = None

    @property
    def slots(self) -> list[Slot]:
        return [*self.inputs.values(), *self.operands.values(), *self.results]

    def tensor(self, name: str, accepted: Collection[ScalarType] = NUMBERS) -> Tensor:
        """The input `name`, which must be a plain array of an accepted type."""
        return self.tensor_of(self.inputs[name], accepted)

    def optional(self, name: str, accepted: Collection[ScalarType] = NUMBERS) -> Tensor | None:
        slot = self.inputs[name]
        return None if slot.tensor is None and slot.scalar is None else self.tensor_of(slot, accepted)

    def tensor_of(self, slot: Slot, accepted: Collection[ScalarType] = NUMBERS) -> Tensor:
        if slot.tensor is None or slot.layout is not None:
            seen = "packed" if slot.layout else f"a Python {slot.scalar.__name__}" if slot.scalar else "None"
            raise TypeError(f"{slot.label} is {seen}; expected a pyopencl.array.Array")
        self.supported(scalar_type(slot.tensor.type.name, f"the dtype of {slot.label}", accepted), slot.label)
        return slot.tensor

    def supported(self, scalar: ScalarType, label: str) -> ScalarType:
        if scalar is FLOAT64 and not self.device.has_float64:
            raise UnsupportedError(f"{label} is float64, which {self.device.name} lacks; use float32")
        return scalar

    def asked_type(self, dtype: object, accepted: Collection[ScalarType] = NUMBERS) -> ScalarType | None:
        """The type that `out` or `dtype` gives the next result, if either does."""
        asked = None if dtype is None else self.supported(scalar_type(dtype, "dtype", accepted), "dtype")
        if (out := self._next_out()) is None:
            return asked
        given = self.tensor_of(out, accepted).type
        if asked not in (None, given):
            raise InvalidProblemError(f"dtype is {asked} but {out.label} is {given}; they must agree")
        return given

    def asked_shape(self) -> Shape | None:
        """The shape of the `out` that the next result goes to, if there is one."""
        out = self._next_out()
        return self.tensor_of(out).shape if out and out.tensor else None

    def result(self, shape: Shape, scalar: ScalarType) -> Tensor:
        """Declares the next result: the caller's `out`, checked, or else a new C-contiguous array."""
        if len(shape) > MAX_RANK:
            raise InvalidProblemError(f"the result would have rank {len(shape)}; the limit is {MAX_RANK}")
        slot = self._next_out()
        if slot is None:
            name = result_name(len(self.results))
            slot = Slot(name, name, Tensor.contiguous(name, self.supported(scalar, "the result"), shape))
        tensor = self.tensor_of(slot, [scalar])
        if tensor.shape != shape:
            raise InvalidProblemError(f"{slot.label} has shape {tensor.shape}; expected {shape}")
        self.results.append(slot)
        return self.writable(tensor, slot.label)

    def writable(self, tensor: Tensor, label: str) -> Tensor:
        if may_overlap_itself(tensor):
            raise InvalidProblemError(
                f"{label} has shape {tensor.shape} and strides {tensor.strides} (in elements), so its "
                "elements may overlap; expected a view that holds each element once"
            )
        return tensor

    def _next_out(self) -> Slot | None:
        if self.outs is None:
            return None
        if len(self.results) >= len(self.outs):
            raise InvalidProblemError(f"out has {len(self.outs)} array(s); expected a tuple with one for each result")
        slot = self.outs[len(self.results)]
        return None if slot.tensor is None and slot.scalar is None else slot


def result_name(position: int) -> str:
    return f"out{position or ''}"
