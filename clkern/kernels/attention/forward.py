"""Attention by online softmax. Where work-groups split the keys (flash decoding), a second launch merges them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar

from clkern.device import Device
from clkern.dtypes import FLOAT32, INT32, ScalarType
from clkern.kernels.attention.problem import Heads, Work
from clkern.kernels.launch import Launch, sizes, workspace
from clkern.kernels.view import View
from clkern.layout import Tensor


@dataclass(frozen=True)
class Forward(Heads):
    family = "attention"
    query_axes: ClassVar[Mapping[str, int]] = {**Heads.query_axes, "out": -3, "lse": -3}

    out: Tensor  # laid out as `q`
    lse: Tensor | None  # likewise, with a depth of one
    arithmetic: ScalarType = FLOAT32  # float16 where a matrix unit may round the queries

    def launches(self, device: Device, work: Work) -> list[Launch]:
        out, lse = self.by_rows(self.out, "out"), self.lse and self.by_rows(self.lse, "lse")
        results = [out, lse] if lse else [out]
        work = replace(work, arguments={"stats": None, "lse": None, **work.arguments})
        if work.splits == 1 or not self.value_depth:
            return [self.launch(replace(work, splits=1), [], results)]
        # A split leaves its sums undivided, and its peak and total in `stats`.
        sums, stats = self._partial("sums", work.splits, self.value_depth), self._partial("stats", work.splits, 2)
        merge = self.stream(device).launch(
            (self.heads * self.rows, self.value_depth),
            "attention/merge",
            f"attention_merge_{out.type.tag}",
            {"lse": None, **{view.name: view.accessor for view in (sums, stats, *results)}},
            [
                *sums.params(),
                *stats.params(),
                *(param for view in results for param in view.params(writes=True)),
                *sizes(INT32, head_rows=self.rows, splits=work.splits),
            ],
        )
        return [self.launch(work, [], [replace(sums, name="out"), stats]), merge]

    def _partial(self, label: str, splits: int, depth: int) -> View:
        tensor = workspace(label, self.accumulator, self.heads, self.rows, splits, depth)
        return View.of(tensor, label, head=(0,), row=(1,), split=(2,), depth=(3,))
