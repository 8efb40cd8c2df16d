"""GEMV, for the few rows of decoding: it streams the weights once, and on a GPU splits K over the work-group."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import ClassVar

from clkern.device import Device
from clkern.dtypes import INT32
from clkern.formats.panels import QUAD
from clkern.kernels.base import GROUP_SIZES, WIDTHS, option
from clkern.kernels.gemm import dots
from clkern.kernels.gemm.problem import FEW_ROWS, Product, ProductSchedule
from clkern.kernels.gemm.prologue import can_share, norm_of, shared
from clkern.kernels.gemm.quantized_lhs import SharedLhs
from clkern.kernels.launch import Launch, sizes
from clkern.kernels.occupancy import ITEMS_TO_FILL_A_UNIT
from clkern.layout import ceil_div, next_power_of_two, round_up

_SHORT_K, _K_TO_READ_WHOLE_SECTORS = 16, 2048
_ITEMS_PER_CORE = 4
_COLUMNS_TO_SHARE_A_PROLOGUE = 32
_CHUNK_STRETCH = 32
_SMALL_SHARE = 1 << 21  # weights for each core


@dataclass(frozen=True)
class Thin(ProductSchedule):
    name = "thin"
    CPU_ROWS: ClassVar[int] = 4  # past this, a CPU does better with the registers schedule

    rows: int = option(*range(1, 9))
    vectors: int = option(1, 2, 4, 6, 8)
    width: int = option(*WIDTHS)
    dot: str = option(*dots.NAMES)
    columns: int = option(*GROUP_SIZES)  # work-items of a group that take different tiles
    splits: int = option(*GROUP_SIZES)  # work-items that share the K of one tile
    # "inside" quantizes the activations again in every work-item. That saves a launch, which matters to a small GEMV.
    # "shared" does so in every work-group of a GPU, where local memory has room, and also follows an act-order.
    quantize: str = option("before", "inside", "shared")
    prefetch: bool = option(False, True)  # whether a tile asks for its weights ahead of reading them

    @classmethod
    def default(cls, problem: Product, device: Device) -> Thin:
        width, multiple = problem.width(device), problem.rhs.strip.vectors
        dot = problem.dots(device, width)[0].name
        rows = max(1, ceil_div(problem.m, max(1, ceil_div(problem.m, 4))))
        if device.is_cpu:
            vectors = 4 if 8 * rows <= device.vector_registers else 2
            if problem.rhs.memory_order == "col_major":
                vectors = 1  # each lane is a stream of its own
            vectors = max(multiple, min(vectors, next_power_of_two(ceil_div(problem.n, width))))
            thin = cls(rows, vectors, width, dot, 1, 1, "inside", _can_prefetch(problem, device))
            return replace(thin, quantize="before") if thin.why_not(problem, device) or problem.m > rows else thin
        shares = can_share(problem, device) and problem.m <= FEW_ROWS
        return cls(rows, multiple, width, dot, 1, 1, "shared" if shares else "before", False)._filling(problem, device)

    @classmethod
    def candidates(cls, problem: Product, device: Device) -> Iterable[Thin]:
        default = cls.default(problem, device)
        rows = sorted({default.rows, min(8, max(1, problem.m)), min(2, default.rows)})
        yield from default.varied(dot=[dot.name for dot in problem.dots(device, default.width)])
        if device.is_cpu:
            yield from (
                thin for thin in default.varied(rows=rows, vectors=(1, 2, 4, 6, 8)) if thin.rows * thin.vectors <= 24
            )
            yield from default.varied(quantize=("before", "inside"), prefetch=(False, True))
            yield from default.varied(columns=(4,), splits=(1, 4), quantize=("before",))
        else:
            yield from default.varied(quantize=("before", "shared") if can_share(problem, device) else ())
            yield from default.varied(rows=rows, vectors=(1, 2, 4))
            yield from default.varied(columns=(1, 2, 4, 8, 16, 32), splits=(1, 4, 8, 16, 32, 64))

    def why_not(self, problem: Product, device: Device) -> str | None:
        if self.quantize == "inside" and problem.group_splits > 1:
            return "quantize is 'inside', but the second pass needs the rows' scales too"
        if self.quantize == "inside" and not (problem.lhs.inside() and device.is_cpu and self._is_lone):
            return "quantize is 'inside', which needs short rows to quantize, a CPU, and columns and splits of 1"
        if self.prefetch and not _can_prefetch(problem, device):
            return "prefetch is True, which needs a packed weight and a CPU's own built-ins"
        return problem.why_not_dot(device, self.width, self.dot) or problem.rhs.strip.why_not(self.vectors, self.width)

    def lower(self, problem: Product, device: Device) -> list[Launch]:
        if self.quantize == "inside":
            problem = replace(problem, lhs=problem.lhs.inside() or problem.lhs)
        tile = problem.tile(device, self.rows, self.vectors, self.width, self.dot)
        if tile.weights.low_bits == 4 and not tile.weights.values and tile.dot.pieces == QUAD:
            unpacking = _unpacking(device)
            # Intel's compiler unrolls as far as its registers allow, and spills if it is told to go further.
            tile = replace(tile, unpacking=unpacking, unrolls_short_groups=bool(unpacking) and device.vendor != "intel")
        group, norm = self.columns * self.splits, norm_of(problem)
        local_bytes = group * tile.total_bytes * (self.splits > 1) + (norm.local_bytes(tile.rows, group) if norm else 0)
        if self.quantize == "shared" and can_share(problem, device):
            problem = shared(problem, tile, group, device.local_bytes - local_bytes) or problem
        shared_bytes = problem.lhs.local_bytes if isinstance(problem.lhs, SharedLhs) else 0
        unit = tile.group or 2 * QUAD
        # Where K is the contiguous axis, neighbouring items take neighbouring parts of it, so their reads coalesce.
        interleaves = problem.rhs.memory_order == "col_major" and self.splits > 1
        stretch = unit if interleaves else max(unit, round_up(ceil_div(problem.split_depth, self.splits), unit))
        if shared_bytes and not interleaves:  # short stretches keep the items on different banks of local memory
            stretch = round_up(_CHUNK_STRETCH, unit)
        groups = ceil_div(problem.n, self.columns * tile.cols)
        row_tiles = ceil_div(problem.m, tile.rows)
        numbers = sizes(INT32, stretch=stretch) if self.splits > 1 else []
        walks = device.is_cpu and self._is_lone
        if walks:
            # Each item starts with cold caches, and may quantize the rows again, so a small product has few.
            per_core = 1 if problem.n * problem.k < _SMALL_SHARE * device.compute_units else _ITEMS_PER_CORE
            shares = ceil_div(per_core * device.compute_units, max(1, row_tiles * problem.batch * problem.splits))
            item_tiles = max(1, ceil_div(groups, shares))
            groups, numbers = ceil_div(groups, item_tiles), sizes(INT32, item_cols=item_tiles * tile.cols)
        prologues = {"norm": norm and norm.accessor, "shares_rows": shared_bytes > 0}
        return problem.launches(
            device,
            self.name,
            tile,
            self.block,
            {"thin": self, "interleaves": interleaves, "walks": walks, **prologues},
            numbers,
            groups=(row_tiles, groups),
            group_size=group,
            packs_teams=not (norm or shared_bytes),
            local_bytes=local_bytes + shared_bytes,
            private_bytes=4 * tile.total_bytes + problem.lhs.private_bytes(tile),
        )

    @property
    def block(self) -> tuple[int, int]:
        return self.rows, self.columns * self.vectors * self.width

    @property
    def k_per_step(self) -> int:
        return self.splits

    def _filling(self, problem: Product, device: Device) -> Thin:
        """This config with `columns` and `splits` chosen to fill a GPU."""
        cols = self.vectors * self.width
        # With very short rows, one row for each item lets neighbouring items read neighbouring memory.
        rows = 1 if problem.n <= cols and problem.k <= _SHORT_K else self.rows
        tile_bytes = problem.tile(device, rows, self.vectors, self.width, self.dot).total_bytes
        room = min(device.fit_group(256)[0], max(1, next_power_of_two(device.local_bytes // 2 // tile_bytes + 1) // 2))
        columns = min(
            room, 4 if problem.rhs.memory_order == "col_major" else 8, next_power_of_two(ceil_div(problem.n, cols))
        )
        # One item alone reads half of a 32-byte sector, which only a small product can afford.
        fewest = 1 if problem.k < _K_TO_READ_WHOLE_SECTORS else 2
        while columns > fewest and problem.groups(rows, columns * cols) < device.compute_units:
            columns //= 2
        # Each work-group repeats the prologue, so they are as wide as still leaves several for each compute unit.
        has_prologue = self.quantize == "shared" or norm_of(problem)
        widest = min(room, _COLUMNS_TO_SHARE_A_PROLOGUE) if has_prologue else columns
        while columns < widest and problem.groups(rows, 2 * columns * cols) >= 4 * device.compute_units:
            columns *= 2
        wanted = ceil_div(device.compute_units * ITEMS_TO_FILL_A_UNIT, max(1, problem.groups(rows, cols)))
        stretches = ceil_div(problem.split_depth, max(32, problem.depth.padded_group or 0))
        splits = min(64, room // columns, next_power_of_two(max(8, wanted)), next_power_of_two(stretches))
        if has_prologue:  # it cannot pack narrow teams into one group
            splits = max(splits, min(room, device.warp_width) // columns)
        return replace(self, rows=rows, columns=columns, splits=splits)

    @property
    def _is_lone(self) -> bool:
        return self.columns == self.splits == 1


def _unpacking(device: Device) -> str | None:
    """The mantissa pays where one instruction masks and merges. ROCm and Mali do best with plain shifts."""
    if device.is_cpu:
        return None
    if device.vendor == "intel" and not device.architecture:  # before Arc
        return "code_in_byte"
    has_merge = device.vendor in ("nvidia", "intel", "qualcomm") or (device.vendor == "amd" and device.is_mesa_gpu)
    return "code_in_mantissa" if has_merge else None


def _can_prefetch(problem: Product, device: Device) -> bool:
    return bool(device.isa) and "prefetch" in problem.rhs.defs
