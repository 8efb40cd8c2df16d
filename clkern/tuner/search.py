"""The search itself. It takes its times from a `Bench`, so it can be tested with invented ones."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

Config = dict[str, Any]

_FINALISTS = 3
_FINAL_ROUNDS = 5
_RETIME_WITHIN = 1.5  # a candidate that is this many times slower than the best is timed only once
_MARGIN = 0.02  # the least share of the time that counts as a win
_SEARCH_SHARE = 0.8  # of the budget; the rest is for timing the finalists again


class Bench(Protocol):
    def check(self, config: Config) -> bool:
        """Builds and runs `config` once, and says whether its result is right."""

    def check_off_tile(self, config: Config) -> bool:
        """As `check`, on sizes that are not multiples of the tile."""

    def time(self, config: Config) -> float:
        """Seconds for one call."""


@dataclass(frozen=True)
class TuneResult:
    """What `tune` found: the winning `config`, its time `best_s`, and the heuristic's time `default_s`.

    `trials` lists pairs of a config and its seconds, which are None if it failed to build or gave a wrong result.
    """

    config: Config
    best_s: float
    default_s: float
    trials: list[tuple[Config, float | None]]


class Search:
    """Hill climbing: tries the untried neighbours of the best config so far. `result` may be called at any moment.

    The incumbent is `recorded`, the config of the record that serves the problem, or else `default`. Both are timed
    whatever the budget.
    """

    def __init__(
        self, bench: Bench, default: Config, clock: Callable[[], float] = time.monotonic, recorded: Config | None = None
    ) -> None:
        self._bench = bench
        self._default = default
        self._clock = clock
        self._started = clock()
        self._trials: list[tuple[Config, float | None]] = []
        self._try(default)
        if recorded and recorded != default:
            self._try(recorded)
        self._incumbent = recorded if recorded and self._trials[-1][1] is not None else default
        self.has_begun = False  # whether any budget was left after those two trials

    def run(
        self,
        first: Sequence[Config],
        others: Sequence[Config],
        budget_s: float,
        report: Callable[[float], None],
        expect: Callable[[Sequence[Config]], None] = lambda configs: None,
    ) -> None:
        """Tries `first` in order, then `others`, nearest to the best first.

        Before each trial, `report` is given the share of the work done, and `expect` the untried configs in order.
        """
        tried = [config for config, _ in self._trials]
        total = len(tried) + len([config for config in (*first, *others) if config not in tried])
        while (spent := (self._clock() - self._started) / (_SEARCH_SHARE * budget_s)) < 1:
            self.has_begun = True
            order = partial(_distance, best=self._ranked()[0][0], tried=tried)
            untried = [c for c in first if c not in tried] or sorted((c for c in others if c not in tried), key=order)
            if not untried:
                break
            report(max(spent, len(tried) / total))
            expect(untried)
            tried.append(untried[0])
            self._try(untried[0])

    def result(self) -> TuneResult:
        """Times the finalists in turn with the incumbent, which stays unless one beats it by more than the noise."""
        finalists = self._finalists() if self.has_begun else []
        if not finalists:
            incumbent_s, default_s = (
                next(s for c, s in self._ranked() if c == own) for own in (self._incumbent, self._default)
            )
            return TuneResult(self._incumbent, incumbent_s, default_s, self._trials)
        timed = [self._incumbent, *finalists]
        if self._default not in timed:
            timed.append(self._default)
        rounds = [[self._bench.time(config) for config in timed] for _ in range(_FINAL_ROUNDS)]
        times = [sorted(column) for column in zip(*rounds, strict=True)]
        winner = min(range(len(timed)), key=lambda n: times[n][1])
        # The challenger's median must beat the incumbent's best time.
        if times[winner][_FINAL_ROUNDS // 2] >= times[0][0] * (1 - _MARGIN):
            winner = 0
        return TuneResult(timed[winner], times[winner][0], times[timed.index(self._default)][0], self._trials)

    def _finalists(self) -> list[Config]:
        finalists: list[Config] = []
        for config, _ in self._ranked():
            if config == self._incumbent or len(finalists) == _FINALISTS:
                break
            if config == self._default or self._bench.check_off_tile(config):
                finalists.append(config)
            else:
                self._trials = [(c, None if c == config else seconds) for c, seconds in self._trials]
        return finalists

    def _ranked(self) -> list[tuple[Config, float]]:
        return sorted(((c, seconds) for c, seconds in self._trials if seconds is not None), key=lambda t: t[1])

    def _try(self, config: Config) -> None:
        seconds = None
        if config == self._default or self._bench.check(config):
            seconds = self._bench.time(config)
            if not self._trials or seconds < _RETIME_WITHIN * self._ranked()[0][1]:
                seconds = min(seconds, self._bench.time(config), self._bench.time(config))
        self._trials.append((config, seconds))


def _distance(config: Config, best: Config, tried: Sequence[Config]) -> tuple[float, int]:
    """How many numbers differ from the best config's, then how often those values have been tried already."""
    if config["schedule"] != best["schedule"]:
        # Each other schedule gets one trial, after the configs that differ from the best in a single number.
        return float("inf") if any(other["schedule"] == config["schedule"] for other in tried) else 1.5, 0
    changed = [key for key, value in config.items() if value != best[key]]
    return len(changed), sum(other.get(key) == config[key] for other in tried for key in changed)
