"""A call as JSON. It holds only the public arguments, so it means the same in every release."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from clkern.calls.arithmetic import arithmetic_type
from clkern.calls.call import Call
from clkern.calls.dispatch import OPERATIONS, Operation, public_names
from clkern.calls.packed import Packed, placeholder
from clkern.calls.signature import python_scalar
from clkern.dtypes import ALL_TYPES, FLOAT32, INTEGERS, ScalarType, scalar_type
from clkern.errors import ClkernError, InvalidProblemError
from clkern.files import saving

WORKLOADS_FORMAT, WORKLOADS_VERSION = "clkern-workloads", 1
_NOT_STORED = ("queue", "wait_for", "config")
_MAX_ELEMENTS = 2**62


StoredCall = dict[str, Any]


def write_workloads(path: Path, calls: Sequence[StoredCall]) -> None:
    """One call on each line, so that people can delete some."""
    lines = ",\n".join(f"  {json.dumps(call)}" for call in calls)
    with saving(path) as temporary:
        head = f'"format": "{WORKLOADS_FORMAT}", "version": {WORKLOADS_VERSION}'
        temporary.write_text(f'{{{head}, "calls": [\n{lines}\n]}}\n', "utf-8")


def encode_call(op: Operation, args: tuple[Any, ...], kwargs: Mapping[str, Any], arithmetic: ScalarType) -> StoredCall:
    bound = op.signature.bind(*args, **kwargs).arguments
    stored = {"op": op.name, "arguments": {k: _encode(v) for k, v in bound.items() if k not in _NOT_STORED}}
    return stored if arithmetic is FLOAT32 else {**stored, "arithmetic": arithmetic.name}


def decode_call(stored: Any, queue: cl.CommandQueue) -> tuple[Operation, Call[Any]]:
    """The call on arrays without memory."""
    if not isinstance(stored, dict) or not isinstance(stored.get("arguments"), dict):
        raise InvalidProblemError("a stored call must be an object with 'op' and 'arguments'")
    name = stored.get("op")
    if not isinstance(name, str) or name not in OPERATIONS or name.startswith("_"):
        raise InvalidProblemError(f"a stored call has the op {name!r}; expected one of {public_names()}")
    try:
        arguments = {key: _decode(value, queue) for key, value in stored["arguments"].items()}
        call = OPERATIONS[name].call_of(**arguments, queue=queue)
        return OPERATIONS[name], replace(call, arithmetic=arithmetic_type(stored.get("arithmetic", "float32")))
    except ClkernError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise InvalidProblemError(f"the stored arguments of {name} are malformed: {error!r}") from None


def _encode(value: Any) -> Any:
    if isinstance(value, Packed):
        return {type(value).__name__: value._description()}
    if isinstance(value, Array):
        return {
            "array": {
                "dtype": value.dtype.name,
                "shape": _encode(value.shape),
                "strides": _encode(value.strides),
            }
        }
    if isinstance(value, Mapping):
        return {"dict": {key: _encode_operand(entry) for key, entry in value.items()}}
    if isinstance(value, np.ndarray):
        return _encode(value.tolist())
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_encode(entry) for entry in value]
    if value is None or isinstance(value, str):
        return value
    scalar = python_scalar(value)
    if scalar is None:
        return np.dtype(value).name
    # JSON has no infinity and no NaN.
    return {"float": str(scalar)} if isinstance(scalar, float) and not math.isfinite(scalar) else scalar


def _encode_operand(value: Any) -> Any:
    """A NumPy integer keeps its type in an expression."""
    return {"integer": [value.dtype.name, int(value)]} if isinstance(value, np.integer) else _encode(value)


def _decode(value: Any, queue: cl.CommandQueue) -> Any:
    if isinstance(value, list):
        return tuple(_decode(entry, queue) for entry in value)
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag == "dict":
        return {key: _decode(entry, queue) for key, entry in content.items()}
    if tag == "float":
        return float(content)
    if tag == "integer":
        return scalar_type(content[0], "a stored integer's type", INTEGERS).dtype.type(content[1])
    shape, strides = content["shape"], content.get("strides")
    if not all(type(n) is int and abs(n) < _MAX_ELEMENTS for n in [*shape, *(strides or ())]):
        raise ValueError(f"shape {shape} and strides {strides} must hold integers")
    if tag != "array":
        return {kind.__name__: kind for kind in Packed._types}[tag]._placeholder(content, queue)
    if strides is not None and len(strides) != len(shape):
        raise ValueError(f"shape {shape} and strides {strides} differ in length")
    return placeholder(queue, shape, scalar_type(content["dtype"], "a stored dtype", ALL_TYPES).dtype, strides)
