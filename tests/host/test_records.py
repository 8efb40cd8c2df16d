import json

import hypothesis
import hypothesis.strategies as st

from clkern.runtime import record_file
from tests.support import ANY_JSON, ROOT

VERSION_1 = (ROOT / "tests" / "fixtures" / "tuning-v1.json").read_bytes()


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
    assert good in record_file.merged(usable, usable)
