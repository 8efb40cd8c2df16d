"""Tuning one layer changes another only by a config that beat what the other would have run."""

import itertools
from dataclasses import replace

import pytest

from clkern.kernels.base import candidates
from clkern.tuner import record_file, records
from clkern.tuner.choose import choices, needs_tuning
from clkern.tuner.search import TuneResult
from clkern.tuner.winner import _store
from tests.devices.described import DEVICES, array, problems_of

LAYERS = [(16, 14), (16, 15), (20, 14), (32, 14), (32, 28), (64, 16), (64, 32), (64, 33)]  # channels, and pixels a side


def conv(channels, side):
    weight = {"PackedFilter": {"shape": [channels, channels, 3, 3], "format": "float32", "groups": 1}}
    arguments = {"x": array(1, side, side, channels), "weight": weight, "padding": 1, "channels_last": True}
    return {"op": "conv", "arguments": arguments}


@pytest.fixture(params=["avx512", "nvidia"])
def device(request, tuning_dir, monkeypatch):
    monkeypatch.setattr(records, "SHIPPED", tuning_dir / "shipped")
    device = DEVICES[request.param]
    return replace(device, compute_units=2) if device.is_cpu else device  # each core lengthens Winograd's estimates


@pytest.fixture
def layers(device, monkeypatch):
    return [
        (problem, default) for _, problem, default in problems_of(itertools.starmap(conv, LAYERS), device, monkeypatch)
    ]


def first(problem, device):
    return next(choices(problem, device, None))


def test_a_default_that_stood_serves_no_neighbour(device, layers):
    for tuned, stood in layers:
        records.clear(device)
        _store(tuned, device, TuneResult(stood.config, 1, 1, [(stood.config, 1)] * 2))
        assert not needs_tuning(tuned, device)
        for problem, default in layers:
            assert first(problem, device) == (default, "tuned" if problem is tuned else "heuristic")


def test_a_winner_serves_only_in_place_of_what_it_beat(device, layers):
    served = 0
    for tuned, beaten in layers:
        winner = next(schedule for schedule in candidates(tuned, device) if schedule != beaten)
        records.clear(device)
        _store(tuned, device, TuneResult(winner.config, 1, 2, [(beaten.config, 2), (winner.config, 1)]))
        assert first(tuned, device) == (winner, "tuned")
        for problem, default in layers:
            assert first(problem, device) in [(default, "heuristic"), *[(winner, "tuned")] * (default == beaten)]
            served += first(problem, device)[1] == "tuned"
    assert len(layers) < served < len(layers) ** 2


def test_layers_of_one_bucket_keep_their_own_records(device, layers):
    for problem, default in layers:
        _store(problem, device, TuneResult(default.config, 1, 1, [(default.config, 1)]))
    assert [first(problem, device) for problem, _ in layers] == [(default, "tuned") for _, default in layers]


@pytest.mark.parametrize("origin", ["tuned", "shipped"])
def test_a_record_that_does_not_say_what_it_beat_serves_only_its_own_problem(device, layers, origin):
    path = records.path_for(device.slug) if origin == "tuned" else records.SHIPPED / "a.json"
    path.parent.mkdir(parents=True)
    for (tuned, _), (other, default) in itertools.permutations(layers[::3] + layers[1:2], 2):
        winner = candidates(tuned, device)[-1]
        record = records.make_record(tuned, winner.config, seconds=1, default_seconds=2, measured_at=dict(tuned.sizes))
        records.clear(device)
        record_file.write(path, record_file.header(device), [record])
        assert [first(tuned, device), first(other, device)] == [(winner, origin), (default, "heuristic")]
