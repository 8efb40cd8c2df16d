import json
import re
import shutil
import subprocess
import sys

import pytest
import safetensors.numpy

from clkern.cli import main
from clkern.runtime.target import state_of
from clkern.tuner import records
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


def array(*shape, **more):
    return {"array": {"dtype": "float32", "shape": shape, **more}}


def workload_file(path, *calls):
    stored = [{"op": op, "arguments": arguments} for op, arguments in calls]
    path.write_text(json.dumps({"format": "clkern-workloads", "version": 1, "calls": stored}))
    return path


@pytest.mark.parametrize(
    ("op", "arguments", "message"),
    [
        ("matmul", {"a": array(4, 5), "b": array(6, 7)}, r"\(6, 7\)"),
        ("matmul", {"a": array(4, 5)}, "'b'"),
        ("matmul", {"a": array(4, 5), "b": "b"}, "b is of type str"),
        ("matmull", {}, "'matmull'"),
        ("copy", {"x": array(4), "colour": 1}, "colour"),
        ("copy", {"x": array(4, stride=[8])}, "x has the key 'stride'"),
        ("copy", {"x": array(4, -1)}, "the shape of x"),
        ("copy", {"x": {"tensor": {"shape": [4]}}}, r"x has the keys \['tensor'\]"),
        ("copy", {"x": array(4, dtype="float31")}, "float31"),
        ("copy", {"x": array(4), "config": {"dict": {"schedule": "none"}}}, "config is"),
        ("softmax", {"x": array(4), "axis": 3}, "axis is 3"),
        ("elementwise", {"expr": "x +", "operands": {"dict": {"x": array(4)}}}, r"x \+"),
    ],
)
def test_a_bad_call_is_named_before_any_is_tuned(clkern, tmp_path, tuning_dir, op, arguments, message):
    path = workload_file(tmp_path / "w.json", ("copy", {"x": array(100)}), (op, arguments))
    for action in (("--budget", 0), ("--list",)):
        error = clkern("tune", "--workloads", path, *action, status=1)
        assert f"call 2 of {path}" in error
        assert re.search(message, error)
    assert not tuning_dir.exists()


def test_every_file_of_workloads_is_tuned_and_one_too_large_is_skipped(clkern, tmp_path):
    first = workload_file(tmp_path / "1.json", ("copy", {"x": array(1 << 25, 1 << 25)}))
    second = workload_file(tmp_path / "2.json", ("copy", {"x": array(100)}))
    output = clkern("tune", "--workloads", first, "--workloads", second, "--budget", 0)
    assert re.search(r"\[1/2\].*skipped.*\n\[2/2\] copy float32\[100\].* 1 trials", output)


def test_the_flags_of_a_shape_reach_the_record(clkern):
    flags = "--shape 1x32x64 --dtype float16 --format int8 --group-size 16 --activations int8 --budget 0"
    assert "float16[1x64] int8[32x64] int8" in clkern("tune", *flags.split())
    assert "rhs=packed int8, group=16" in clkern("tune", "--show")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune nothing", "no workload has the op 'nothing'"),
        ("tune matmul --shape 4x4", "matmul takes MxNxK"),
        ("tune linear --shape 4x4x4 --format int5", "--format int5: format is 'int5'"),
        ("tune linear --shape 4x4x4 --format int5 --list", "--format int5: format is 'int5'"),
        ("tune linear --shape 4x4x4 --dtype half32", "--dtype is 'half32'"),
        ("tune linear --shape 4x4x4 --format float16 --group-size 4", "--group-size 4: group_size is 4"),
        ("tune linear --shape 4x4x4 --format plain --activations int8", "--activations int8: "),
        ("tune copy --budget -1", "--budget is -1"),
        ("tune copy --budget nan", "--budget is nan"),
        ("tune --export no/x.json", "--export no/x.json: No such file or directory"),
        ("tune --export .", "--export .: Is a directory"),
        ("tune --import no/x.json", "--import no/x.json: No such file or directory"),
        ("tune --workloads no/x.json", "--workloads no/x.json: No such file or directory"),
        ("demo --budget -1", "--budget is -1"),
        ("demo --rows 0", "--rows is 0"),
        ("demo --rows 9999999999999", "--rows is 9999999999999"),
        ("report --minutes 0", "--minutes is 0"),
        ("report --minutes nan", "--minutes is nan"),
        ("report --out no/x.json", "--out no/x.json: No such file or directory"),
        ("report --out .", "--out is .; expected a plain file"),
        ("selftest nothing", "no family 'nothing'"),
    ],
)
def test_errors_name_the_argument(clkern, arguments, message):
    assert message in clkern(*arguments.split(), status=1)


SHAPE_FLAGS = ["--dtype float32", "--format int4", "--group-size 32", "--activations int8"]


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("tune", SHAPE_FLAGS),
        ("tune linear", SHAPE_FLAGS),
        ("tune --workloads w.json", SHAPE_FLAGS),
        ("tune --list", [*SHAPE_FLAGS, "--budget 8"]),
        *((f"tune --{act}", [*SHAPE_FLAGS, "--budget 8"]) for act in ("show", "clear", "export x", "import x")),
        ("tune matmul --shape 4x4x4", SHAPE_FLAGS[1:]),
        ("tune copy softmax reduce --shape 4x4", SHAPE_FLAGS[1:]),
        ("tune requantize --shape 4x4", ["--activations int8"]),
        ("tune linear_backward_input --shape 4x4x4", ["--activations int8"]),
        ("tune linear --shape 4x4x4 --format plain", ["--group-size 32"]),
        ("demo", ["--tensor w"]),
    ],
)
def test_a_flag_that_would_have_no_effect_is_refused(clkern, command, flags):
    for flag, value in map(str.split, flags):
        assert re.search(f"{flag} is {value}.* no effect", clkern(*command.split(), flag, value, status=1))


@pytest.mark.parametrize("arguments", ["tune --export a --export b", "demo --rows 1 --row 2"])
def test_a_second_value_does_not_hide_the_first(capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert "is given twice" in capsys.readouterr().err


@pytest.fixture
def exported(clkern, tmp_path):
    """A file of one record, which the device itself no longer has."""
    clkern("tune", "copy", "--shape", "1x100", "--budget", 0)
    clkern("tune", "--export", tmp_path / "out.json")
    clkern("tune", "--clear")
    return tmp_path / "out.json"


def test_a_folder_that_cannot_be_written_is_an_error(clkern, exported, monkeypatch):
    monkeypatch.setenv("CLKERN_TUNING_DIR", str(exported / "below a file"))
    for arguments in (("--import", exported), ("copy", "--budget", 0)):
        assert "cannot save records in" in clkern("tune", *arguments, status=1)
    assert clkern("tune", "--show").startswith("0 record")


def test_an_import_replaces_a_bare_default_but_not_a_winner(clkern, exported):
    text = exported.read_text()
    for trials, schedule, expected in ((1, "first", "first"), (9, "second", "second"), (9, "third", "second")):
        changed = text.replace('"trials": 1', f'"trials": {trials}').replace(
            '"schedule": "', f'"schedule": "{schedule} '
        )
        exported.write_text(changed)
        assert ("Left out 1" in clkern("tune", "--import", exported)) == (schedule != expected)
        assert re.findall(r"schedule=(\w+)", clkern("tune", "--show")) == [expected]


def test_a_record_with_an_absurd_number_is_damaged(clkern, exported, queue):
    exported.write_text(re.sub(r'"seconds": [^,]+', '"seconds": ' + "9" * 400, exported.read_text()))
    assert "Adopted 0" in clkern("tune", "--import", exported)
    shutil.copy(exported, records.path_for(state_of(queue).target.device.slug))
    assert clkern("tune", "--show").startswith("0 record")


def test_an_export_to_standard_output_is_json_alone(tuning_dir):
    result = run_python("import clkern.cli; clkern.cli.main(['tune', '--export', '/dev/stdout'])")
    assert json.loads(result.stdout)["records"] == []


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
    assert re.search(r"\n[1-9]\d* passed, 0 failed", clkern("selftest", "elementwise"))


@pytest.mark.parametrize(
    ("path", "right", "wrong", "verdict"),
    [
        ("templates/common/integer.mako", '"multiply", "*"', '"multiply", "+"', "WRONG: integer edge cases"),
        (
            "clkern/runtime/transfer.py",
            "    reaches = ",
            "    x.dtype != np.int8 or __import__('os').abort()\n    reaches = ",
            "CRASHED: integer edge cases",
        ),
    ],
    ids=["wrong", "crash"],
)
def test_selftest_names_a_kernel_that_is_wrong_or_crashes(tmp_path, path, right, wrong, verdict):
    for folder in ("clkern", "templates", "tuning"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    assert right in (ROOT / path).read_text()
    (tmp_path / path).write_text((ROOT / path).read_text().replace(right, wrong))
    command = [sys.executable, "-m", "clkern", "selftest", "elementwise"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"{verdict}\n  kernel: elementwise_i8" in result.stdout
