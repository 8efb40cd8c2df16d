"""`define_op`: a user's template as an op, on the same road as clkern's own."""

from __future__ import annotations

import dis
import inspect
import keyword
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from clkern.calls.call import Call
from clkern.calls.dispatch import operation
from clkern.calls.signature import python_scalar
from clkern.dtypes import ALL_TYPES, BOOL, FLOAT32, FLOAT64, INT64, scalar_type
from clkern.errors import InvalidProblemError
from clkern.expr.nodes import HostScalar
from clkern.expr.parser import Name
from clkern.kernels.custom.problem import LOCAL_AXES, Custom, CustomSchedule, Definition, checked_sizes, seen
from clkern.kernels.custom.template import PREFIX, UserTemplate
from clkern.kernels.launch import WORKSPACE, Variable
from clkern.layout import MAX_RANK, Tensor
from clkern.runtime.arguments import Arguments
from clkern.symbolic import concrete

MAX_COMBINATIONS = 512  # of the tunable values
_KEYWORDS = ("out", "queue", "wait_for", "config")
_OP_NAME = re.compile(r"[A-Za-z]\w*(\.\w+)+", re.ASCII)
# Names that the call's keywords, its config, the runtime's buffers or Mako itself take.
_TAKEN = (*_KEYWORDS, *LOCAL_AXES, "local_size", "schedule", "context", "loop", "self", "capture", "caller")
_TAKEN_PATTERN = re.compile(rf"out\d+|({PREFIX}|{WORKSPACE}).*")


def define_op(
    name: str,
    template: str | Path,
    *,
    arguments: Sequence[str],
    results: Callable[..., Mapping[str, tuple[Any, Any]]],
    grid: Callable[..., Any],
    tunable: Mapping[str, Sequence[Any]] | None = None,
    local_size: Any = None,
) -> Callable[..., Any]:
    """An op from the body of an OpenCL C kernel, given as Mako text or as the Path of a UTF-8 file.

    - `name` is words joined by a dot, as in "mine.row_sums", which keeps it apart from clkern's names.
    - `arguments` names the op's arguments. In a call, each is an array, a Python number or None. The op also takes
      `out`, `queue`, `wait_for` and `config`. A result that overlaps an argument is refused.
    - `results(*arguments)` gives `{name: (shape, dtype)}`. The op returns one result as it is, and several as a tuple.
    - `grid(*arguments, *tunable)` gives the work-items along one to three axes. They are rounded up to whole
      work-groups and nothing checks an index, so the kernel must skip the work-items past the end.
    - `tunable` lists the values of each option, the default first. They are bools, ints, floats or strs.
    - `local_size` is a tuple, or a function like `grid`. Without it, `local_x`, `local_y` and `local_z` are tuned.

    These functions take all their parameters in order, or any of them by name. They see an array's `shape`, `dtype`,
    `ndim` and `size`. A number that they use gets a plan for each of its values. The template sees these names:

    - `x.load(i, j)` is C text for one element of an array. The 16-bit and 8-bit floats come as `float`.
    - `y.store(i, j, value=text)` is C text that converts and stores one element of a result.
    - `x.shape[0]` is C text for a size, so a new size builds nothing. It is an `int`, or a `long` if an array of the
      call needs one.
    - `x.ndim`, `x.dtype` and `x.ctype` are the rank, the NumPy type, and the C type that `load` gives.
    - A number is a C variable of its name: a `long`, a `uchar` for a bool, or a `float`, which is a `double` beside a
      float64 array.
    - None is None, for `% if bias is None:`. An option is its value in Python, and `local_size` is a tuple.

    C names that start with `ck_` are clkern's. Each combination of types, ranks and options is a program of its own,
    and so is a call on an array whose last axis is strided.

    The tuner fills float arguments with random numbers, and integer ones with indices that are valid along every axis.
    It rejects a config whose result differs from the default's, at the given sizes or with each axis one shorter.
    Records are stored under a digest of the template, so editing it retires them.
    """
    if not isinstance(name, str) or not _OP_NAME.fullmatch(name):
        raise InvalidProblemError(f"name is {name!r}; expected words of ASCII joined by a dot, as in 'mine.row_sums'")
    if isinstance(arguments, str) or not isinstance(arguments, Sequence):
        raise InvalidProblemError(f"arguments is {arguments!r}; expected a tuple of names")
    options = _checked_options(tunable or {})
    _check_names([*arguments, *options])
    if local_size is not None and not callable(local_size):
        fixed = checked_sizes(local_size, "local_size", 1, range(1, 4))
        local_size = lambda: fixed  # noqa: E731
    definition = Definition(
        name,
        _template(template, name),
        _by_name(results, "results", arguments),
        _by_name(grid, "grid", [*arguments, *options]),
        local_size and _by_name(local_size, "local_size", [*arguments, *options]),
        options,
    )
    # A plan serves every value of a number, unless one of these functions reads it.
    shaping = [
        any(_may_read(f, n, argument) for f in (results, grid, local_size)) for n, argument in enumerate(arguments)
    ]
    positional = (inspect.Parameter(each, inspect.Parameter.POSITIONAL_OR_KEYWORD) for each in arguments)
    keywords = (inspect.Parameter(each, inspect.Parameter.KEYWORD_ONLY, default=None) for each in _KEYWORDS)
    signature = inspect.Signature([*positional, *keywords])

    def call_of(
        *args: Any, out: Any = None, queue: Any = None, wait_for: Any = None, config: Any = None, **named: Any
    ) -> Any:
        if named or len(args) != len(shaping):
            args = signature.bind(*args, **named).args
        if isinstance(config, Mapping):
            config = {"schedule": CustomSchedule.name, **config}
        values = tuple(python_scalar(value) if is_read else None for value, is_read in zip(args, shaping, strict=True))
        return Call(args, values, queue, wait_for, config, out)

    call_of.__name__ = call_of.__qualname__ = name
    call_of.__doc__, vars(call_of)["__signature__"] = f"The op {name}, made by define_op.", signature
    return operation(lambda args, *values: _described(definition, args, values), *arguments)(call_of)


def _described(definition: Definition, args: Arguments, values: Sequence[Any]) -> Custom:
    arguments: dict[str, Any] = {}
    for (name, slot), value in zip(args.inputs.items(), values, strict=True):
        arguments[name] = _fixed(args.tensor(name, ALL_TYPES)) if slot.tensor else value
    wanted = definition.results(seen(arguments.items()))
    is_pairs = isinstance(wanted, Mapping) and all(
        isinstance(v, (tuple, list)) and len(v) == 2 for v in wanted.values()
    )
    if not (wanted and is_pairs):
        raise InvalidProblemError(f"results of {definition.name} gave {wanted!r}; expected {{name: (shape, dtype)}}")
    _check_names([*arguments, *definition.tunable, *wanted])
    results = []
    for name, (shape, dtype) in wanted.items():
        shape = checked_sizes(shape, f"the shape of {name}", 0, range(MAX_RANK + 1))
        results.append((name, _fixed(args.result(shape, scalar_type(dtype, f"the dtype of {name}", ALL_TYPES)))))
    is_wide = any(slot.tensor and slot.tensor.type is FLOAT64 for slot in args.slots)
    types = {bool: BOOL, int: INT64, float: FLOAT64 if is_wide else FLOAT32}
    numbers = [
        Variable(name, HostScalar(Name(name), slot.dtype or types[slot.scalar]))
        for name, slot in args.inputs.items()
        if slot.scalar
    ]
    return Custom(definition, tuple(arguments.items()), tuple(numbers), tuple(results))


def _fixed(tensor: Tensor) -> Tensor:
    """A user's function may do anything with a size, so it gets true integers and not traced ones."""
    return replace(tensor, shape=tuple(map(concrete, tensor.shape)), strides=tuple(map(concrete, tensor.strides)))


def _template(source: str | Path, name: str) -> UserTemplate:
    if isinstance(source, str):
        return UserTemplate(source, f"the template of {name}")
    if not isinstance(source, Path):
        raise TypeError(f"template is of type {type(source).__name__}; expected Mako text, or a Path")
    try:
        return UserTemplate(source.read_text("utf-8-sig"), str(source))
    except UnicodeDecodeError as error:
        raise InvalidProblemError(f"{source} is not UTF-8: {error}") from None


def _check_names(names: Sequence[Any]) -> None:
    for name in names:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or keyword.iskeyword(name):
            raise InvalidProblemError(
                f"{name!r} cannot name an argument, an option or a result; expected an identifier"
            )
        if name in _TAKEN or _TAKEN_PATTERN.fullmatch(name) or names.count(name) > 1:
            raise InvalidProblemError(f"the name {name!r} is taken, by clkern or by another part of this op")


def _checked_options(tunable: Mapping[str, Sequence[Any]]) -> dict[str, tuple[Any, ...]]:
    for name, values in tunable.items():
        kinds = {type(value) for value in values} if isinstance(values, (tuple, list, range)) else set()
        if len(kinds) != 1 or not kinds <= {bool, int, float, str}:
            raise InvalidProblemError(
                f"tunable {name!r} is {values!r}; expected a tuple of bools, ints, floats or strs"
            )
    if (count := math.prod(map(len, tunable.values()))) > MAX_COMBINATIONS:
        raise InvalidProblemError(f"tunable has {count} combinations; the limit is {MAX_COMBINATIONS}")
    return {name: tuple(values) for name, values in tunable.items()}


def _by_name(function: Any, what: str, names: Collection[str]) -> Callable[[Mapping[str, Any]], Any]:
    """A function that uses the op's own names takes those that it lists. Any other takes them all, in order."""
    if not callable(function):
        raise TypeError(f"{what} is {function!r}; expected a function of {', '.join(names)}")
    signature = inspect.signature(function)
    listed = [name for name, each in signature.parameters.items() if each.kind is not each.VAR_KEYWORD]
    if all(name in names for name in listed):
        wanted = listed if len(listed) == len(signature.parameters) else names
        return lambda values: function(**{name: values[name] for name in wanted})
    try:
        signature.bind(*names)
    except TypeError:
        raise InvalidProblemError(f"{what} takes {signature}; expected some of ({', '.join(names)})") from None
    return lambda values: function(*(values[name] for name in names))


def _may_read(function: Any, position: int, name: str) -> bool:
    """False only if the function's code never mentions the parameter that takes this argument."""
    if not inspect.isfunction(function):
        return function is not None
    code = function.__code__
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        return True
    used = (instruction.argval for instruction in dis.get_instructions(code))
    mentioned = {
        each for value in used for each in (value if isinstance(value, tuple) else (value,)) if type(each) is str
    }
    return bool(mentioned & {name, *code.co_varnames[: code.co_argcount][position : position + 1]})
