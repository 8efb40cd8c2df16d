"""Keys are unsigned integers that rise in the wanted order. An entry is a key with its column, so no two are equal."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

from clkern.dtypes import E4M3, INT64, UINT32, UINT64, ScalarType
from clkern.kernels.bits import bits_of
from clkern.kernels.view import Accessor


@dataclass(frozen=True)
class Keys(ABC):
    """Writes the C that reads the keys of `source`, along row and col."""

    source: Accessor

    @property
    @abstractmethod
    def bits(self) -> int:
        """How many of a key's low bits can be set."""

    @abstractmethod
    def read(self, width: int, col: str, count: str | None = None) -> str:
        """A vector of keys. Lanes past `count` are unspecified."""

    @property
    def type(self) -> ScalarType:
        return UINT64 if self.bits > 32 else UINT32

    @property
    def widest(self) -> ScalarType:
        """The widest type on the way to a key."""
        return self.type

    @property
    def entry_words(self) -> int:
        """A short key shares one 64-bit word with its column."""
        return 2 if self.bits > 32 else 1

    @property
    def entry(self) -> str:
        """The C type of an entry."""
        return str(UINT64.vector(self.entry_words))


@dataclass(frozen=True)
class ValueKeys(Keys):
    """`source` holds the bits of elements of `scalar`. The kernel's `flip` gives the direction."""

    scalar: ScalarType

    @property
    def bits(self) -> int:
        return 8 * self.scalar.size

    def flip(self, descending: bool) -> int:
        sign = 1 << self.bits - 1
        return (sign if self.scalar.kind == "i" else 0) ^ (2 * sign - 1 if descending else 0)

    def read(self, width: int, col: str, count: str | None = None) -> str:
        vector = self.type.vector(width)
        text = vector.convert(self.source.read(width, "col", count, col=col), self.source.type)
        if self.scalar.is_float:
            largest = bits_of(self.scalar.limits[1] if self.scalar is E4M3 else math.inf, self.scalar)
            text = f"float_key_{vector.tag}({text}, {1 << self.bits - 1:#x}, {largest:#x})"
        return f"({text} ^ flip)"


@dataclass(frozen=True)
class PlaceKeys(Keys):
    """`source` holds indices into an axis of the kernel's `length`, which is the key of those out of range."""

    @property
    def bits(self) -> int:
        return 32

    @property
    def widest(self) -> ScalarType:
        return INT64

    def read(self, width: int, col: str, count: str | None = None) -> str:
        places = (
            f"place_of_{self.source.type.vector(width).tag}({self.source.read(width, 'col', count, col=col)}, length)"
        )
        return self.type.vector(width).convert(f"min({places}, (ulong)length)", UINT64)
