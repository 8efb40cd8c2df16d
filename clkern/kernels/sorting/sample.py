"""Draws a token from each row of logits.

A token's mass is an integer: `unit` for the best, and less for the others. So sums are exact in any order.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT16, INT32, INT64, ScalarType
from clkern.kernels.base import Schedule, option
from clkern.kernels.launch import Constant, Launch, Param, Pointer, Variable, sizes, workspace
from clkern.kernels.sorting.rankers import counter_bytes, rankers, worker_count
from clkern.kernels.sorting.ranking import Ranking, RankingProblem
from clkern.kernels.view import View
from clkern.layout import Tensor, next_power_of_two, round_up

_BINNED_FROM = 256
_DIGIT_BITS = 8


@dataclass(frozen=True)
class Sample(RankingProblem):
    family = "sample"

    logits: Tensor
    uniform: Tensor
    tokens: Tensor
    keep: int
    inverse_temperature: Variable
    nucleus: Variable | None  # top_p, where 2**64 would be all
    min_p: Variable | None

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking.of(self.logits, self.keep, descending=True)

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        found = rankers(self.ranking, device)
        if not device.is_cpu or self.keep < self.ranking.cols:
            return found
        return (Bins, *found) if self.keep >= _BINNED_FROM else (*found, Bins)

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {"logits": self.logits.type.name, "top_k": bool(self.keep < self.ranking.cols)}

    @property
    def accumulator(self) -> ScalarType:
        return self.logits.type.computed

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        values = rng.random(count) if tensor.name == self.uniform.name else 3 * rng.standard_normal(count)
        return values.astype(tensor.type.dtype)

    def operands(self) -> tuple[dict[str, Any], list[Param]]:
        """The template arguments and the parameters of a launch that draws the tokens."""
        row = range(self.tokens.ndim)
        logits = View.of(self.logits, row=row, col=[self.tokens.ndim])
        uniform, tokens = View.of(self.uniform, row=row), View.of(self.tokens, "tokens", row=row)
        arguments: dict[str, Any] = {view.name: view.accessor for view in (logits, uniform, tokens)}
        unit = Constant("unit", 2**62 // next_power_of_two(self.keep), INT64)
        params = [*logits.params(), *uniform.params(), *tokens.params(writes=True), unit, self.inverse_temperature]
        arguments |= {"keys": self.ranking.keys, "has_nucleus": bool(self.nucleus), "has_min_p": bool(self.min_p)}
        return arguments, [*params, *filter(None, (self.nucleus, self.min_p))]

    def afterwards(self, device: Device) -> list[Launch]:
        arguments, params = self.operands()
        group = 1 if device.is_cpu else device.fit_group(32 if self.keep <= 1024 else 256)[0]
        return [
            Launch(
                "sorting/draw",
                f"draw_{self.logits.type.tag}",
                arguments,
                [Pointer("ranked", self.ranking.ranked), *params, *sizes(INT32, keep=self.keep)],
                items=(self.ranking.rows * group,),
                local_size=(group,),
                local_bytes=8 * (group * (1 + bool(self.min_p)) + 1) if group > 1 else 0,
            )
        ]


@dataclass(frozen=True)
class Bins(Schedule[Sample]):
    """For a CPU, without top_k: sums the masses in bins of falling logits, and sorts only the bin that is drawn."""

    name = "bins"

    bins: int = option(64, 256, 1024, 4096)

    @classmethod
    def default(cls, problem: Sample, device: Device) -> Bins:
        return cls(1024 if problem.keep >= 4096 else 64)

    @classmethod
    def candidates(cls, problem: Sample, device: Device) -> Iterable[Bins]:
        return map(cls, (64, 256, 1024, 4096))

    def lower(self, problem: Sample, device: Device) -> list[Launch]:
        ranking, width = problem.ranking, device.lanes(problem.accumulator)
        workers, padded = worker_count(ranking.rows, device), round_up(ranking.cols, width)
        scratch = [
            Pointer("scratch", ranking.entries("held", workers * 2 * padded), writes=True),
            Pointer("all_bins", workspace("bins", INT16, workers * padded), writes=True),
            Pointer("all_masses", workspace("masses", FLOAT32, workers * padded), writes=True),
        ]
        arguments, params = problem.operands()
        numbers = sizes(INT32, rows=ranking.rows, cols=ranking.cols, padded=padded, workers=workers)
        return [
            Launch(
                "sorting/bins",
                f"draw_{problem.logits.type.tag}_bins{self.bins}",
                {**arguments, "width": width, "bins": self.bins, "digit_bits": _DIGIT_BITS},
                [*params, *ranking.key_params, *scratch, *numbers],
                items=(workers,),
                local_size=(1,),
                private_bytes=8 * self.bins + counter_bytes(ranking, _DIGIT_BITS),
            )
        ]
