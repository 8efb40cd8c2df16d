"""Error feedback: rounds a row one input at a time, and lets the weights still to come make up for the errors so far.

With the inputs ranked by rising importance, let the damped Hessian be L @ L.T. A row's errors e then cost the sum over
j of (L[j, j] * e[j] + the sum over i > j of L[i, j] * e[i])^2. So going down from the last rank, the best aim for
weight j is w[j] + (the sum over i > j of L[i, j] * e[i]) / L[j, j]. This is GPTQ's rule, without its matrix inverse.

Finding L and rounding the weight are the same walk, a panel of columns at a time. One product sums what the finished
panels owe the next, and then each row settles that panel's columns in turn. templates/calibration/tiles.mako draws it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from clkern.dtypes import FLOAT32, INT32
from clkern.kernels.calibration.layer import NOT_FINITE, Layer
from clkern.kernels.launch import Launch, Param, Pointer, sizes, workspace
from clkern.kernels.stream import Stream
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div

SIDE = 64  # of a tile


def factor_workspace(k: int) -> Tensor:
    return workspace("factor", FLOAT32, ceil_div(k, SIDE), ceil_div(k, SIDE), SIDE, SIDE)


@dataclass(frozen=True)
class Feedback:
    """A work-item of a product takes `vectors` of `width` rows, by `cols` columns."""

    layer: Layer
    width: int
    vectors: int
    cols: int
    stream: Stream  # for the steps that take one element at a time

    @property
    def rounded(self) -> Tensor:
        """The result, [N, K]: floats that their scales divide into whole codes."""
        values = self._values
        return Tensor(values.name, FLOAT32, self.layer.weight.shape, values.strides[::-1]).normalised()

    def launches(self) -> Iterator[Launch]:
        yield self._rank()
        yield self._gather()
        for panel in range(self._panels):
            yield self._sums(panel, blocks=range(panel, self._panels), finished=range(panel), is_factor=True)
            yield self._pivot(panel)
            yield self._solve(panel)
        for panel in reversed(range(self._panels)):
            yield self._sums(panel, range(self._blocks), finished=range(panel + 1, self._panels), is_factor=False)
            yield self._round(panel)

    def _rank(self) -> Launch:
        layer = self.layer
        params = [layer.importance(), self._order(writes=True), *layer.extents]
        return self.stream.launch((1, layer.layout.k), "calibration/rank", "calibrate_rank", {}, params)

    def _gather(self) -> Launch:
        layer, length = self.layer, self._panels * SIDE
        moments = View.of(layer.moments, "moments", i=[0], j=[1])
        params = [*moments.params(), layer.importance(), layer.unit(), self._order(), self._factor(writes=True)]
        return self.stream.launch(
            (length, length),
            "calibration/gather",
            f"calibrate_gather_{moments.type.tag}",
            {"moments": moments.accessor, "side": SIDE},
            [*params, NOT_FINITE, *layer.extents, *sizes(INT32, panels=self._panels)],
        )

    def _sums(self, panel: int, blocks: range, finished: range, is_factor: bool) -> Launch:
        settled = Pointer("settled", self._factor().tensor if is_factor else self._errors().tensor)
        bounds = sizes(INT32, first_finished=finished.start, last_finished=finished.stop)
        return self._across(
            "sums",
            f"calibrate_{'factor' if is_factor else 'error'}_sums_{self.vectors * self.width}x{self.cols}",
            {"vectors": self.vectors, "cols": self.cols, "is_factor": is_factor},
            [settled, self._factor(), self._owed(writes=True), *bounds],
            panel,
            blocks,
            tile_items=SIDE // (self.vectors * self.width) * (SIDE // self.cols),
        )

    def _pivot(self, panel: int) -> Launch:
        layer = self.layer
        params = [self._factor(writes=True), self._owed(), self._order(), layer.damping(), layer.unit(writes=True)]
        return Launch(
            "calibration/pivot",
            "calibrate_pivot",
            {"v": FLOAT32.vector(self.width), "side": SIDE},
            [*params, *layer.extents, *sizes(INT32, panels=self._panels, panel=panel)],
            items=(1,),
            local_size=(1,),
            private_bytes=4 * SIDE,
        )

    def _solve(self, panel: int) -> Launch:
        params = [self._factor(writes=True), self._owed()]
        return self._across("solve", "calibrate_solve", {}, params, panel, range(panel + 1, self._panels))

    def _round(self, panel: int) -> Launch:
        layer, latent, scales = self.layer, self.layer.latent, self.layer.scales_view
        reads = [*latent.params(), *scales.params(), self._factor(), self._owed(), self._order(), layer.unit()]
        return self._across(
            "round",
            f"calibrate_{latent.type.tag}_{layer.layout.format.tag}_round",
            {**layer.rounding, "latent": latent.accessor, "scales": scales.accessor},
            [*reads, self._errors(writes=True), Pointer("values", self._values, writes=True), *layer.extents],
            panel,
            range(self._blocks),
        )

    def _across(
        self,
        template: str,
        name: str,
        arguments: Mapping[str, Any],
        params: list[Any],
        panel: int,
        blocks: range,
        tile_items: int | None = None,
    ) -> Launch:
        """A launch on the tiles of `panel` in `blocks`. By default, an item takes one vector of rows."""
        place: list[Param] = sizes(
            INT32, panels=self._panels, panel=panel, first_block=blocks.start, blocks=blocks.stop
        )
        return Launch(
            f"calibration/{template}",
            name,
            {**arguments, "v": FLOAT32.vector(self.width), "side": SIDE},
            [*params, *place],
            items=(len(blocks) * (tile_items or SIDE // self.width),),
            local_size=(self.stream.local_size,),
            private_bytes=4 * self.width * (self.vectors * self.cols if tile_items else SIDE),
        )

    @property
    def _panels(self) -> int:
        return ceil_div(self.layer.layout.k, SIDE)

    @property
    def _blocks(self) -> int:
        return ceil_div(self.layer.layout.n, SIDE)

    @property
    def _values(self) -> Tensor:
        return workspace("values", FLOAT32, self.layer.layout.k, self._blocks * SIDE)

    def _order(self, writes: bool = False) -> Pointer:
        """The input of each rank."""
        return Pointer("order", workspace("order", INT32, self.layer.layout.k), writes)

    def _factor(self, writes: bool = False) -> Pointer:
        return Pointer("factor", factor_workspace(self.layer.layout.k), writes)

    def _errors(self, writes: bool = False) -> Pointer:
        return Pointer("errors", workspace("errors", FLOAT32, self._blocks, self._panels, SIDE, SIDE), writes)

    def _owed(self, writes: bool = False) -> Pointer:
        return Pointer("owed", workspace("owed", FLOAT32, max(self._blocks, self._panels), SIDE, SIDE), writes)
