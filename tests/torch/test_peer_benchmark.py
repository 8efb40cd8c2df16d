import json

import pytest

from benchmarks import versus_torch


def test_a_row_that_differs_from_the_peer_fails_alone(tmp_path, monkeypatch):
    monkeypatch.setitem(versus_torch._OPTIONS, "rms_norm", {"eps": 1.0})
    assert versus_torch.run("cpu", ["rms_norm", "matmul-f32"], 1, tmp_path) == 1
    written = json.loads((tmp_path / "peer-cpu.json").read_text())
    (row,) = written["rows"]
    assert (row["name"], row["bytes"]) == ("matmul-f32", 3 * 4 * 256**2)
    assert row["share"] == pytest.approx(row["peer_seconds"] / row["seconds"])
    assert "differs from the peer" in written["failed"]["rms_norm"]
