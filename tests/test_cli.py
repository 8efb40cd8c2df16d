import json
import shutil
import subprocess
import sys

import pytest
import safetensors.numpy

from clkern.cli import main
from tests.support import ROOT, bfloat16, run_python


@pytest.fixture
def clkern(capsys, tuning_dir):
    def run(*arguments, status=0):
        assert main([str(argument) for argument in arguments]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run


def test_devices(clkern, queue):
    output = clkern("devices")
    for expected in (queue.device.name.strip(), "passed", "0 tuned here", "PYOPENCL_CTX="):
        assert expected in output


def test_demo_on_a_checkpoint(clkern, tmp_path, rng):
    shapes = {"embed_tokens.weight": (200, 72), "up.weight": (96, 72), "norm.weight": (72,)}
    path = tmp_path / "model.safetensors"
    safetensors.numpy.save_file({name: rng.standard_normal(s).astype(bfloat16) for name, s in shapes.items()}, path)
    output = clkern("demo", path, "--budget", 0)
    for expected in ("up.weight, bfloat16 96 x 72", "linear_f32_q4g32", "saved", "kernel error", "queued calls"):
        assert expected in output
    assert "no float matrix named 'norm.weight'" in clkern("demo", path, "--tensor", "norm.weight", status=1)
    path.write_bytes(path.read_bytes()[:-9])
    assert "cut off" in clkern("demo", path, status=1)
    assert "No such file" in clkern("demo", tmp_path / "missing", status=1)


def test_tune_show_export_clear_and_import(clkern, tmp_path):
    assert "linear float32[1x64] int4[32x64]" in clkern("tune", "linear", "--shape", "1x32x64", "--budget", 0)
    assert "rhs=packed int4" in clkern("tune", "--show")
    clkern("tune", "--export", tmp_path / "out.json")
    assert "Deleted 1" in clkern("tune", "--clear")
    assert clkern("tune", "--show").startswith("0 record")
    clkern("tune", "--import", tmp_path / "out.json")
    assert clkern("tune", "--show").startswith("1 record")
    (tmp_path / "out.json").write_text((tmp_path / "out.json").read_text().replace('"class": "', '"class": "other-'))
    assert "is for the class" in clkern("tune", "--import", tmp_path / "out.json", status=1)


def test_a_workload_file_that_a_person_saved(clkern, tmp_path):
    call = {"op": "copy", "arguments": {"x": {"array": {"dtype": "float32", "shape": [100]}}}}
    text = json.dumps({"format": "clkern-workloads", "version": 1, "calls": [call]}, indent=3)
    (tmp_path / "w.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "copy float32[100]" in clkern("tune", "--workloads", tmp_path / "w.json", "--budget", 0)
    for old, new, message in (
        ("100", '"x"', "malformed"),
        ('"arguments"', '"args"', "arguments"),
        ("}", "", "not JSON"),
    ):
        (tmp_path / "w.json").write_text(text.replace(old, new))
        for action in ((), ("--list",)):
            assert message in clkern("tune", "--workloads", tmp_path / "w.json", *action, status=1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune nothing", "no workload has the op 'nothing'"),
        ("tune matmul --shape 4x4", "matmul takes MxNxK"),
        ("tune linear --shape 4x4x4 --format int5", "format is 'int5'"),
        ("tune copy --budget -1", "is -1"),
        ("selftest nothing", "no family 'nothing'"),
    ],
)
def test_errors_are_messages(clkern, arguments, message):
    assert message in clkern(*arguments.split(), status=1)


def test_no_device_is_a_message_that_says_what_to_install():
    code = "import pyopencl, sys, clkern.cli; pyopencl.get_platforms = list; sys.exit(clkern.cli.main(['devices']))"
    result = run_python(code, PYOPENCL_CTX=None)
    assert result.returncode == 1
    assert "pocl-opencl-icd" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_tuning_script_runs_from_anywhere(tmp_path):
    output = subprocess.check_output([sys.executable, ROOT / "tuning" / "tune.py", "--list"], cwd=tmp_path, text=True)
    assert "linear float32[1x2048] int4[4096x2048]" in output


def test_selftest_passes(clkern):
    assert ", 0 failed" in clkern("selftest", "elementwise")


@pytest.mark.parametrize(
    ("path", "right", "wrong", "verdict"),
    [
        ("templates/common/integer.mako", '"multiply", "*"', '"multiply", "+"', "WRONG: integer edge cases"),
        (
            "clkern/transfer.py",
            "    window.get(",
            "    array.dtype != np.int8 or __import__('os').abort()\n    window.get(",
            "CRASHED: integer edge cases",
        ),
    ],
    ids=["wrong", "crash"],
)
def test_selftest_names_a_kernel_that_is_wrong_or_crashes(tmp_path, path, right, wrong, verdict):
    for folder in ("clkern", "templates", "tuning"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / path).write_text((ROOT / path).read_text().replace(right, wrong))
    command = [sys.executable, "-m", "clkern", "selftest", "elementwise"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"{verdict}\n  kernel: elementwise_i8" in result.stdout
