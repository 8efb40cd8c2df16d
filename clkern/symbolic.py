"""Remembers what a function does to integers, so that other integers need not go through it again.

The function runs once on `Symbol`s, which stand for integers and write down their arithmetic. Whenever it looks at
one (compares it, hashes it, prints it, loops over it), what it saw is written down as a guard. Other integers that
pass the same guards would take the same path, so replaying the arithmetic gives the function's result exactly.
A Symbol is no subclass of int, so there is no way to look at one unseen.
"""

from __future__ import annotations

import operator
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Numbers = tuple[Any, ...]  # of numbers, and of more such tuples
_Step = tuple[int, Callable[[Any, Any], Any], int, int]  # registers[first] = function(registers[..], registers[..])

_MAX_TRACES = 256
_TRACES_ON_TRUST = 12  # each further one must be earned by a replay, as a trace costs several plain runs


class Symbol:
    __slots__ = ("register", "trace", "value")

    def __init__(self, trace: _Trace, register: int, value: Any) -> None:
        self.trace, self.register, self.value = trace, register, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)  # for isinstance

    def __index__(self) -> int:
        return operator.index(concrete(self))

    def __int__(self) -> int:
        return int(concrete(self))

    def __float__(self) -> float:
        return float(concrete(self))

    def __hash__(self) -> int:
        return hash(concrete(self))

    def __repr__(self) -> str:
        return repr(concrete(self))

    def __format__(self, spec: str) -> str:
        return format(concrete(self), spec)

    def __bool__(self) -> bool:
        return bool(concrete(_apply(operator.ne, self, 0)))

    def __neg__(self) -> Any:
        return _apply(operator.sub, 0, self)

    def __abs__(self) -> Any:
        return _apply(_magnitude, self, 0)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def bit_length(self) -> Any:
        return _apply(_bit_length, self, 0)


def concrete(value: Any) -> Any:
    """The number that `value` stands for, if it is a Symbol. Its trace then serves only that number."""
    return value.trace.observe(value) if type(value) is Symbol else value


def smallest(a: Any, b: Any) -> Any:
    """`min`, without the guard: one trace serves whichever is smaller."""
    return _apply(min, a, b)


def largest(a: Any, b: Any) -> Any:
    return _apply(max, a, b)


def _magnitude(value: Any, _: int) -> Any:
    return abs(value)


def _bit_length(value: int, _: int) -> int:
    return value.bit_length()


def _apply(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    a, b = _settled(a), _settled(b)
    if type(a) is not Symbol and type(b) is not Symbol:
        return function(a, b)
    return (a if type(a) is Symbol else b).trace.compute(function, a, b)


def _settled(value: Any) -> Any:
    return value.value if type(value) is Symbol and value.trace.knows(value) else value


def _define(name: str, is_comparison: bool) -> None:
    function = getattr(operator, f"__{name}__")

    def forward(self: Symbol, other: Any) -> Any:
        if not isinstance(other, (int, float)):
            return function(concrete(self), other)
        result = _apply(function, self, other)
        return concrete(result) if is_comparison else result

    def backward(self: Symbol, other: Any) -> Any:
        return _apply(function, other, self) if isinstance(other, (int, float)) else function(other, concrete(self))

    setattr(Symbol, f"__{name}__", forward)
    if not is_comparison:
        setattr(Symbol, f"__r{name}__", backward)


for _name in ("add", "sub", "mul", "floordiv", "truediv", "mod", "pow", "lshift", "rshift", "and", "or", "xor"):
    _define(_name, is_comparison=False)
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    _define(_name, is_comparison=True)


@dataclass
class _Node:
    """Arithmetic, and then either a guard on a register, with a branch for each value seen there, or the result."""

    steps: list[_Step] = field(default_factory=list)
    guard: int | None = None
    branches: dict[Any, _Node] = field(default_factory=dict)
    result: Callable[[list[Any]], Any] | None = None


class _Registers:
    """One register for each distinct input, constant and expression of a tree."""

    def __init__(self, inputs: int) -> None:
        self.initial: list[Any] = [None] * inputs
        self._numbered: dict[object, int] = {}

    def of(self, key: object, initial: Any = None) -> int:
        if key not in self._numbered:
            self._numbered[key] = len(self.initial)
            self.initial.append(initial)
        return self._numbered[key]

    def holding(self, value: Any) -> int:
        return value.register if type(value) is Symbol else self.of((type(value), repr(value)), value)


class _Trace:
    """One path through the function, as a chain of nodes."""

    def __init__(self, registers: _Registers) -> None:
        self.registers = registers
        self.first = self.last = _Node()
        self.is_open = True
        self._computed: set[int] = set()
        self._observed: set[int] = set()

    def knows(self, symbol: Symbol) -> bool:
        """Whether `symbol` may be treated as a constant, because a guard fixes its value.

        A Symbol outlives its trace only in the key of a cache. Hashing the key set a guard, so that one is safe too.
        """
        return symbol.register in self._observed or not self.is_open

    def compute(self, function: Callable[[Any, Any], Any], a: Any, b: Any) -> Symbol:
        value = function(a.value if type(a) is Symbol else a, b.value if type(b) is Symbol else b)
        operands = self.registers.holding(a), self.registers.holding(b)
        register = self.registers.of((function, *operands))
        if register not in self._computed:
            self._computed.add(register)
            self.last.steps.append((register, function, *operands))
        return Symbol(self, register, value)

    def observe(self, symbol: Symbol) -> Any:
        if not self.knows(symbol):
            self._observed.add(symbol.register)
            self.last.guard = symbol.register
            self.last = self.last.branches.setdefault(symbol.value, _Node())
        return symbol.value

    def builder(self, numbers: Numbers) -> Callable[[list[Any]], Numbers]:
        """Makes a tuple nested like `numbers` from the registers."""
        if len(numbers) > 1 and not any(type(number) is tuple for number in numbers):
            return operator.itemgetter(*(self.registers.holding(_settled(number)) for number in numbers))
        parts = [
            self.builder(part) if type(part) is tuple else operator.itemgetter(self.registers.holding(_settled(part)))
            for part in numbers
        ]
        return lambda registers: tuple([part(registers) for part in parts])


class Traces(Generic[T]):
    """The paths that one function has taken, as a tree. Only the inputs that have been seen to vary are Symbols."""

    def __init__(self, first: Sequence[int]) -> None:
        self._first = first
        self._lock = threading.Lock()
        self._start(frozenset())

    def replay(self, inputs: Sequence[int]) -> tuple[T, Numbers] | None:
        """What the function gives for `inputs`, if they take a known path."""
        with self._lock:
            if [inputs[position] for position in self._fixed] != self._fixed_values:
                return None
            registers = [*inputs, *self._registers.initial[len(inputs) :]]
            node = self._root
            while node:
                for target, function, a, b in node.steps:
                    registers[target] = function(registers[a], registers[b])
                if node.result:
                    self._replays += 1
                    return node.result(registers)  # type: ignore[no-any-return]
                node = node.branches.get(registers[node.guard])  # type: ignore[index]
            return None

    def learn(self, inputs: Sequence[int], function: Callable[[list[Any]], tuple[T, Numbers] | None]) -> None:
        """Traces `function`. It gives what all inputs on this path share and their own numbers, or None to give up."""
        with self._lock:
            varying = frozenset(n for n, value in enumerate(inputs) if value != self._first[n]) | self._varying
            if varying != self._varying:
                self._start(varying)
            if not varying or self._attempts >= min(_MAX_TRACES, _TRACES_ON_TRUST + self._replays):
                return
            self._attempts += 1
            trace = _Trace(self._registers)
            try:
                outcome = function([Symbol(trace, n, x) if n in varying else x for n, x in enumerate(inputs)])
                if outcome:
                    shared, build = outcome[0], trace.builder(outcome[1])
                    trace.last.result = lambda registers: (shared, build(registers))
                    self._graft(trace.first)
            finally:
                trace.is_open = False

    def _start(self, varying: frozenset[int]) -> None:
        self._varying = varying
        self._fixed = [position for position in range(len(self._first)) if position not in varying]
        self._fixed_values = [self._first[position] for position in self._fixed]
        self._registers = _Registers(len(self._first))
        self._root: _Node | None = None
        self._attempts = self._replays = 0

    def _graft(self, new: _Node) -> None:
        """Hangs a chain on the tree, at the guard where it leaves the known paths."""
        known = self._root = self._root or new
        while known is not new and new.branches and (known.steps, known.guard) == (new.steps, new.guard):
            ((seen, new),) = new.branches.items()
            known = known.branches.setdefault(seen, new)


def plain(numbers: Any) -> Any:
    """`numbers` with the value of each Symbol, and no guard: for comparing a trace with a plain run."""
    return tuple(map(plain, numbers)) if type(numbers) is tuple else getattr(numbers, "value", numbers)
