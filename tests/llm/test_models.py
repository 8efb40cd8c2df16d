"""The language model's logits, from each kind of file."""

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import clkern as ck
from benchmarks.gguf_writing import Type, write_gguf
from clkern.llm.calibration import load_calibrated
from clkern.llm.generator import Generator
from clkern.llm.opening import open_checkpoint, open_text
from tests.llm.tiny_model import WORDS, assert_logits, loaded, numpy_logits, tensors_of, update

FLOAT_CACHE, INT8_ACTIVATIONS = 2e-3, 5e-2  # the cache is float16, and int8 activations have steps of 1/127
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
RIVER = "The river rose in the night, and by morning the mill was an island. "


@pytest.fixture
def ids(rng):
    return rng.integers(0, WORDS, 12).tolist()


def held(queue, tensor, weights):
    """The values that the example's packed form of `tensor` holds."""
    if tensor.ndim == 1:
        return tensor
    options = {} if weights == "float16" else {"group_size": 32, "scale_dtype": np.float16}
    return ck.to_host(ck.pack_weight(ck.to_device(tensor, queue), weights, **options).dequantize())


@pytest.mark.parametrize(
    ("weights", "activations", "tolerance"), [("float16", None, FLOAT_CACHE), ("int4", "int8", INT8_ACTIVATIONS)]
)
def test_a_folder_of_floats(queue, folder, ids, weights, activations, tolerance):
    tensors = {name: held(queue, tensor, weights) for name, tensor in load_file(folder / "model.safetensors").items()}
    assert_logits(loaded(folder, queue, weights, activations), ids, 8, numpy_logits(tensors, ids), tolerance)


def test_a_gguf_file(queue, folder, ids):
    tensors = tensors_of(folder)
    for name in (name for name, tensor in tensors.items() if tensor.ndim == 2):
        tensors[name] = gguf.dequantize(gguf.quantize(tensors[name].astype(np.float32), Type.Q5_0), Type.Q5_0)
    model = loaded(write_gguf(folder, folder / "tiny.gguf", Type.Q5_0), queue)
    assert set(model.bytes_by_format()) == {"q5_0", None}
    assert_logits(model, ids, 8, numpy_logits(tensors, ids), FLOAT_CACHE)


def test_only_the_files_of_the_checkpoint_count(queue, folder, ids):
    stored, expected = load_file(folder / "model.safetensors"), numpy_logits(tensors_of(folder), ids)
    save_file({name: -tensor for name, tensor in stored.items()}, folder / "model_old.safetensors")
    assert_logits(loaded(folder, queue), ids, 8, expected, FLOAT_CACHE)

    (folder / "model.safetensors").unlink()
    homes = {name: f"model-0000{n % 2 + 1}-of-00002.safetensors" for n, name in enumerate(stored)}
    for home in set(homes.values()):
        save_file({name: stored[name] for name in stored if homes[name] == home}, folder / home)
    update(folder / "model.safetensors.index.json", weight_map=homes)
    assert_logits(loaded(folder, queue), ids, 8, expected, FLOAT_CACHE)


@pytest.mark.slow
def test_calibrating_brings_the_logits_closer(queue, folder, rng):
    passages = rng.integers(0, 8, (4, 32))
    expected = np.stack([numpy_logits(tensors_of(folder), passage)[-1] for passage in passages])

    def error(model):
        logits = [ck.to_host(Generator(model, 32).read(passage.tolist()))[0] for passage in passages]
        return np.linalg.norm(logits - expected)

    model, plain = (
        load_calibrated(open_checkpoint(str(folder), queue), queue, "int4", None, passages),
        loaded(folder, queue, "int4"),
    )
    assert (model.ends["token_embd.weight"].format, model.layers[0]["ffn_up.weight"].format) == ("int8", "int4")
    plain.ends = model.ends
    assert error(model) < 0.7 * error(plain)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["float16", "int4"])
def test_smollm_against_transformers(queue, weights):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    peer = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32).requires_grad_(False)
    if weights == "int4":
        for parameter in peer.parameters():
            parameter.copy_(torch.from_numpy(held(queue, parameter.numpy(), weights)))
    text = open_text(open_checkpoint(SMOLLM, queue))
    ids = text.encode(RIVER * 3)
    assert_logits(loaded(SMOLLM, queue, weights), ids, len(ids) - 10, peer(torch.tensor([ids])).logits[0].numpy(), 1e-2)


@pytest.mark.slow
def test_llama_cpps_q4_k_m_gives_its_logits_within_the_error_of_int8_activations(queue):
    pytest.importorskip("llama_cpp")
    from benchmarks import smollm
    from benchmarks.llama_cpp_peer import LlamaCpp

    path = smollm.gguf_file("360M", "Q4_K_M")
    model, peer = loaded(path, queue), LlamaCpp(path, 64, threads=1, flash_attention=False)
    ids = open_text(open_checkpoint(smollm.name("360M"), queue)).encode(RIVER)
    steps = [(ids[:8], 0), *(([token], position) for position, token in enumerate(ids[8:], 8))]
    logits = [np.stack([peer.forward(*step).copy() for step in steps])]
    for model.activations in None, "int8":
        generator = Generator(model, 64)
        logits.append(np.concatenate([ck.to_host(generator.read(*step)) for step in steps]))
    theirs, exact, rounded = logits
    assert np.linalg.norm(theirs - exact) < 2 * np.linalg.norm(rounded - exact) < 0.1 * np.linalg.norm(exact)
