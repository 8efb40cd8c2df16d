import itertools
import json
from pathlib import Path
from types import SimpleNamespace

import hypothesis
import hypothesis.strategies as st
import pytest

import clkern as ck
from clkern import settings
from clkern.cli.records import adopt
from clkern.device import Device
from clkern.tuner import record_file, records
from tests.support import ANY_JSON, ROOT

VERSION_1 = (ROOT / "tests" / "fixtures" / "tuning-v1.json").read_bytes()
DEVICE = Device("described")


def record(config=0, family="f", kind="a", **sizes):
    return {"family": family, "family_version": 1, "kind": {"k": kind}, "sizes": sizes, "config": {"c": config}}


def problem_of(record):
    return SimpleNamespace(**record, version=record["family_version"])


def test_version_1_opens():
    file = record_file.parse(VERSION_1)
    assert (file.damage, file.is_newer, file.device["class"]) == (None, False, "cpu-avx2")
    assert [record["family"] for record in file.records] == ["elementwise", "gemm"]


def test_a_file_cut_anywhere_keeps_each_whole_record():
    whole = json.loads(VERSION_1)["records"]
    for size in range(len(VERSION_1)):
        kept = [record for record in whole if json.dumps(record).encode() in VERSION_1[:size]]
        assert record_file.parse(VERSION_1[:size]).records == kept


@hypothesis.given(st.integers(0, len(VERSION_1)), st.binary(max_size=8))
def test_stray_bytes_never_raise(position, junk):
    file = record_file.parse(VERSION_1[:position] + junk + VERSION_1[position:])
    assert len(file.entries) <= 3


@hypothesis.given(st.sampled_from(["family", "family_version", "kind", "sizes", "config"]), ANY_JSON)
def test_a_record_of_any_content_can_be_merged(key, value):
    good, other = json.loads(VERSION_1)["records"]
    usable = list(filter(record_file.is_record, [good, {**other, key: value}]))
    assert record_file.by_bucket(usable)[record_file.bucket(good)][0] == good
    assert records.nearby(records.Records(usable), problem_of(good), 0)[0] == good


@pytest.mark.parametrize("number", ["9" * 400, "9" * 5000, "-" + "9" * 400, "1e999", "NaN"], ids=lambda n: n[:5])
@pytest.mark.parametrize("place", ["seconds", "default_seconds", "n"])
def test_an_absurd_number_costs_only_its_record(place, number):
    whole = {**record(n=777), "seconds": 778, "default_seconds": 779}
    text = json.dumps({"format": "clkern-tuning", "version": 1, "device": {}, "records": [whole, record(n=2)]})
    spoiled = text.replace(str({**whole, **whole["sizes"]}[place]), number)
    assert record_file.parse(spoiled.encode()).records == [record(n=2)]


SIZES = st.tuples(st.integers(1, 200), st.integers(1, 200))


@hypothesis.given(st.lists(st.tuples(st.sampled_from("ab"), SIZES), max_size=20), SIZES, st.integers(0, 3))
def test_the_index_finds_what_a_scan_would(stored, wanted, reach):
    def gaps(sizes):
        return [
            abs((own - 1).bit_length() - (other - 1).bit_length()) for own, other in zip(sizes, wanted, strict=True)
        ]

    index = records.Records(record(place, kind=kind, m=m, n=n) for place, (kind, (m, n)) in enumerate(stored))
    found = [
        entry["config"]["c"] for entry in records.nearby(index, problem_of(record(n=wanted[1], m=wanted[0])), reach)
    ]
    distances = [sum(gaps(stored[place][1])) for place in found]
    assert sorted(found) == [place for place, (kind, s) in enumerate(stored) if kind == "a" and max(gaps(s)) <= reach]
    assert distances == sorted(distances)


def test_a_look_up_asks_a_problem_no_more_than_it_must():
    index = records.Records([record(n=8)])
    assert records.nearby(index, SimpleNamespace(family="other", version=1), 3) == []
    assert records.nearby(index, SimpleNamespace(family="f", version=2), 3) == []
    assert records.nearby(index, SimpleNamespace(family="f", version=1, kind={"k": "b"}), 3) == []


def test_a_look_up_does_not_go_through_the_records_again(tuning_dir, monkeypatch):
    records.store(DEVICE, [record(n=8), *(record(kind=str(other), n=8) for other in range(1000))])
    assert len(records.user_records(DEVICE)) == 1001
    for owner, name in ((record_file, "is_record"), (record_file, "bucket"), (records.Records, "__iter__")):
        monkeypatch.setattr(owner, name, None)
    assert records.nearby(records.user_records(DEVICE), problem_of(record(n=9)), 1) == [record(n=8)]


def test_the_stamp_changes_with_the_records_and_only_then(tuning_dir, monkeypatch):
    def write_as_another_process():
        record_file.write(records.path_for(DEVICE.slug), {}, [record(n=4), record(n=2)])

    for change in (
        lambda: records.store(DEVICE, [record(n=8)]),
        lambda: records.store(DEVICE, [record(1, n=8)]),
        write_as_another_process,
        lambda: records.clear(DEVICE),
        lambda: monkeypatch.setenv("CLKERN_TUNING_DIR", str(tuning_dir / "other")),
    ):
        before = records.stamp(DEVICE)
        assert records.stamp(DEVICE) == before
        change()
        assert records.stamp(DEVICE) != before


@pytest.mark.parametrize(
    ("fallen", "left"), [((), [1, 2, 3]), ((1,), [3, 2]), ((2,), [1, 3]), ((1, 2), [3])], ids=lambda ids: str(ids)
)
def test_a_new_record_takes_the_place_of_those_that_fall(tuning_dir, fallen, left):
    records.store(DEVICE, [record(1, n=8), record(2, n=8)])
    records.store(DEVICE, [record(3, n=8)], lambda held: held["config"]["c"] in fallen)
    found = records.nearby(records.user_records(DEVICE), problem_of(record(n=8)), 0)
    assert [entry["config"]["c"] for entry in found] == left


def card(name, architecture, vendor="nvidia"):
    return Device(name, vendor=vendor, architecture=architecture)


OWN_CARD = card("own", "sm_90")
KIN = {"class": card("older", "sm_75"), "architecture": card("sibling", "sm_90"), "device": OWN_CARD}


def configs(found):
    return [entry["config"]["c"] for entry in found]


def test_shipped_records_go_by_device_then_architecture_then_class(tuning_dir, monkeypatch):
    tuning_dir.mkdir()
    monkeypatch.setattr(records, "SHIPPED", tuning_dir)
    for position, (name, device) in enumerate({**KIN, "foreign": card("other", "gfx1100", "amd")}.items()):
        record_file.write(tuning_dir / f"{position}.json", record_file.header(device), [record(name, n=8)])
    assert configs(file[0] for file in records.shipped_records(OWN_CARD)) == ["device", "architecture", "class"]


def test_an_unknown_architecture_is_not_a_shared_one():
    one, other = card("one", ""), card("other", "")
    assert record_file.distance(record_file.header(one), other) == record_file.distance({"class": "gpu-nvidia"}, one)


@pytest.mark.parametrize("order", [*itertools.permutations(KIN, 2)], ids="-".join)
def test_an_imported_record_yields_only_to_one_from_closer_kin(tuning_dir, tmp_path, order):
    for name in order:
        record_file.write(tmp_path / name, record_file.header(KIN[name]), [record(name, n=8)])
        adopt(OWN_CARD, tmp_path / name)
    assert configs(records.user_records(OWN_CARD)) == [max(order, key=list(KIN).index)]


@pytest.mark.parametrize("value", ["~/x", " ~/x\r"])
def test_the_folder_may_start_at_home(monkeypatch, tmp_path, value):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CLKERN_TUNING_DIR", value)
    assert records.path_for("slug") == Path(tmp_path, "x", "slug.json")


def test_a_switch_is_on_off_or_an_error(monkeypatch):
    for expected, values in (
        (True, ["1", "on", " True", "YES\r"]),
        (False, ["", " ", "0 ", "0\r", "off", "No", "false"]),
    ):
        for value in values:
            monkeypatch.setenv("SWITCH", value)
            assert settings.switch("SWITCH") is expected
    monkeypatch.setenv("SWITCH", "of")
    with pytest.raises(ck.InvalidProblemError, match="SWITCH is 'of'; expected one of 1, on"):
        settings.switch("SWITCH")
