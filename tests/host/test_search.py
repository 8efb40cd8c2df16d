"""The search, with invented times."""

import itertools

from clkern.tuner.search import Search

GRID = [{"schedule": "s", "a": a, "b": b} for a, b in itertools.product(range(8), repeat=2)]


class InventedBench:
    def __init__(self, cost, wrong=(), wrong_off_tile=()):
        self.cost, self.wrong, self.wrong_off_tile = cost, wrong, wrong_off_tile
        self.now, self.timed = 0.0, []

    def check(self, config):
        self.now += 1  # building takes a second
        return config not in self.wrong

    def check_off_tile(self, config):
        return config not in self.wrong_off_tile

    def time(self, config):
        self.timed.append(config)
        return self.cost(config)


def search(bench, budget_s=1000, recorded=None):
    running = Search(bench, GRID[0], lambda: bench.now, recorded)
    running.run([], GRID, budget_s, lambda done: None)
    return running.result()


def bowl(config):
    return 1 + abs(config["a"] - 5) + abs(config["b"] - 3)


def test_it_climbs_to_the_best_within_a_budget_too_small_for_all():
    result = search(InventedBench(bowl), budget_s=30)
    assert (result.config, result.best_s, result.default_s) == ({"schedule": "s", "a": 5, "b": 3}, 1, 9)
    assert len(result.trials) <= 30


def test_a_wrong_candidate_is_never_timed_and_one_wrong_off_tile_never_wins():
    best, *second = sorted(GRID, key=bowl)[:5]
    bench = InventedBench(bowl, wrong=[best], wrong_off_tile=second[:3])
    result = search(bench)
    assert best not in bench.timed
    assert result.config == second[3]
    assert [config for config, seconds in result.trials if seconds is None].count(best) == 1


def test_a_win_within_the_noise_keeps_the_default():
    assert search(InventedBench(lambda config: 1 if config == GRID[0] else 0.99)).config == GRID[0]


def test_one_lucky_time_does_not_win():
    lucky = iter([0.1])
    assert search(InventedBench(lambda config: next(lucky, 1.2) if config == GRID[9] else 1)).config == GRID[0]


def test_a_hopeless_candidate_is_timed_once():
    bench = InventedBench(lambda config: 1 if config == GRID[0] else 10)
    search(bench)
    assert bench.timed.count(GRID[1]) == 1


def test_a_record_keeps_its_place_against_a_win_within_the_noise():
    result = search(InventedBench(lambda config: 1 if config == GRID[9] else 0.99), recorded=GRID[9])
    assert (result.config, result.best_s, result.default_s) == (GRID[9], 1, 0.99)


def test_a_record_falls_to_a_faster_config_but_not_without_a_search():
    assert search(InventedBench(bowl), recorded=GRID[7]).config == {"schedule": "s", "a": 5, "b": 3}
    result = search(InventedBench(bowl), budget_s=1e-9, recorded=GRID[7])
    assert (result.config, result.best_s, result.default_s) == (GRID[7], 10, 9)


def test_a_record_that_gives_wrong_results_falls_at_once():
    assert search(InventedBench(bowl, wrong=[GRID[9]]), budget_s=1e-9, recorded=GRID[9]).config == GRID[0]
