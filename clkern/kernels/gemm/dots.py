"""The arithmetic. A dot takes each quad of K as a few 32-bit pieces, and adds their products to a sum."""

from __future__ import annotations

from dataclasses import dataclass, replace

from clkern.device import Device
from clkern.dtypes import FLOAT16, FLOAT32, INT32, UINT32, ScalarType
from clkern.formats.panels import QUAD
from clkern.formats.table import Format

INT32_RUN = 1 << 16  # how many products of 255 and 127 an int32 can sum
_FLOAT_RUN = 1024  # how many products of 128 and 127 a float32 sums exactly; it also bounds a float sum's error
_HALF_RUN = 32  # short enough to lose little, and long enough to repay moving the sums to float32
_HALF = replace(FLOAT16, stored="half", c="half")  # FLOAT16 itself is a float in registers
_SHORT_BITS = 9  # half of a run goes to each int16 lane, which holds 2 ** (8 - b) products of 127 and a code of b bits


@dataclass(frozen=True)
class Dot:
    name: str  # in a config
    file: str  # in templates/gemm/dot
    pieces: int  # in a quad: four floats, two words of two shorts, or one word of four bytes
    piece: ScalarType
    sum: ScalarType
    run: int  # how much of K one sum may take before it is moved to a wider one
    is_integer: bool = True
    needs_native_width: bool = False
    has_halves: bool = False  # whether a sum is two of 16 bits: one for the first two k of each quad, one for the rest
    flips_codes: bool = False  # whether it makes the codes signed, which takes their offset out
    takes_pairs: bool = False  # of rows and of quads, which only the schedule `registers` gives

    @property
    def template(self) -> str:
        return f"/gemm/dot/{self.file}.mako"

    @property
    def has_short_sums(self) -> bool:
        """Whether a sum must end with its run. A float's may go on."""
        return self.name != "float"

    @property
    def depth(self) -> int:
        """How much of K it takes at a time."""
        return 2 * QUAD if self.takes_pairs else QUAD

    @property
    def takes_codes(self) -> bool:
        """Whether it multiplies the weights' unsigned codes, which calls for zero-point compensation."""
        return self.pieces < QUAD and not self.flips_codes


_OF_CPUS = ("x86", "vnni", "avxvnni", "sdot", "i8mm")
NAMES = ("float", "half", "portable", *_OF_CPUS, "khr", "khr_sat", "khr_signed", "dp4a", "sdot4", "sudot4")
SIGNED = ("khr_signed", "sdot4", "sdot", "i8mm", "amx")  # both operands are signed bytes, as narrower codes are
# Only the schedule `amx` takes this one.
AMX = Dot("amx", "amx", 1, UINT32, INT32, INT32_RUN, flips_codes=True)


def float_dot(accumulator: ScalarType) -> Dot:
    return Dot("float", "float", QUAD, accumulator, accumulator, _FLOAT_RUN, is_integer=False)


def half_dot(device: Device) -> Dot:
    half = _HALF if device.half_arithmetic == "native" else FLOAT32
    return Dot("half", "half", QUAD, half, half, _HALF_RUN, is_integer=False)


def integer_dot(name: str, weights: Format) -> Dot:
    if name == "portable":
        return Dot(name, "float", QUAD, FLOAT32, FLOAT32, _FLOAT_RUN)
    if name != "x86":
        flips, pairs = name in SIGNED and weights.operand_bits == 8, name == "i8mm"
        traits = {"needs_native_width": name in _OF_CPUS, "flips_codes": flips, "takes_pairs": pairs}
        return Dot(name, "pairs" if pairs else "bytes", 1, UINT32, INT32, INT32_RUN, **traits)
    if (run := 1 << _SHORT_BITS - weights.operand_bits) >= QUAD:
        return Dot(name, "x86_nibbles", 1, UINT32, INT32, run, needs_native_width=True, has_halves=True)
    # The byte instruction saturates on full-range int8, so these go through 16 bits.
    return Dot(name, "x86_shorts", 2, UINT32, INT32, INT32_RUN, needs_native_width=True)


def integer_dots(device: Device, weights: Format, width: int) -> list[Dot]:
    """The dots that `device` has proven and that work on vectors of `width`, best first."""
    dots = (integer_dot(name, weights) for name in device.integer_dots if name != AMX.name)
    return [dot for dot in dots if width == device.vector_width or not dot.needs_native_width]
