"""The step that sorting, sampling and scattering share: put the first entries of each row in order."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from clkern.device import Device
from clkern.dtypes import INT32, UINT64, index_type
from clkern.kernels.base import WIDTHS, Problem, Schedule
from clkern.kernels.bits import as_bits
from clkern.kernels.launch import Constant, Launch, Param, Pointer, sizes, workspace
from clkern.kernels.sorting.keys import Keys, ValueKeys
from clkern.kernels.view import View
from clkern.layout import Tensor, ceil_div, next_power_of_two

_MERGED_BY_A_CPU_ITEM, _MERGED_BY_A_GPU_ITEM = 8192, 4


@dataclass(frozen=True)
class Ranking:
    keys: Keys
    key_params: tuple[Param, ...]
    rows: int
    cols: int
    keep: int
    results: tuple[View, View] | None = None  # for the values' bits and their columns; else they go to `ranked`

    @staticmethod
    def of(x: Tensor, keep: int, descending: bool, results: tuple[Tensor, Tensor] | None = None) -> Ranking:
        """Ranks the values of `x` along its last axis."""
        axes = {"row": range(x.ndim - 1), "col": [x.ndim - 1]}
        source = View.of(as_bits(x), "bits", **axes)
        keys = ValueKeys(source.accessor, x.type)
        params = (*source.params(), Constant("flip", keys.flip(descending), keys.type))
        views = results and (View.of(as_bits(results[0]), "values", **axes), View.of(results[1], "indices", **axes))
        return Ranking(keys, params, source.size("row"), source.size("col"), keep, views)

    @property
    def ranked(self) -> Tensor:
        """[rows, keep] entries, in order."""
        return self.entries("ranked", self.rows * self.keep)

    def entries(self, label: str, count: int) -> Tensor:
        return workspace(label, UINT64, count * self.keys.entry_words)

    def kept(self, total: int, run: int) -> int:
        """What is left of `total` entries when each `run` of them is cut to its first `keep`."""
        return total // run * min(self.keep, run) + min(self.keep, total % run)

    def widths(self, device: Device) -> list[int]:
        widest = min(device.lanes(self.keys.widest), next_power_of_two(self.cols))
        return [width for width in reversed(WIDTHS) if width <= widest]

    def sink(self, runs: Tensor | None = None, length: int = 0) -> tuple[dict[str, Any], list[Param]]:
        """The template arguments and parameters of a launch that writes `runs`, in rows of `length`, or the result."""
        if runs is None and self.results:
            params = [param for view in self.results for param in view.params(writes=True)]
            return {"keys": self.keys, "results": tuple(v.accessor for v in self.results)}, [*self.key_params, *params]
        target = Pointer("target", runs or self.ranked, writes=True)
        return {"keys": self.keys, "results": None}, [target, *sizes(INT32, target_cols=length if runs else self.keep)]


class RankingProblem(Problem):
    @property
    @abstractmethod
    def ranking(self) -> Ranking: ...

    @property
    def sizes(self) -> Mapping[str, int]:
        return {"rows": self.ranking.rows, "cols": self.ranking.cols, "keep": self.ranking.keep}

    def afterwards(self, device: Device) -> list[Launch]:
        """The launches that read `ranking.ranked`."""
        return []


@dataclass(frozen=True)
class Ranker(Schedule[RankingProblem]):
    """A first launch sorts spans of each row into runs, and cuts them to `keep`. Later ones merge pairs of runs."""

    @abstractmethod
    def span(self, ranking: Ranking) -> int:
        """The columns that go into one run."""

    @abstractmethod
    def sort_spans(
        self, ranking: Ranking, arguments: Mapping[str, Any], params: Iterable[Param], device: Device
    ) -> Launch:
        """`arguments` and `params` reach the keys and the sink."""

    def lower(self, problem: RankingProblem, device: Device) -> list[Launch]:
        ranking = problem.ranking
        if ranking.rows == 0 or ranking.keep == 0:
            return []
        span = self.span(ranking)
        run, length = min(ranking.keep, span), ranking.kept(ranking.cols, span)
        runs, spare = (ranking.entries(label, ranking.rows * length) for label in ("runs", "merged"))
        arguments, params = ranking.sink(runs if length > run else None, length)
        launches = [self.sort_spans(ranking, arguments, [*ranking.key_params, *params], device)]
        while length > run:
            launches.append(_merge(ranking, runs, spare, run, length, device))
            runs, spare, run, length = spare, runs, min(ranking.keep, 2 * run), ranking.kept(length, 2 * run)
        return [*launches, *problem.afterwards(device)]


def _merge(ranking: Ranking, source: Tensor, target: Tensor, run: int, length: int, device: Device) -> Launch:
    merged, pairs = min(ranking.keep, 2 * run), ceil_div(length, 2 * run)
    arguments, params = ranking.sink(target if pairs > 1 else None, ranking.kept(length, 2 * run))
    item_entries = _MERGED_BY_A_CPU_ITEM if device.is_cpu else _MERGED_BY_A_GPU_ITEM
    pair_items = ceil_div(merged, item_entries)
    items = ranking.rows * pairs * pair_items
    index = index_type(items)
    numbers = {"source_cols": length, "run": run, "merged": merged, "pairs": pairs, "pair_items": pair_items}
    return Launch(
        "sorting/merge",
        f"merge_{ranking.keys.type.tag}",
        {**arguments, "item_entries": item_entries, "index": index.c},
        [Pointer("source", source), *params, *sizes(INT32, rows=ranking.rows, **numbers)],
        items=(items,),
        local_size=(1,) if device.is_cpu else device.fit_group(128),
    )
