"""The gated delta rule, a linear attention. The columns of a head's state never mix, so work-items share them out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT32, ScalarType
from clkern.kernels.base import GROUP_SIZES, WIDTHS, Problem, Schedule, option
from clkern.kernels.faults import fault_flag
from clkern.kernels.launch import Launch, Param, sizes
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div, next_power_of_two, round_up
from clkern.symbolic import concrete

_CPU_STATE_BYTES = 32 << 10  # for one work-item, so that it stays in the first cache
_GPU_ROWS = 16  # of the state, in one work-item's registers


@dataclass(frozen=True)
class DeltaRule(Problem):
    family = "gated_delta_rule"

    q: Tensor  # [B, Hk, T, Dk], as `k` is
    k: Tensor
    v: Tensor  # [B, Hv, T, Dv], as `y` is
    log_decay: Tensor  # [B, Hv, T], as `beta` is
    beta: Tensor
    state: Tensor  # [B, Hv, Dk, Dv]
    y: Tensor
    lengths: Tensor | None
    is_checked: bool

    @property
    def head_shape(self) -> tuple[int, int]:
        """Dk and Dv, which shape the loops and so are built into the kernel."""
        return concrete(self.state.shape[2]), concrete(self.state.shape[3])

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return (Recurrent,)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        head = "x".join(map(str, self.head_shape))
        return {
            "keys": self.k.type.name,
            "values": self.v.type.name,
            "head": head,
            "decodes": bool(self.v.shape[2] == 1),
        }

    @property
    def sizes(self) -> Mapping[str, int]:
        return {"heads": self.v.shape[0] * self.v.shape[1], "tokens": self.v.shape[2]}

    @property
    def accumulator(self) -> ScalarType:
        return FLOAT32

    @property
    def flops(self) -> int:
        return 7 * self.state.size * self.v.shape[2]

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """Values under which the state stays bounded."""
        if self.lengths and tensor.name == self.lengths.name:
            return np.full(count, self.v.shape[2], tensor.type.dtype)
        unit = max(1, self.head_shape[0]) ** -0.5
        low, high = {self.log_decay.name: (-1, 0), self.beta.name: (0, 1)}.get(tensor.name, (-unit, unit))
        return rng.uniform(low, high, count).astype(tensor.type.dtype)


@dataclass(frozen=True)
class Recurrent(Schedule[DeltaRule]):
    """Walks the tokens in order, with the state in a CPU's first cache or a GPU's registers."""

    name = "recurrent"

    width: int = option(*WIDTHS)
    vectors: int = option(1, 2, 4, 8)  # of columns, for each work-item
    columns: int = option(*GROUP_SIZES)  # work-items of a group that lie side by side
    splits: int = option(*GROUP_SIZES)  # work-items of a group that share the rows

    @classmethod
    def default(cls, problem: DeltaRule, device: Device) -> Recurrent:
        depth, cols = (next_power_of_two(max(1, size)) for size in problem.head_shape)
        if not device.is_cpu:
            splits = ceil_div(depth, _GPU_ROWS)
            (items,) = device.fit_group(min(256, splits * min(cols, 32)))
            return cls(1, 1, max(1, items // splits), min(items, splits))
        width = min(device.lanes(FLOAT32), cols)
        return cls(width, max(1, min(4, cols // width, _CPU_STATE_BYTES // (4 * depth * width))), 1, 1)

    @classmethod
    def candidates(cls, problem: DeltaRule, device: Device) -> Iterable[Recurrent]:
        default = cls.default(problem, device)
        if device.is_cpu:
            return default.varied(vectors=(1, 2, 4, 8))
        halves = [replace(default, splits=splits) for splits in (default.splits // 2, default.splits * 2) if splits]
        return [each for start in (default, *halves) for each in start.varied(width=(1, 2, 4), columns=(16, 32, 64))]

    def why_not(self, problem: DeltaRule, device: Device) -> str | None:
        return (
            f"width is {self.width}; the limit is {limit}"
            if self.width > (limit := max(4, device.lanes(FLOAT32)))
            else None
        )

    def lower(self, problem: DeltaRule, device: Device) -> list[Launch]:
        (batch, heads, tokens, _), (depth, cols) = problem.v.shape, problem.head_shape
        outer = {"batch": [0], "head": [1]}
        views = [
            *(View.of(tensor, **outer, token=[2], row=[3]) for tensor in (problem.q, problem.k)),
            View.of(problem.v, **outer, token=[2], col=[3]),
            *(View.of(tensor, **outer, token=[2]) for tensor in (problem.log_decay, problem.beta)),
            *([View.of(problem.lengths, batch=[0])] if problem.lengths else []),
        ]
        written = (
            View.of(problem.state, **outer, row=[2], col=[3]),
            View.of(problem.y, "y", **outer, token=[2], col=[3]),
        )
        params: list[Param] = [param for view in views for param in view.params()]
        params += [param for view in written for param in view.params(writes=True)]
        if is_checked := bool(problem.lengths and problem.is_checked):
            params.append(fault_flag("bad_length", "a length is negative or past T"))
        vec, rows = FLOAT32.vector(self.width), round_up(ceil_div(max(1, depth), self.splits), 4)
        group_cols = self.columns * self.vectors * self.width
        head_groups = ceil_div(cols, group_cols)
        numbers = {"heads": heads, "tokens": tokens, "heads_for_key": heads // max(1, problem.k.shape[1])}
        arguments = {
            "lengths": None,
            **{view.name: view.accessor for view in (*views, *written)},
            **{"vec": vec, "vectors": self.vectors, "rows": rows, "columns": self.columns, "splits": self.splits},
            **{"key_width": depth, "value_width": cols, "is_checked": is_checked, "is_unrolled": not device.is_cpu},
            "rows_left": f"{depth} - first_row - i" if rows * self.splits > depth else None,
            "cols_left": tuple(
                f"{cols - n * self.width} - col" if cols % group_cols else None for n in range(self.vectors)
            ),
        }
        shared = 2 * self.splits * (2 * self.vectors * self.columns * vec.nbytes + FLOAT32.size)
        return [
            Launch(
                "delta_rule",
                f"gated_delta_rule_{problem.v.type.tag}_{rows}x{self.vectors * self.width}",
                arguments,
                [*params, *sizes(INT32, **numbers, head_groups=head_groups)],
                items=(batch * heads * head_groups * self.columns * self.splits,),
                local_size=(self.columns * self.splits,),
                local_bytes=shared if self.splits > 1 else 0,
                private_bytes=rows * self.vectors * vec.nbytes,
            )
        ]
