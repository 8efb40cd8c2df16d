"""The one way that expressions enter kernels: as fused epilogues or prologues, or on their own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from clkern.ctext import plus
from clkern.expr.coordinates import is_coordinate
from clkern.expr.emit import emit
from clkern.expr.nodes import Convert, HostScalar, Input, Node, substitute, walk
from clkern.kernels.launch import Param, Variable
from clkern.kernels.view import Accessor, View
from clkern.layout import Tensor


@dataclass(frozen=True)
class Formula:
    """Expressions (`roots`), the tensors that they read, and the `sinks` that the first few roots are stored to.

    All the tensors have one shape. An Input that is not among `sources` is supplied by the kernel.
    Some sources may be coordinates, which have no memory: see expr/coordinates.py.
    """

    roots: tuple[Node, ...]
    sources: tuple[Tensor, ...] = ()
    sinks: tuple[Tensor, ...] = ()

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.sinks + self.sources

    @property
    def arrays(self) -> tuple[Tensor, ...]:
        """The sources that are in memory."""
        return tuple(tensor for tensor in self.sources if not is_coordinate(tensor))

    def map(self, change: Callable[[Tensor], Tensor]) -> Formula:
        """With every tensor changed alike, as by splitting an axis."""
        return Formula(self.roots, tuple(map(change, self.sources)), tuple(map(change, self.sinks)))

    def along(self, label: str = "", /, **axes: Sequence[int]) -> Fusion:
        """Seen along a kernel's axes. Two fusions in one kernel need different labels."""

        def views(tensors: Iterable[Tensor]) -> tuple[View, ...]:
            return tuple(View.of(tensor, label + tensor.name, **axes) for tensor in tensors)

        coordinates = views(filter(is_coordinate, self.sources))
        return Fusion(label, self.roots, views(self.arrays), views(self.sinks), coordinates)


@dataclass(frozen=True)
class Fusion:
    """A Formula whose tensors are Views along one kernel's axes."""

    label: str
    roots: tuple[Node, ...]
    sources: tuple[View, ...]
    sinks: tuple[View, ...]
    coordinates: tuple[View, ...]

    @cached_property
    def code(self) -> FusionCode:
        kinds = self.sources, self.sinks, self.coordinates
        return FusionCode(self.label, self.roots, *(tuple(view.accessor for view in views) for views in kinds))

    def followed_by(self, formula: Formula) -> Fusion:
        """Also stores `formula`, which sees what this one stores as if it had gone through memory."""
        later = formula.along(self.label, **dict(self.sinks[0].axes))
        stores = dict(zip(self.sinks, self.roots, strict=True))
        stored: dict[Node, Node] = {
            Input(sink.tensor.name, sink.type): Convert(root, sink.type, rounds=True) for sink, root in stores.items()
        }
        stores |= {sink: substitute(root, stored) for sink, root in zip(later.sinks, later.roots, strict=True)}
        sources = dict.fromkeys([*self.sources, *(view for view in later.sources if view not in self.sinks)])
        coordinates = dict.fromkeys(self.coordinates + later.coordinates)
        return Fusion(self.label, tuple(stores.values()), tuple(sources), tuple(stores), tuple(coordinates))

    def params(self) -> list[Param]:
        return [
            *(param for view in self.sources + self.coordinates for param in view.params()),
            *(param for view in self.sinks for param in view.params(writes=True)),
            *(Variable(name, scalar) for scalar, name in self.code.scalars.items()),
        ]


@dataclass(frozen=True)
class FusionCode:
    """The compile-time part of a Fusion."""

    label: str
    roots: tuple[Node, ...]
    sources: tuple[Accessor, ...]
    sinks: tuple[Accessor, ...]
    coordinates: tuple[Accessor, ...]

    @cached_property
    def scalars(self) -> dict[HostScalar, str]:
        found = [node for node in walk(self.roots) if isinstance(node, HostScalar)]
        return {node: f"{self.label}scalar{position}" for position, node in enumerate(found)}

    def prefetch(self, ahead: int = 128, **coordinates: Any) -> str:
        """C that asks a CPU for the cache line that lies `ahead` bytes past one element of the result.

        Transposed stores need it: each column is a stream of its own, and a CPU's prefetcher follows too few.
        """
        sink = self.sinks[0]
        return f"prefetch_{sink.type.tag}x1({plus(sink.at(**coordinates), ahead // sink.type.size)});"

    def statements(
        self,
        width: int,
        axis: str,
        count: str | None = None,
        given: Mapping[str, str] | None = None,
        declares: Sequence[str] = (),
        **coordinates: Any,
    ) -> str:
        """C that reads, computes and stores one vector along `axis`; with `count`, only that many lanes.

        `given` has the C text of the Inputs that the kernel supplies. The roots that have no sink become
        the variables named in `declares`. Every read comes before any write, so a sink may be a source.
        """
        sources = {accessor.name: accessor for accessor in self.sources + self.coordinates}
        leaves: dict[Node, str] = {}
        for node in walk(self.roots):
            if isinstance(node, HostScalar):
                leaves[node] = self.scalars[node]
            elif isinstance(node, Input) and given and node.name in given:
                leaves[node] = given[node.name]
            elif isinstance(node, Input):
                leaves[node] = sources[self.label + node.name].read(width, axis, count, **coordinates)
        lines, values = emit(self.roots, width, leaves, f"{self.label}t")
        for sink, value in zip(self.sinks, values, strict=False):
            lines.append(sink.write(value, width, axis, count, **coordinates))
        stored = len(self.sinks)
        for name, root, value in zip(declares, self.roots[stored:], values[stored:], strict=False):
            lines.append(f"const {root.type.vector(width)} {name} = {value};")
        return "\n".join(lines)
