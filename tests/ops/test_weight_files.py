import json
from pathlib import Path

import hypothesis
import hypothesis.strategies as st
import ml_dtypes
import numpy as np
import pytest
import safetensors
import safetensors.numpy

import clkern as ck
from clkern import to_device, to_host
from tests.support import ANY_JSON, bfloat16, scattered

VERSION_1 = Path(__file__).parent.parent / "fixtures" / "weights-v1.safetensors"


def rewritten(path, **metadata):
    with safetensors.safe_open(VERSION_1, "numpy") as file:
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        safetensors.numpy.save_file(tensors, path, {**file.metadata(), **metadata})
    return path


def test_every_kind_of_entry_moves_to_another_class_of_device(queue, gpu_queue, rng, tmp_path):
    w = to_device(rng.standard_normal((37, 75), np.float32), queue)
    packed = {
        "int4": ck.pack_weight(w, "int4", scale_dtype="float16"),
        "int8": ck.pack_weight(w, "int8", group_size=5),
        "fp8": ck.pack_weight(w, "float8_e4m3fn"),
        "__metadata__": ck.pack_weight(w, "bfloat16"),
    }
    plain = {
        "codes/int4": rng.standard_normal((3, 4)).astype(bfloat16),
        "fp8 array": np.float32([1, -2]).astype(ml_dtypes.float8_e5m2),
        "scalar": np.array(7, np.int64),
        "empty": np.zeros((0, 3), bool),
    }
    ck.save_weights(tmp_path / "w", {**packed, **{name: scattered(queue, a, rng) for name, a in plain.items()}})
    loaded = ck.load_weights(str(tmp_path / "w"), gpu_queue)
    assert list(loaded) == [*packed, *plain]
    for name, weight in packed.items():
        assert loaded[name]._description() == weight._description()
        np.testing.assert_array_equal(to_host(loaded[name].dequantize()), to_host(weight.dequantize()))
    for name, array in plain.items():
        assert (loaded[name].dtype, loaded[name].shape) == (array.dtype, array.shape)
        assert to_host(loaded[name]).tobytes() == array.tobytes()


def test_version_1_opens(queue):
    loaded = ck.load_weights(VERSION_1, queue)
    assert to_host(loaded["int4"].dequantize()).tolist() == [[-4, -2, 0, 3.5, 16], [0, 0, 0, 0, -1]]
    assert (loaded["int4"].format, loaded["int4"].group_size) == ("int4", 4)
    assert to_host(loaded["int8"].dequantize()).tolist() == [[127, -3, 0]]
    assert to_host(loaded["fp8"].dequantize()).tolist() == [[448, -3, 0.5]]
    assert to_host(loaded["half"].dequantize()).tolist() == [[1.5, -2]]
    assert to_host(loaded["bias"]).astype(float).tolist() == [1, 2.5]


def test_cut_foreign_and_newer_files_are_named(queue, tmp_path):
    content = VERSION_1.read_bytes()
    for size in (0, 7, len(content) // 2, len(content) - 1):
        (tmp_path / "cut").write_bytes(content[:size])
        with pytest.raises(ck.InvalidProblemError, match="cut off"):
            ck.load_weights(tmp_path / "cut", queue)
    safetensors.numpy.save_file({"w": np.ones(3)}, tmp_path / "foreign")
    with pytest.raises(ck.InvalidProblemError, match="not written by save_weights"):
        ck.load_weights(tmp_path / "foreign", queue)
    with pytest.raises(ck.InvalidProblemError, match=r"version 3.*newer"):
        ck.load_weights(rewritten(tmp_path / "newer", version="3"), queue)
    with pytest.raises(FileNotFoundError):
        ck.load_weights(tmp_path / "missing", queue)


@hypothesis.settings(max_examples=60)
@hypothesis.given(
    st.sampled_from(["int4", "int8", "half", "bias"]),
    st.sampled_from(["kind", "shape", "format", "scale_dtype", "dtype"]),
    ANY_JSON,
)
def test_a_damaged_entry_is_refused_by_name_or_changes_nothing(queue, tmp_path_factory, name, key, value):
    with safetensors.safe_open(VERSION_1, "numpy") as file:
        entries = json.loads(file.metadata()["entries"])
    entries[name][key] = value
    path = rewritten(tmp_path_factory.getbasetemp() / "fuzzed", entries=json.dumps(entries))
    try:
        loaded = ck.load_weights(path, queue)
    except ck.InvalidProblemError as error:
        assert repr(name) in str(error)
    else:
        assert loaded[name].shape == ck.load_weights(VERSION_1, queue)[name].shape


def test_a_failed_save_leaves_the_old_file_whole(queue, tmp_path, monkeypatch):
    path, ones = tmp_path / "w", to_device(np.ones(3, np.float32), queue)
    ck.save_weights(path, {"old": ones})
    before = path.read_bytes()
    with pytest.raises(TypeError, match=r"weights\['new'\] is a NumPy array"):
        ck.save_weights(path, {"new": np.ones(3)})

    def fill_the_disk(tensors, target, metadata):
        Path(target).write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(safetensors.numpy, "save_file", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        ck.save_weights(path, {"new": ones})
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_only_the_named_entries_are_read(queue, tmp_path):
    ck.save_weights(tmp_path / "w", {name: ck.to_device(np.full(2, n), queue) for n, name in enumerate("abc")})
    loaded = ck.load_weights(tmp_path / "w", queue, names=["c", "a"])
    assert {name: ck.to_host(array).tolist() for name, array in loaded.items()} == {"c": [2, 2], "a": [0, 0]}
    with pytest.raises(ck.InvalidProblemError, match="no entry 'd'"):
        ck.load_weights(tmp_path / "w", queue, names=["d"])
