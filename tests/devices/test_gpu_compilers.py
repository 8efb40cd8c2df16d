"""How `make test-gpu-compilers` reads assembly and judges it. These need no compiler."""

import sys

import pytest

from scripts.ensure_runtime import UnavailableError
from scripts.gpu_compilers import __main__ as command
from scripts.gpu_compilers import baseline, syntaxes
from scripts.gpu_compilers.assembly import hot_loop, loops
from scripts.gpu_compilers.root import Root
from scripts.gpu_compilers.stacks import STACKS
from scripts.gpu_compilers.workloads import PER_WEIGHT, SHARE, every_workload, kernels_of, probes
from tests.devices.described import DEVICES

# The outer loop's last block stands first, and a block of no loop lies among the others.
NESTED = """
\ts_branch BB2
BB1:
\tv_fma_f32 v0, v1, v2, v0
\ts_cbranch_scc0 BB4
BB2:
\ts_barrier
\ts_branch BB3
BB4:
\tglobal_store_dword v[0:1], v0, off
\ts_endpgm
BB3:
\tds_read_b128 v[4:7], v3
\ts_waitcnt lgkmcnt(0)
\tv_dual_fmac_f32 v0, v1, v2 :: v_dual_fmac_f32 v1, v2, v3
\ts_cbranch_scc1 BB3
\ts_branch BB1
"""


def test_loops_follow_the_branches_and_the_inner_one_is_hot():
    outer, inner = found = loops(NESTED, syntaxes.AMD)
    assert inner == ("BB3", {"instructions": 4, "multiply-adds": 2, "local": 1})
    assert outer == ("BB2", {"instructions": 9, "multiply-adds": 3, "local": 1, "barriers": 1})
    assert (hot_loop(found, "multiply-adds"), hot_loop(found, "dots")) == (inner, None)


@pytest.mark.parametrize(
    ("workload", "scratch", "measure", "value", "slips"),
    [
        ("share", 64, SHARE, 69.5, 0),
        ("share", 0, SHARE, 90, 0),
        ("share", 64, SHARE, 60, 1),
        ("share", 128, SHARE, 70, 1),
        ("share", 64, None, 0, 1),
        ("cost", 0, PER_WEIGHT, 3, 0),
        ("cost", 4, PER_WEIGHT, 5, 2),
        ("other", 0, None, 0, 0),
        ("other", 4, None, 0, 1),
    ],
)
def test_only_a_worse_result_slips(tmp_path, monkeypatch, workload, scratch, measure, value, slips):
    monkeypatch.setattr(baseline, "_PATH", tmp_path / "baseline.json")
    baseline._PATH.write_text("{}")
    first = baseline.Baseline("arc")
    first.record("share", 64, SHARE, 70)
    first.record("cost", 0, PER_WEIGHT, 4)
    first.save(["share", "cost", "other"])
    assert len(baseline.Baseline("arc").slips(workload, scratch, measure, value)) == slips


def test_a_stack_that_cannot_be_set_up_is_reported_as_not_run(monkeypatch, capsys):
    def install(root):
        raise UnavailableError("no apt")

    monkeypatch.setattr(Root, "install", install)
    monkeypatch.setattr(sys, "argv", ["", "--stacks", "arc"])
    assert command.main() == 0
    assert "NOT RUN arc: no apt\n0 stacks run, 1 not run" in capsys.readouterr().out


def test_a_workload_gives_the_kernels_of_any_config():
    stack, device = STACKS["nvidia"], DEVICES["nvidia"]
    (matmul,) = [workload for workload in every_workload(stack, device) if workload.name == "matmul-f16"]
    (default,), (staged,) = (kernels_of(matmul, stack, device, config) for config in ({}, {"schedule": "staged"}))
    assert "_mma_" in default.name and "LDGSTS" in default.expected
    assert "_staged_" in staged.name and not staged.expected
    assert [kernel.name for kernel in probes(stack, device)][:3] == ["probe", "probe_dot", "probe_matrix_f16"]
