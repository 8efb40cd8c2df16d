"""`load_gguf`, on files that the gguf package writes, and both loaders on forged files and a full device."""

import json
import struct
import sys

import gguf
import numpy as np
import pyopencl as cl
import pytest

import clkern as ck
from clkern import to_host
from clkern.reference.checkpoints import GGUF_LAYOUTS, random_checkpoint
from clkern.reference.quantization import packed_values
from clkern.runtime.executable import Executable
from clkern.weights.gguf_widened import WIDENINGS, widened
from tests.support import assert_close, bfloat16, run_python, slow_but

Type = gguf.GGMLQuantizationType


@pytest.fixture
def tensors(rng):
    """Each is the array that is written, and its type."""
    return {
        "up": (random_checkpoint("gguf_q5_0", 37, 96, rng).data, Type.Q5_0),
        "norm": (rng.standard_normal(7, np.float32), Type.F32),
        "filter": (rng.standard_normal((2, 3, 5)).astype(np.float16), Type.F16),
        "down": (random_checkpoint("gguf_q4_k", 37, 512, rng).data, Type.Q4_K),
    }


def write(path, tensors, describe=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    describe(writer)
    for name, (values, kind) in tensors.items():
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_holds(loaded, tensors):
    assert list(loaded) == list(tensors)
    for name, (values, kind) in tensors.items():
        if kind in (Type.F32, Type.F16):
            np.testing.assert_array_equal(to_host(loaded[name]), values, strict=True)
        else:
            np.testing.assert_array_equal(to_host(loaded[name].dequantize()), gguf.dequantize(values, kind))


def assert_refused(path, queue, message):
    with pytest.raises(ck.InvalidProblemError, match=message) as refused:
        ck.load_gguf(path, queue)
    assert str(path) in str(refused.value)


def random_blocks(rng, kind, *shape):
    """Random bytes, less the blocks whose scale is not finite or is huge."""
    weights, nbytes = gguf.GGML_QUANT_SIZES[kind]
    count = np.prod(shape) // weights
    blocks = rng.integers(0, 256, (4 * count, nbytes), np.uint8)
    with np.errstate(all="ignore"):
        is_tame = (abs(gguf.dequantize(blocks, kind)) < 1e9).all(axis=1)
    return blocks[is_tame][:count].reshape(*shape[:-1], -1)


def test_a_reader_gives_the_header_and_then_any_rows(queue, tmp_path, tensors):
    reader = ck.GgufReader(write(tmp_path / "a.gguf", tensors), queue)
    assert reader.shapes == {"up": (37, 96), "norm": (7,), "filter": (2, 3, 5), "down": (37, 512)}
    assert reader.types == {name: kind.name for name, (_, kind) in tensors.items()}
    for name in "down", "up", "down":  # which share the buffer that they are uploaded through
        values, kind = tensors[name]
        picked = reader.read(name, np.arange(37)[::-1])
        np.testing.assert_array_equal(to_host(picked.dequantize()), gguf.dequantize(values, kind)[::-1])
    np.testing.assert_array_equal(reader.read("filter", [2, 0]), tensors["filter"][0][:, [2, 0]], strict=True)
    for name, rows in ("up", [37]), ("up", [-1]), ("up", []), ("up", [0.5]), ("norm", [0]), ("absent", None):
        with pytest.raises(ck.InvalidProblemError, match="rows is not" if rows is not None else "no such tensor"):
            reader.read(name, rows)


def test_it_opens_every_type_that_the_package_dequantizes():
    expected = {kind.name for kind in gguf.quants._type_traits} - {"BF16"}
    assert expected == {*WIDENINGS, *(layout.removeprefix("gguf_").upper() for layout in GGUF_LAYOUTS)}


@pytest.mark.parametrize("name", WIDENINGS)
def test_widening_is_exact(rng, name):
    data = random_blocks(rng, Type[name], 1100, 256)
    data[0] = 0
    (codes, scales), (format, group_size, _, scale_type) = widened(data.reshape(-1), name), WIDENINGS[name]
    levels = np.float32(format.values or range(-8, 8))[np.stack([codes & 15, codes >> 4], axis=1)]
    values = levels.reshape(-1, group_size) * scales.astype(scale_type.dtype)[:, None]
    np.testing.assert_array_equal(values.reshape(-1, 256), gguf.dequantize(data, Type[name]))


@pytest.mark.parametrize("name", slow_but(WIDENINGS, "IQ2_XS"))
def test_a_widened_type_serves_every_op(queue, rng, tmp_path, name):
    data = random_blocks(rng, Type[name], 37, 512)
    values, x = gguf.dequantize(data, Type[name]), rng.standard_normal((1, 512), np.float32)
    ck.save_weights(tmp_path / "w", ck.load_gguf(write(tmp_path / "w.gguf", {"w": (data, Type[name])}), queue)[0])
    weight, dx = ck.load_weights(tmp_path / "w", queue)["w"], ck.to_device(x, queue)
    ids = np.arange(37, dtype=np.int32)[::-1].copy()
    np.testing.assert_array_equal(to_host(ck.embedding(weight, ck.to_device(ids, queue))), values[ids])
    assert_close(ck.linear(dx, weight), x.astype(np.float64) @ values.T)
    assert_close(ck.linear(dx, weight, activations="int8"), packed_values(x, "int8", weight.group_size) @ values.T)
    assert_close(ck.linear_backward_input(dx[:, :37], weight), x[:, :37].astype(np.float64) @ values)


@pytest.mark.slow
def test_stacks_of_table_formats(queue, rng, tmp_path):
    stacks = {kind.name: (random_blocks(rng, kind, 3, 5, 256), kind) for kind in (Type.MXFP4, Type.IQ3_XXS)}
    assert_holds(ck.load_gguf(write(tmp_path / "model.gguf", stacks), queue)[0], stacks)


def test_tensors_and_plain_metadata(queue, tmp_path, tensors):
    def describe(writer):
        writer.add_custom_alignment(64)
        writer.add_uint64("large", 2**63)
        writer.add_float32("eps", 0.5)
        writer.add_bool("flag", True)
        writer.add_array("words", ["a", "", "é"])
        writer.add_array("nested", [[1, 2], [3]])

    reports = []
    path = write(tmp_path / "model.gguf", tensors, describe)
    loaded, metadata = ck.load_gguf(str(path), queue, progress=lambda *report: reports.append(report))
    assert_holds(loaded, tensors)
    expected = {"large": 2**63, "eps": 0.5, "flag": True, "words": ["a", "", "é"], "nested": [[1, 2], [3]]}
    assert repr(metadata) == repr({"general.architecture": "llama", "general.alignment": 64, **expected})
    assert len(reports) == 4
    assert reports[-1] == (sum(values.nbytes for values, _ in tensors.values()),) * 2


def test_bfloat16_and_integers(queue, tmp_path, rng):
    halves, ids = rng.standard_normal((3, 5)).astype(bfloat16), np.arange(6, dtype=np.int32)
    path = write(tmp_path / "model.gguf", {"halves": (halves.view(np.uint8), Type.BF16), "ids": (ids, None)})
    loaded, _ = ck.load_gguf(path, queue)
    np.testing.assert_array_equal(to_host(loaded["halves"]), halves, strict=True)
    np.testing.assert_array_equal(to_host(loaded["ids"]), ids, strict=True)


def test_any_part_of_a_split_file_stands_for_all(queue, tmp_path, tensors):
    write(tmp_path / "model.gguf", tensors, split_max_tensors=2)
    first, second = sorted(tmp_path.iterdir())
    for part in first, second:
        loaded, metadata = ck.load_gguf(part, queue)
        assert_holds(loaded, tensors)
        assert metadata["general.architecture"] == "llama"
    assert_refused(second.rename(tmp_path / "renamed.gguf"), queue, "the others are missing")
    assert_refused(first, queue, f"part 2 is missing: .*{second.name}")


def test_a_file_cut_off_anywhere(queue, tmp_path, tensors):
    content = write(path := tmp_path / "model.gguf", tensors).read_bytes()
    for length in range(0, len(content) - 32, 7):
        path.write_bytes(content[:length])
        assert_refused(path, queue, "cut off|not a GGUF file")
    assert_refused(path, queue, "the tensor 'down' of type Q4_K")


@pytest.mark.parametrize(
    ("start", "replacement", "message"),
    [
        (0, b"GGML", "not a GGUF file"),
        (4, struct.pack("<I", 4), "version 4.*a newer clkern"),
        (4, struct.pack(">I", 3), "big-endian"),
        (8, struct.pack("<Q", 2**60), "cut off or damaged"),
    ],
)
def test_a_header_that_it_cannot_read(queue, tmp_path, tensors, start, replacement, message):
    content = write(path := tmp_path / "model.gguf", tensors).read_bytes()
    path.write_bytes(content[:start] + replacement + content[start + len(replacement) :])
    assert_refused(path, queue, message)


@pytest.mark.parametrize(
    ("shape", "kind", "message"),
    [
        ((2, 292), Type.Q8_K, "'odd' has the type Q8_K, which clkern lacks"),
        ((2, 2, 3, 18), Type.Q4_0, r"'odd' of type Q4_0 has shape \(2, 2, 3, 32\); expected a matrix"),
    ],
)
def test_a_tensor_that_it_cannot_hold(queue, tmp_path, shape, kind, message):
    assert_refused(write(tmp_path / "model.gguf", {"odd": (np.zeros(shape, np.uint8), kind)}), queue, message)


@pytest.mark.parametrize("name", ["Q6_K", "MXFP4", pytest.param("IQ2_XS", marks=pytest.mark.slow)])
def test_a_stack_of_experts(queue, tmp_path, rng, name):
    tensors = {"experts": (random_blocks(rng, Type[name], 3, 7, 256), Type[name])}
    loaded, _ = ck.load_gguf(write(tmp_path / "model.gguf", tensors), queue)
    ck.save_weights(tmp_path / "weights", loaded)
    assert_holds(ck.load_weights(tmp_path / "weights", queue), tensors)


def forged(path, entries, nbytes):
    """Each entry is a shape, a type and an offset, which no writer has checked."""
    header = b"GGUF" + struct.pack("<IQQ", 3, len(entries), 0)
    for n, (shape, kind, offset) in enumerate(entries):
        header += struct.pack(f"<Q4sI{len(shape)}QIQ", 4, b"t%03d" % n, len(shape), *shape[::-1], kind, offset)
    path.write_bytes(header + bytes(-len(header) % 32 + nbytes))
    return path


@pytest.mark.parametrize("kind", [Type.F32, Type.Q4_0, Type.Q4_K], ids=lambda kind: kind.name)
@pytest.mark.parametrize("shape", [(0, 2**63), (2**64 - 1, 0), (0, 2**62), (2**31, 0, 2**31), (2**40, 2**40)], ids=str)
def test_an_absurd_shape(queue, tmp_path, shape, kind):
    assert_refused(forged(tmp_path / "model.gguf", [(shape, kind, 0)], 64), queue, "^.*'t000'.* has shape .*$")


@pytest.mark.parametrize("offsets", [[0] * 200, [992, 0], [0, 2048, 3040]], ids=len)
def test_tensors_that_share_bytes(queue, tmp_path, offsets):
    path = forged(tmp_path / "model.gguf", [((256,), Type.F32, offset) for offset in offsets], 4096)
    assert_refused(path, queue, "overlaps another")


def test_empty_tensors_and_tensors_out_of_order_load(queue, tmp_path):
    entries = [((256,), Type.F32, 1024), ((0, 7), Type.F32, 32), ((256,), Type.F32, 0), ((0, 32), Type.Q4_0, 0)]
    loaded, _ = ck.load_gguf(forged(tmp_path / "model.gguf", entries, 2048), queue)
    assert [tensor.shape for tensor in loaded.values()] == [shape for shape, _, _ in entries]


def forged_weights(path, tensors, nbytes):
    """Each tensor is a shape of float32 and its range of bytes."""
    entries = json.dumps({name: {"kind": "array", "dtype": "float32"} for name in tensors})
    header = {f"values/{name}": {"dtype": "F32", "shape": s, "data_offsets": r} for name, (s, r) in tensors.items()}
    text = json.dumps({"__metadata__": {"format": "clkern-weights", "version": "1", "entries": entries}, **header})
    path.write_bytes(struct.pack("<Q", len(text)) + text.encode() + bytes(nbytes))
    return path


@pytest.mark.parametrize(
    ("tensors", "nbytes"),
    [
        ({"a": ([0, 2**63], [0, 0])}, 0),
        ({"a": ([0, 2**62], [0, 0])}, 0),
        ({"a": ([1] * 70, [0, 4])}, 4),
        ({str(n): ([256], [0, 1024]) for n in range(200)}, 1024),
    ],
)
def test_a_weight_file_with_the_same_faults(queue, tmp_path, tensors, nbytes):
    with pytest.raises(ck.InvalidProblemError, match=r"^.*weights\.clkern.*(cannot be read|damaged).*$"):
        ck.load_weights(forged_weights(tmp_path / "weights.clkern", tensors, nbytes), queue)


@pytest.mark.parametrize("step", ["allocation", "launch"])
@pytest.mark.parametrize("load", [ck.load_gguf, ck.load_weights])
def test_running_out_of_memory_names_the_file_and_the_tensor(queue, tmp_path, tensors, monkeypatch, load, step):
    path = write(tmp_path / "model", {"up": tensors["up"]})
    loaded, _ = ck.load_gguf(path, queue)
    if load is ck.load_weights:
        ck.save_weights(path, loaded)

    def refuse(*arguments, **options):
        raise cl.MemoryError("MEM_OBJECT_ALLOCATION_FAILURE")

    monkeypatch.setattr(*((cl, "Buffer") if step == "allocation" else (Executable, "bind")), refuse)
    with pytest.raises(ck.UnsupportedError, match=r"model: the \w+ 'up'.*ALLOCATION_FAILURE"):
        load(path, queue)


def test_a_missing_package_names_the_extra(queue, tmp_path, tensors, monkeypatch):
    path = write(tmp_path / "model.gguf", tensors)
    monkeypatch.setitem(sys.modules, "gguf", None)
    with pytest.raises(ck.UnsupportedError, match=r"clkern\[gguf\]"):
        ck.load_gguf(path, queue)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_second_copy_is_held(tmp_path):
    layer = np.zeros((4096, 2304), np.uint8), Type.Q4_K
    small, large = (
        write(tmp_path / f"{count}.gguf", dict.fromkeys(map(str, range(count)), layer)) for count in (1, 30)
    )
    done = run_python(
        f"""
        import clkern as ck
        for path in {str(small)!r}, {str(large)!r}:
            loaded = ck.load_gguf(path, ck.default_queue())
            print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
        """
    )
    assert done.returncode == 0, done.stderr
    before, after = (1024 * int(kilobytes) for kilobytes in done.stdout.split())
    assert after - before < 1.25 * large.stat().st_size
