"""The gradients of attention. Kernels compute each block of weights again, from the rows' `lse`.

No two work-groups add to one element. Where several have a share in a gradient, because its input was broadcast
or the rows are split, each writes to its own part of a workspace, and a last launch adds the parts in order.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from clkern.device import Device
from clkern.kernels.attention.problem import Heads
from clkern.kernels.launch import WORKSPACE, Launch, sizes, workspace
from clkern.kernels.view import View
from clkern.layout import Shape, Tensor


@dataclass(frozen=True)
class Backward(Heads):
    family = "attention_backward"
    query_axes: ClassVar[Mapping[str, int]] = {
        **Heads.query_axes,
        **dict.fromkeys(("dy", "y", "lse", "dq", "dmask"), -3),
    }
    key_axes: ClassVar[Mapping[str, int]] = {**Heads.key_axes, "dk": -2, "dv": -2, "dmask": -1}

    # Laid out as `q`; `lse` has a depth of one.
    dy: Tensor
    y: Tensor
    lse: Tensor
    # Laid out as their inputs, but with a size of one where those were broadcast.
    dq: Tensor
    dk: Tensor
    dv: Tensor
    dmask: Tensor | None

    @property
    def _products_per_score(self) -> int:
        return 3 * self.depth + 2 * self.value_depth

    @property
    def saved(self) -> list[View]:
        return [self.by_rows(tensor, tensor.name) for tensor in (self.dy, self.y, self.lse)]

    def row_targets(self) -> list[View]:
        """Where a kernel writes `dq`, and `dmask` if that is wanted."""
        targets = [self.by_rows(self._target("dq", self.dq, self.q.shape), "dq")]
        if self.mask and self.dmask:
            targets.append(self.by_rows(self._target("dmask", self.dmask, self.mask.shape), "dmask", "key"))
        return targets

    def key_targets(self, splits: int, *, accumulates: bool) -> list[View]:
        """The same for `dk` and `dv`. A kernel that `accumulates` in them needs them in the type of the sums."""
        rank = self.k.ndim - 1
        axes = {"split": (0,), "head": range(1, rank), "row": (rank,), "depth": (rank + 1,)}
        return [
            View.of(self._target(name, gradient.with_axis(0), (splits, *tensor.shape), accumulates), name, **axes)
            for name, gradient, tensor in (("dk", self.dk, self.k), ("dv", self.dv, self.v))
        ]

    def totals(self, device: Device, targets: Sequence[View]) -> list[Launch]:
        """The launches that turn those of `targets` that are workspaces into their gradients."""
        apart = (target for target in targets if target.tensor.name.startswith(WORKSPACE))
        return [self._total(device, target.tensor, getattr(self, target.name)) for target in apart]

    def _target(self, label: str, gradient: Tensor, shape: Shape, accumulates: bool = False) -> Tensor:
        if gradient.shape == shape and (gradient.type is self.accumulator or not accumulates):
            return gradient
        return workspace(label, self.accumulator, *shape)

    def _total(self, device: Device, shares: Tensor, gradient: Tensor) -> Launch:
        gradient = gradient.with_axis(0) if gradient.ndim < shares.ndim else gradient
        last = shares.ndim - 1
        kept = [axis for axis in range(last + 1) if gradient.shape[axis] == shares.shape[axis]]
        axes = {"row": [axis for axis in kept if axis != last], "col": [axis for axis in kept if axis == last]}
        source = View.of(shares, "shares", term=[axis for axis in range(last + 1) if axis not in kept], **axes)
        out = View.of(gradient, "out", **axes)
        return self.stream(device).launch(
            (out.size("row"), out.size("col")),
            "attention/total",
            f"attention_total_{out.type.tag}",
            {"shares": source.accessor, "out": out.accessor},
            [*source.params(), *out.params(writes=True), *sizes(terms=source.size("term"))],
        )
