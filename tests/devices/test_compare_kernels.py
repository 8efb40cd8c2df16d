"""The script that compares the kernels of two commits."""

from clkern.cli import workloads
from scripts.compare_kernels import differences, kernels_of


def test_it_writes_every_workload_with_its_config_and_grid():
    texts = kernels_of(None, ["avx2"], every_schedule=False)
    assert len(texts) == len(workloads.standard_calls())
    assert all(text.startswith("config {") and ", global (" in text and "kernel " in text for text in texts.values())


def test_it_can_ignore_comments_and_white_space():
    old = {"same": "a = 1;", "comment": "a = 1; // one", "space": "a = f(b,\n  c);", "code": "a = 1;", "gone": "a;"}
    new = {"same": "a = 1;", "comment": "/* 1 */ a = 1;", "space": "a=f(b, c);", "code": "a = 2;"}
    assert list(differences(old, new, code_only=False)) == ["comment", "space", "code", "gone"]
    found = differences(old, new, code_only=True)
    assert list(found) == ["code", "gone"]
    assert found["code"].endswith("-a = 1;\n+a = 2;")
