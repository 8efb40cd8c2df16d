"""Gives a parsed expression NumPy 2's types. Python scalars are weak: they take the type that they meet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from clkern.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT8, INT64, UINT64, ScalarType, promote
from clkern.errors import InvalidProblemError
from clkern.expr.coordinates import INDEX, PLACE
from clkern.expr.nodes import Apply, Convert, HostScalar, Input, Literal, Node, evaluate, to_type
from clkern.expr.operators import CONSTANTS, OPERATORS, Rule
from clkern.expr.parser import CASTS, Call, Name, Number, Tree, names_in, number

_CHEAP_POWERS: dict[float, tuple[str, ...]] = {0.5: ("sqrt",), 1: (), 2: ("** 2",), 3: ("** 3",), 4: ("** 2", "** 2")}
_EXACT = {
    "unary -", "unary +", "abs", "sign", "copysign", "floor", "ceil", "trunc", "round",
    "where", "relu", "minimum", "maximum", "fmin", "fmax",
}  # fmt: skip


@dataclass(frozen=True)
class Weak:
    """A Python scalar, or arithmetic on several, that has not met an array yet."""

    tree: Tree
    kind: type  # bool, int or float


Value = Node | Weak


def casts_to_float64(tree: Tree) -> bool:
    return isinstance(tree, Call) and (tree.function == "float64" or any(map(casts_to_float64, tree.arguments)))


def convert(value: Value, scalar: ScalarType) -> Node:
    """`value` as `scalar`, without rounding to 16 bits."""
    if isinstance(value, HostScalar) and value.type.kind in "iu" and scalar.is_float:
        return HostScalar(value.tree, scalar)  # so that the kernel needs no wide integers
    if not isinstance(value, Weak):
        return value if value.type is scalar else Convert(value, scalar)
    if isinstance(value.tree, Number):
        return Literal(scalar.literal(to_type(value.tree.value, scalar)), scalar)
    return HostScalar(value.tree, scalar)


class Typer:
    """Types trees over `symbols`. Unless `wide`, float32 stands in wherever NumPy would bring in float64."""

    def __init__(self, symbols: Mapping[str, Value], wide: bool) -> None:
        self._symbols = symbols
        self._widest = FLOAT64 if wide else FLOAT32

    def node(self, tree: Tree) -> Node:
        value = self._value(tree)
        return convert(value, self._common([value]))

    def _value(self, tree: Tree) -> Value:
        if isinstance(tree, Number):
            return Weak(tree, type(tree.value))
        if isinstance(tree, Name):
            if tree.name in self._symbols:
                return self._symbols[tree.name]
            if tree.name not in CONSTANTS:
                known = ", ".join(self._symbols) or "none"
                raise InvalidProblemError(f"{tree.name!r} is not in operands; the names here are: {known}")
            return _weak(CONSTANTS[tree.name])
        values = [self._value(argument) for argument in tree.arguments]
        if tree.function in CASTS:
            return self._cast(values[0], CASTS[tree.function])
        if tree.function == "where":
            return self._where(*values)
        if tree.function == "clip":
            return self._clip(*values)
        if tree.function == "index":
            return _index(*values)
        if tree.function == "random":
            return _random(*values)
        return self._apply(tree.function, *values)

    def _common(self, values: Sequence[Value]) -> ScalarType:
        strong = [value.type for value in values if not isinstance(value, Weak)]
        kinds = {value.kind for value in values if isinstance(value, Weak)}
        common = promote(*strong) if strong else BOOL
        if float in kinds and not common.is_float:
            return self._widest
        if int in kinds and common is BOOL:
            return INT64
        return self._widest if common is FLOAT64 else common

    def _working_type(self, rule: Rule, values: Sequence[Value]) -> ScalarType:
        common = self._common(values)
        if common.is_float:
            return common
        if rule is Rule.FLOAT:
            size = max(common.size if isinstance(value, Weak) else value.type.size for value in values)
            return {1: FLOAT16, 2: FLOAT32}.get(size, self._widest)
        if rule is Rule.DIVIDE:
            return self._widest
        return INT8 if rule is Rule.NUMERIC and common is BOOL else common

    def _apply(self, name: str, *values: Value) -> Value:
        entry = OPERATORS[name]
        weak = [value for value in values if isinstance(value, Weak)]
        strong = [value for value in values if not isinstance(value, Weak)]
        if not strong and entry.on_scalars:
            return _on_host(name, *weak)
        if entry.rule is Rule.COMPARE and (exact := self._compare_integers(name, *values)):
            return exact
        working = self._working_type(entry.rule, values)
        if name == "round" and working is BOOL:
            working = FLOAT16  # as in NumPy, whose floor and ceil keep bool
        if entry.form(working.kind) is None:
            raise InvalidProblemError(f"{name} does not take {working.name}")
        if name == "**" and (cheap := _constant_power(convert(values[0], working), values[1])):
            return cheap
        if entry.rule is Rule.COMPARE and working is not working.computed and all(map(_is_rounded, strong)):
            values = tuple(_on_host(working.name, value) if isinstance(value, Weak) else value for value in values)
        arguments = tuple(convert(value, working) for value in values)
        return Apply(name, arguments, BOOL if entry.rule in (Rule.COMPARE, Rule.TEST) else working)

    def _cast(self, value: Value, target: ScalarType) -> Node:
        if isinstance(value, Weak):
            truncates = value.kind is float and target.kind in "iu"
            value = convert(value, self._widest if truncates else target)
        return Convert(value, target, rounds=True)

    def _where(self, condition: Value, if_true: Value, if_false: Value) -> Node:
        common = self._common([if_true, if_false])
        return Apply("where", (convert(condition, BOOL), convert(if_true, common), convert(if_false, common)), common)

    def _clip(self, value: Value, low: Value, high: Value) -> Value:
        common = self._common([value, low, high])
        if common.kind in "iu":
            # As in NumPy, a bound that the type cannot reach clips nothing.
            low, high = (_saturated(b, common) if isinstance(b, Weak) else b for b in (low, high))
        return self._apply("minimum", self._apply("maximum", convert(value, common), low), high)

    def _compare_integers(self, name: str, left: Value, right: Value) -> Value | None:
        """NumPy compares any two integers exactly, even when no type holds both."""
        for step, (array, other) in ((1, (left, right)), (-1, (right, left))):
            if isinstance(array, Weak) or array.type.kind not in "iu":
                continue
            if isinstance(other, Weak) and other.kind is int:
                held = _saturated(other, array.type)
                fits = _on_host("==", held, other)
                compared = Apply(name, (array, convert(held, array.type))[::step], BOOL)
                if fits == _weak(True):
                    return compared
                return self._where(fits, compared, _on_host(name, *(_weak(0), other)[::step]))
            if array.type is UINT64 and not isinstance(other, Weak) and other.type.kind == "i":
                order = convert(Apply("mixed order", (array, convert(other, UINT64)), UINT64), INT64)
                return Apply(name, (order, convert(_weak(0), INT64))[::step], BOOL)
        return None


def _weak(value: bool | int | float) -> Weak:
    return Weak(number(value), type(value))


def _on_host(name: str, *values: Weak) -> Weak:
    tree = Call(name, tuple(value.tree for value in values))
    if not names_in(tree):
        return _weak(evaluate(tree, {}))
    # The kind of a result depends on the kinds of its arguments, and on the sign of a constant exponent.
    examples = tuple(v.tree if isinstance(v.tree, Number) else number(v.kind(1)) for v in values)
    return Weak(tree, type(evaluate(Call(name, examples), {})))


def _index(axis: Value) -> Node:
    known = axis.tree.value if isinstance(axis, Weak) and isinstance(axis.tree, Number) else None
    if type(known) is not int or known not in INDEX:
        raise InvalidProblemError(f"index takes an axis that is written out: an int from {min(INDEX)} to {max(INDEX)}")
    return INDEX[known]


def _random(seed: Value) -> Node:
    if isinstance(seed, Weak) and seed.kind is int:
        seed = _on_host("&", seed, _weak(UINT64.limits[1]))
    elif isinstance(seed, Weak) or seed.type.kind not in "iu":
        raise InvalidProblemError(
            f"random takes an integer seed, not {seed.kind.__name__ if isinstance(seed, Weak) else seed.type.name}"
        )
    return Apply("philox uniform", (convert(seed, UINT64), convert(PLACE, UINT64)), FLOAT32)


def _is_rounded(node: Node) -> bool:
    """Whether `node` holds only values of its own 16-bit type. Arithmetic does not: it keeps float32's digits."""
    if not node.type.is_float or isinstance(node, Input):
        return True
    if isinstance(node, Convert):
        return node.rounds or not node.argument.type.is_float
    return isinstance(node, Apply) and node.operator in _EXACT and all(map(_is_rounded, node.arguments))


def _saturated(value: Weak, scalar: ScalarType) -> Weak:
    return _on_host("clip", value, *map(_weak, scalar.limits))


def _constant_power(base: Node, exponent: Value) -> Node | None:
    """Small constant powers as products and roots, which are far quicker than pow."""
    if not (isinstance(exponent, Weak) and isinstance(exponent.tree, Number)):
        return None
    power = exponent.tree.value
    if power < 0 and not base.type.is_float:
        raise InvalidProblemError(f"{base.type.name} cannot be raised to the negative power {power}")
    if abs(power) not in _CHEAP_POWERS:
        return None
    for operator in _CHEAP_POWERS[abs(power)]:
        base = Apply(operator, (base,), base.type)
    return base if power > 0 else Apply("/", (convert(_weak(1), base.type), base), base.type)
