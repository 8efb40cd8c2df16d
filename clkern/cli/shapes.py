"""Workloads from shapes on the command line."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from clkern.calls.stored import StoredCall
from clkern.cli.flags import refuse
from clkern.dtypes import ALL_TYPES, scalar_type
from clkern.errors import InvalidProblemError

_WEIGHT_FLAGS = ("--format", "--group-size")
FLAGS = ("--dtype", *_WEIGHT_FLAGS, "--activations")


@dataclass(frozen=True)
class _Shaped:
    sizes: str
    arguments: Callable[..., dict[str, Any]]
    flags: tuple[str, ...] = ()  # the flags that affect this op, beside --dtype


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("your own shapes, as in: clkern tune linear --shape 1x4096x4096 --format int4")
    group.add_argument("--shape", action="append", default=[], help="MxNxK for a product; may be repeated")
    group.add_argument("--dtype", default="float32", help="of the activations (default: float32)")
    group.add_argument("--format", default="int4", help="of a packed weight, or 'plain' (default: int4)")
    group.add_argument("--group-size", type=int, help="of a quantized weight (default: as pack_weight's)")
    group.add_argument("--activations", help="what linear quantizes them to: int8 or float8_e4m3fn")


def calls_for(options: argparse.Namespace) -> dict[str, StoredCall]:
    """Each call, keyed by the command line that would ask for it alone."""
    ops = options.ops or ["linear"]
    if unknown := [op for op in ops if op not in _SHAPED]:
        raise InvalidProblemError(
            f"--shape serves {', '.join(_SHAPED)}; for {unknown[0]}, give a file with --workloads"
        )
    obeyed = {"--dtype", *(flag for op in ops for flag in _SHAPED[op].flags)}
    refuse(options, [flag for flag in FLAGS if flag not in obeyed], f"on {' or '.join(ops)}")
    if options.format == "plain":
        refuse(options, ["--group-size"], "with --format plain")
    scalar_type(options.dtype, "--dtype", ALL_TYPES)
    flags = "".join(f" {flag} {value}" for flag, value in options.given.items() if flag in FLAGS)
    return {
        f"{op} --shape {shape}{flags}": {"op": op, "arguments": _SHAPED[op].arguments(options, *_sizes(op, shape))}
        for op in ops
        for shape in options.shape
    }


def _sizes(op: str, shape: str) -> list[int]:
    names, parts = _SHAPED[op].sizes, re.split(r"\s*[x,]\s*", shape.strip().lower())
    if len(parts) != names.count("x") + 1 or not all(re.fullmatch(r"[1-9][0-9]{0,9}", part) for part in parts):
        raise InvalidProblemError(f"--shape is {shape!r}; {op} takes {names}, all positive")
    return list(map(int, parts))


def _array(options: argparse.Namespace, *shape: int) -> dict[str, Any]:
    return {"array": {"dtype": options.dtype, "shape": list(shape)}}


def _weight(options: argparse.Namespace, n: int, k: int) -> dict[str, Any]:
    if options.format == "plain":
        return _array(options, n, k)
    return {"PackedWeight": {"shape": [n, k], "format": options.format, "group_size": options.group_size}}


_SHAPED = {
    "matmul": _Shaped("MxNxK", lambda o, m, n, k: {"a": _array(o, m, k), "b": _array(o, k, n)}),
    "linear": _Shaped(
        "MxNxK",
        lambda o, m, n, k: {"x": _array(o, m, k), "weight": _weight(o, n, k), "activations": o.activations},
        (*_WEIGHT_FLAGS, "--activations"),
    ),
    "linear_backward_input": _Shaped(
        "MxNxK", lambda o, m, n, k: {"dy": _array(o, m, n), "weight": _weight(o, n, k)}, _WEIGHT_FLAGS
    ),
    "requantize": _Shaped(
        "NxK", lambda o, n, k: {"latent": _array(o, n, k), "weight": _weight(o, n, k)}, _WEIGHT_FLAGS
    ),
    "reduce": _Shaped("ROWSxCOLS", lambda o, *shape: {"op": "sum", "x": _array(o, *shape), "axis": -1}),
    **dict.fromkeys(
        ("copy", "softmax", "layer_norm", "rms_norm"), _Shaped("ROWSxCOLS", lambda o, *shape: {"x": _array(o, *shape)})
    ),
}
