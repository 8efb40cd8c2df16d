"""What release 0.1 stored still opens and serves. Its plans and weights are tested with the rest of those."""

import json
import shutil

import pytest

from clkern.cli import workloads
from clkern.kernels.base import schedule_from
from clkern.tuner import record_file, records
from clkern.tuner.choose import choices
from tests.devices.described import DEVICES, standard_problems
from tests.support import ROOT

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("name", ["avx2", "nvidia"])
def test_released_records_serve_released_workloads(name, tuning_dir, monkeypatch):
    """The release wrote both files. Each record holds the last config of its problem's search space."""
    device, path = DEVICES[name], FIXTURES / f"tuning-v1-{name}.json"
    tuning_dir.mkdir()
    shutil.copy(path, records.path_for(device.slug))
    monkeypatch.setattr(workloads, "standard_files", lambda: [FIXTURES / "workloads-v1.json"])
    used = []
    for label, problem, _ in standard_problems(device, monkeypatch):
        found = records.nearby(records.user_records(device), problem, 0)
        schedule, origin = next(choices(problem, device, None))
        assert (len(found), origin) == (1, "tuned"), label
        assert found[0]["config"].items() <= schedule.config.items(), label
        used += found
    assert [record for record in json.loads(path.read_text())["records"] if record not in used] == []


@pytest.mark.parametrize("path", sorted(records.SHIPPED.glob("*.json")), ids=lambda path: path.stem[-24:])
def test_every_shipped_record_is_the_first_choice_for_a_standard_workload(path, monkeypatch):
    file = record_file.read(path)
    assert file.records and not file.invalid
    device = next(device for device in DEVICES.values() if device.device_class == file.device["class"])
    used = []
    for label, problem, _ in standard_problems(device, monkeypatch):
        for record in records.nearby(records.Records(file.records), problem, 0):
            expected = schedule_from(record["config"], problem, device)
            assert next(choices(problem, device, None)) == (expected, "shipped"), label
            used.append(record)
    assert [record for record in file.records if record not in used] == []
