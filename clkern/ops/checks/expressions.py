"""Binds expression text to the arguments of a call."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from clkern.dtypes import FLOAT64, ScalarType
from clkern.errors import InvalidProblemError
from clkern.expr.coordinates import coordinates_in
from clkern.expr.inference import Typer, Value, Weak, casts_to_float64, convert
from clkern.expr.nodes import Apply, HostScalar, Input, Node, walk
from clkern.expr.operators import CONSTANTS
from clkern.expr.parser import Name, Tree, names_in, parse
from clkern.kernels.fusion import Formula
from clkern.layout import Shape, Tensor, broadcast_shapes
from clkern.runtime.arguments import Arguments, Slot


class Expression:
    """Parsed text over the call's operands, and over `given` values that the kernel supplies."""

    def __init__(self, args: Arguments, text: object, argument: str, given: Mapping[str, Node] | None = None):
        self._args = args
        self._label = f"{argument} {text!r}"
        self._given = given or {}
        self._tree: Tree = parse(text, argument)
        names = [name for name in names_in(self._tree) if name not in self._given]
        if missing := [name for name in names if name not in args.operands and name not in CONSTANTS]:
            known = ", ".join([*self._given, *args.operands]) or "none"
            raise InvalidProblemError(f"{self._label} names {missing[0]!r}, which is not in operands; known: {known}")
        self._slots = {name: args.operands[name] for name in names if name in args.operands}
        self.arrays = [slot for slot in self._slots.values() if slot.scalar is None]
        self.tensors = [args.tensor_of(slot) for slot in self.arrays]

    def node(self, output: ScalarType | None = None) -> Node:
        """Typed by NumPy's rules, then converted to `output` if there is one."""
        symbols: dict[str, Value] = {name: _symbol(slot) for name, slot in self._slots.items()}
        types = [
            output,
            *(tensor.type for tensor in self.tensors),
            *(node.type for node in self._given.values()),
        ]
        if casts_to_float64(self._tree):
            types.append(self._args.supported(FLOAT64, f"a cast in {self._label}"))
        with self._naming_errors():
            node = Typer({**symbols, **self._given}, wide=FLOAT64 in types).node(self._tree)
        return convert(node, output or node.type)

    def sources(self, node: Node, shape: Shape) -> tuple[Tensor, ...]:
        """The arrays and coordinates that this expression's `node` reads, when it is computed over `shape`."""
        arrays = broadcast_to(self.arrays, shape)
        with self._naming_errors():
            return *arrays, *coordinates_in(node, shape)

    @contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except InvalidProblemError as error:
            raise InvalidProblemError(f"{self._label}: {error}") from None


def broadcast_shape(slots: Iterable[Slot]) -> Shape:
    shapes = {slot.label: slot.tensor.shape for slot in slots if slot.tensor}
    try:
        return broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{label} {shape}" for label, shape in shapes.items())
        raise InvalidProblemError(f"these shapes do not broadcast together: {listed}") from None


def broadcast_to(slots: Iterable[Slot], shape: Shape) -> tuple[Tensor, ...]:
    """The tensors of `slots`, each once, with the output's shape."""
    tensors = {}
    for slot in slots:
        assert slot.tensor
        if not slot.tensor.broadcasts_to(shape):
            raise InvalidProblemError(
                f"{slot.label} has shape {slot.tensor.shape}; expected one that broadcasts to the output's {shape}"
            )
        tensors[slot.name] = slot.tensor.broadcast(shape)
    return tuple(tensors.values())


def epilogue_formula(
    args: Arguments, epilogue: object, y: Node, out: Tensor, sources: Sequence[Tensor] = ()
) -> Formula:
    """Stores `epilogue` of `y` to `out`. `sources` are the tensors that `y` reads, in `out`'s shape."""
    if epilogue is None:
        return Formula((convert(y, out.type),), tuple(sources), (out,))
    if "y" in args.operands:
        raise InvalidProblemError("operands has the key 'y', which in an epilogue is the op's result; rename it")
    expression = Expression(args, epilogue, "epilogue", {"y": y})
    args.in_place.update(slot.name for slot in expression.arrays)
    root = expression.node(out.type)
    read = {node.name for node in walk([root]) if isinstance(node, Input)}
    tensors = (*sources, *expression.sources(root, out.shape))
    return Formula((root,), tuple(tensor for tensor in tensors if tensor.name in read), (out,))


def combined(operator: str, value: Node, tensor: Tensor | None) -> Node:
    """`value` plus or times an element of `tensor`, in `value`'s type: a bias or a scale."""
    if tensor is None:
        return value
    return Apply(operator, (value, convert(Input(tensor.name, tensor.type), value.type)), value.type)


def run_time_scalar(name: str, scalar: ScalarType) -> HostScalar:
    """The Python scalar that the op lists among its inputs as `name`."""
    return HostScalar(Name(name), scalar)


def _symbol(slot: Slot) -> Value:
    if slot.dtype:
        return run_time_scalar(slot.name, slot.dtype)
    if slot.scalar:
        return Weak(Name(slot.name), slot.scalar)
    assert slot.tensor
    return Input(slot.name, slot.tensor.type)
