"""The one definition of the packed weight layout. templates/pack/panels.mako is its C form.

A weight [N, K] is cut into panels of `panel` columns (values of n), and K into quads of four.

    data     [batch][panel][quad][...]     a quad of a panel is contiguous, so a kernel streams a panel
      floats       [4 k][panel columns]
      8-bit        [panel columns] words of four k; int8 is stored plus 128
      4-bit        [panel columns / 2] words of four k; `lanes` words hold `lanes` columns in their
                   low nibbles and the next `lanes` columns in their high nibbles
      5 and 6-bit  the low four bits, as above. Each bundle of four or two quads is followed by as many
                   words of high bits as one quad has words: a byte holds those of the same byte of each quad
      2 and 3-bit  the low two bits of two quads share their words, as the high bits of 6-bit codes do. The third
                   bits follow each bundle of four quads, as those of 5-bit codes do
    planes   [panel][record][plane][entry][panel columns]; a record is the groups that share the coarsest plane
    order    [K], with activation order: the element of a row that stands at each k, so that groups are whole
    places   [K], its inverse

Padding holds zeros. A group whose size is not a multiple of four is padded to one.
A stack of experts [E, N, K] is E such weights, one after another.
"""

from __future__ import annotations

from typing import NamedTuple

from clkern.device import Device
from clkern.dtypes import FLOAT32, UINT32, ScalarType
from clkern.formats.table import Format, Plane
from clkern.layout import Shape, Tensor, ceil_div, next_power_of_two, round_up

QUAD = 4
_GPU_PANEL = 64  # a quad of an int4 panel is then one 128-byte memory transaction
_MATRIX_ALIGNMENT = 32  # words; each matrix of a stack starts on such a transaction


class Depth(NamedTuple):
    """How a kernel's K, which counts whole quads, maps to the `length` elements of a row.

    This is what a program bakes in. Its C text uses the kernel parameter `length`.
    """

    group: int | None  # elements that share a scale; None for the whole row
    is_ragged: bool  # whether any quad has padding

    @staticmethod
    def of(length: int, group_size: int | None) -> Depth:
        group = group_size if group_size and group_size < length else None
        return Depth(group, length % QUAD != 0 or (group or QUAD) % QUAD != 0)

    @property
    def pads_groups(self) -> bool:
        return self.group is not None and self.group % QUAD != 0

    @property
    def padded_group(self) -> int | None:
        return self.group and round_up(self.group, QUAD)

    def groups(self, length: int) -> int:
        return ceil_div(length, self.group) if self.group else 1

    def padded(self, length: int) -> int:
        """The kernel's K."""
        whole, rest = divmod(length, self.group) if self.group else (0, length)
        return whole * (self.padded_group or 0) + round_up(rest, QUAD)

    def group_of(self, k: str) -> str:
        return f"({k}) / {self.padded_group}" if self.group else "0"

    def source(self, k: str) -> str:
        """The element that the kernel's `k` stands for."""
        return f"{self.group_of(k)} * {self.group} + ({k}) % {self.padded_group}" if self.pads_groups else k

    def position(self, element: str) -> str:
        """The kernel's k for an element: the inverse of `source`."""
        if not self.pads_groups:
            return element
        return f"({element}) / {self.group} * {self.padded_group} + ({element}) % {self.group}"

    def remaining(self, k: str) -> str | None:
        """How many elements there are from the quad at `k` on, or None if every quad is full."""
        if self.pads_groups:
            return f"min({self.group} - ({k}) % {self.padded_group}, length - ({self.source(k)}))"
        return f"length - ({k})" if self.is_ragged else None


class Panels(NamedTuple):
    """The part of a layout that a program bakes in."""

    format: Format
    scale_type: ScalarType
    lanes: int
    panel: int
    depth: Depth
    is_shuffled: bool = False

    @property
    def strip(self) -> int:
        """The columns that one vector of words holds."""
        return self.lanes * (2 if self.format.low_bits < 8 else 1)

    @property
    def moves_elements(self) -> bool:
        """Whether an element's k differs from its place in the row."""
        return self.depth.pads_groups or self.is_shuffled

    @property
    def stored(self) -> ScalarType:
        """What a pointer to the data points at."""
        return UINT32 if self.format.is_quantized else self.format.element or UINT32

    @property
    def quad_step(self) -> int:
        """How many of `stored` a quad of a panel takes, without its high bits. With 2 low bits, two quads do."""
        return self.panel * QUAD * self.quads_per_word * self.format.low_bits // (8 * self.stored.size)

    @property
    def quads_per_word(self) -> int:
        return 2 if self.format.low_bits == 2 else 1

    @property
    def bundle_step(self) -> int:
        return self.quad_step * (self.bundle // QUAD // self.quads_per_word + bool(self.format.high_bits))

    @property
    def bundle(self) -> int:
        """The values of k whose highest bits share a word."""
        return QUAD * self.quads_per_word * self.format.low_bits // (self.format.high_bits or self.format.low_bits)

    @property
    def record(self) -> int:
        """The groups whose scales, minimums and zeros are stored together."""
        return max((plane.groups for plane in self.format.planes), default=1)

    def type_of(self, plane: Plane) -> ScalarType:
        return plane.type or self.scale_type

    def record_bytes(self, before: Plane | None = None) -> int:
        """What a record of a panel takes, or its planes `before` one of them."""
        planes = self.format.planes[: self.format.planes.index(before.stored) if before else None]
        return self.panel * sum(self.record // plane.groups * self.type_of(plane).size for plane in planes)


class PackedLayout(NamedTuple):
    """The layout of one weight. It is a tuple, because every call on a packed weight hashes it."""

    format: Format
    n: int
    k: int
    group_size: int | None
    scale_type: ScalarType
    lanes: int
    panel: int
    batch: int = 1
    is_shuffled: bool = False  # GPTQ's act-order: the groups lie scattered over a row
    experts: int | None = None  # the matrices of a stack

    def __repr__(self) -> str:
        scales = "power-of-two" if self.format.has_exponents else self.scale_type
        groups = f" in groups of {self.group_size} with {scales} scales" * self.format.is_quantized
        return f"packed {self.format} {self.shape}{groups}{', in activation order' * self.is_shuffled}"

    @staticmethod
    def for_device(
        device: Device,
        format: Format,
        n: int,
        k: int,
        group_size: int | None = None,
        scale_type: ScalarType = FLOAT32,
        batch: int = 1,
    ) -> PackedLayout:
        """The layout depends on the device's class and never on a config, so it survives retuning."""
        lanes = device.lanes(format.element or FLOAT32)
        panel = 2 * lanes if device.is_cpu else max(2 * lanes, min(_GPU_PANEL, next_power_of_two(n)))
        return PackedLayout(format, n, k, group_size, scale_type, lanes, panel, batch)

    @property
    def stack(self) -> Shape:
        """The axes that come before those of one matrix."""
        return (self.experts,) if self.experts else ()

    @property
    def shape(self) -> Shape:
        return *self.stack, self.n, self.k

    @property
    def depth(self) -> Depth:
        return Depth.of(self.k, self.group_size)

    @property
    def panels(self) -> Panels:
        return Panels(self.format, self.scale_type, self.lanes, self.panel, self.depth, self.is_shuffled)

    @property
    def columns(self) -> int:
        return round_up(self.n, self.panel)

    @property
    def quads(self) -> int:
        return self.depth.padded(self.k) // QUAD

    @property
    def groups(self) -> int:
        return self.depth.groups(self.k)

    @property
    def data_words(self) -> int:
        return self.batch * self.columns * self.quads * self.format.bits // 8

    @property
    def plane_words(self) -> int:
        panels = self.panels
        return self.columns // self.panel * (self.groups // panels.record) * panels.record_bytes() // 4

    @property
    def words(self) -> int:
        """The size of one matrix."""
        words = self.data_words + self.plane_words + 2 * self.k * self.is_shuffled
        return round_up(words, _MATRIX_ALIGNMENT) if self.experts else words

    def storage(self, name: str) -> Tensor:
        return Tensor.contiguous(name, UINT32, (*self.stack, self.words))
