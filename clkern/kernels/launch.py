"""One kernel launch. Its C parameter list and its arguments both come from `Launch.params`."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from clkern.device import Device
from clkern.dtypes import ScalarType, Vector, index_type
from clkern.expr.nodes import HostScalar
from clkern.layout import Tensor, round_up
from clkern.render import render

WORKSPACE = "workspace"
MOST_GROUPS = 65535  # NVIDIA's limit on work-groups along y or z, which no OpenCL query reports
_UNNAMED = "@function@"


def workspace(label: str, scalar: ScalarType, *shape: int) -> Tensor:
    """Scratch memory that the launches of one plan share. Its content is undefined until one writes it."""
    return Tensor.contiguous(f"{WORKSPACE}_{label}", scalar, shape)


@dataclass(frozen=True)
class Pointer:
    """A pointer `name` to element zero of `tensor`. It is passed as a buffer and a byte offset."""

    name: str
    tensor: Tensor
    writes: bool = False

    @property
    def declaration(self) -> str:
        return f"{self._space}uchar *{self.name}_buffer, ulong {self.name}_offset"

    @property
    def argument(self) -> str:
        return f"{self.name}_buffer, {self.name}_offset"

    @property
    def definition(self) -> str:
        pointer = f"{self._space}{self.tensor.type.stored} *"
        return f"{pointer}{self.name} = ({pointer})({self.name}_buffer + {self.name}_offset);"

    @property
    def _space(self) -> str:
        return "global " if self.writes else "global const "


@dataclass(frozen=True)
class Constant:
    """A number that is fixed for the plan but not baked into the program."""

    name: str
    value: int | float
    type: ScalarType

    @property
    def declaration(self) -> str:
        return f"{self.type.c} {self.name}"


@dataclass(frozen=True)
class Variable:
    """A number that comes from the Python scalars of each call."""

    name: str
    scalar: HostScalar

    @property
    def type(self) -> ScalarType:
        return self.scalar.type.computed

    @property
    def declaration(self) -> str:
        return f"{self.type.c} {self.name}"


Param = Pointer | Constant | Variable


def sizes(index: ScalarType | None = None, /, **values: int) -> list[Param]:
    """Integer parameters, all of one type: `index`, or else the narrowest index type that holds them."""
    index = index or index_type(*map(abs, values.values()))
    return [Constant(name, value, index) for name, value in values.items()]


@dataclass(frozen=True)
class Kernel:
    """What a template sees as `kernel`."""

    signature: str
    pointers: str  # statements that apply the offsets; they open the kernel's body
    local_size: tuple[int, ...]
    has_exact_divide: bool
    is_mesa_gpu: bool  # there an array lies in scratch memory if it has a variable index or a list of values

    def exact_quotient(self, vector: Vector, a: str, b: str) -> str:
        """C text for a correctly rounded float32 a / b."""
        return f"{a} / {b}" if self.has_exact_divide else f"exact_quotient_{vector.tag}({a}, {b})"


class Function(NamedTuple):
    """A serial kernel as a C function: how many pointers it takes, and the types of the numbers that follow them."""

    name: str
    text: str
    pointers: int
    numbers: tuple[ScalarType, ...]


class Launch:
    """`arguments` go to the template. They key the cache of sources, so they must be hashable and hold no sizes.

    The keywords declare what the kernel needs. `needs_opencl2` is for sub-group and integer dot built-ins, which some
    compilers declare only from OpenCL C 2.0 on.
    """

    def __init__(
        self,
        template: str,
        name: str,
        arguments: Mapping[str, Any],
        params: Iterable[Param],
        *,
        items: tuple[int, ...],
        local_size: tuple[int, ...],
        local_bytes: int = 0,
        private_bytes: int = 0,
        needs_opencl2: bool = False,
    ) -> None:
        self.template = template
        self.name = name
        self.arguments = arguments
        unique = list({param.name: param for param in params}.values())
        self.pointers = [param for param in unique if isinstance(param, Pointer)]
        self.variables = [param for param in unique if isinstance(param, Variable)]
        self.constants = [param for param in unique if isinstance(param, Constant)]
        self.local_size = local_size
        # The grid is rounded up to whole work-groups, so a kernel must guard against work-items past the end.
        self.global_size = tuple(map(round_up, items, local_size))
        self.local_bytes = local_bytes
        self.private_bytes = private_bytes
        self.needs_opencl2 = needs_opencl2

    @property
    def numbers(self) -> list[Constant | Variable]:
        return [*self.variables, *self.constants]

    @property
    def params(self) -> list[Param]:
        return [*self.pointers, *self.numbers]

    @property
    def program(self) -> tuple[Any, ...]:
        """Two launches have the same source if this is equal."""
        declarations = [param.declaration for param in self.params]
        return self.template, self.name, self.local_size, declarations, self.arguments

    def why_not(self, device: Device) -> str | None:
        """The device limit that this launch exceeds, if any."""
        group = math.prod(self.local_size)
        limits = zip(self.local_size, device.max_item_sizes, strict=False)
        if group > device.max_group_size or any(size > limit for size, limit in limits):
            return (
                f"its work-group {self.local_size} is past the device's limit of "
                f"{device.max_group_size} items within {device.max_item_sizes}"
            )
        spans = zip(self.global_size[1:], self.local_size[1:], strict=True)
        if not device.is_cpu and any(items > size * MOST_GROUPS for items, size in spans):
            return f"it has more than {MOST_GROUPS} work-groups along y or z"
        private = self.private_bytes * (group if device.is_cpu else 1)  # a CPU keeps a group on one stack
        parameters = 16 * len(self.pointers) + sum(max(4, number.type.size) for number in self.numbers)
        for what, needed, limit in (
            ("local memory", self.local_bytes, device.local_bytes),
            ("private memory", private, device.private_bytes),
            ("kernel arguments", parameters, device.max_parameter_bytes),
        ):
            if needed > limit:
                return f"it needs {needed} bytes of {what} and the device has {limit}"
        return None

    @property
    def is_serial(self) -> bool:
        """Whether each work-item is a group of its own, so that it can run as a plain function."""
        return math.prod(self.local_size) == 1 and not self.local_bytes

    def blame(self, log: str) -> str | None:
        """What to tell the user of a compiler's `log`, if the source is theirs."""
        return None

    def text(self, device: Device) -> str:
        """The kernel's source, without the helpers that `render.link` adds."""
        group = "reqd_work_group_size({}, {}, {})".format(*self.local_size, 1, 1)
        opening = f"kernel {_attributes(group, device)}\nvoid {self.name}("
        if device.compiles_kernels_thrice and self.is_serial:
            item = self.as_function(f"{self.name}_item", device)
            arguments = ", ".join([*(p.argument for p in self.pointers), *(n.name for n in self.numbers)])
            return render("serial", item=item, signature=self._signature(opening), arguments=arguments)
        return self._rendered(opening, device)

    def as_function(self, name: str, device: Device) -> Function:
        """A serial kernel as a function, whose last parameter is the item's ids."""
        opening = f"static {_attributes('noinline', device)}\nvoid {_UNNAMED}("  # one rendering serves every name
        text = render("item_function", text=self._rendered(opening, device, "ulong4 item_ids")).replace(_UNNAMED, name)
        return Function(name, text, len(self.pointers), tuple(number.type for number in self.numbers))

    def _signature(self, opening: str, *more: str) -> str:
        declarations = ",\n".join([*(param.declaration for param in self.params), *more])
        return f"{opening}\n{declarations})"

    def _rendered(self, opening: str, device: Device, *more: str) -> str:
        definitions = "\n".join(pointer.definition for pointer in self.pointers)
        signature = self._signature(opening, *more)
        kernel = Kernel(signature, definitions, self.local_size, device.has_exact_divide, device.is_mesa_gpu)
        return _render(self.template, kernel, tuple(self.arguments.items()))


def _attributes(first: str, device: Device) -> str:
    # Without the second, LLVM splits each 16-lane vector in two.
    return f"__attribute__(({first}, min_vector_width(512)))" if device.isa == "avx512" else f"__attribute__(({first}))"


@lru_cache(maxsize=512)
def _render(template: str, kernel: Kernel, arguments: tuple[tuple[str, Any], ...]) -> str:
    return render(template, kernel=kernel, **dict(arguments))
