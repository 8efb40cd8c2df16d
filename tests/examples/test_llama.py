import importlib
import json
import re
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import clkern as ck
from clkern import to_device, to_host
from clkern.reference.transformer import attention, rope
from tests.support import ROOT, assert_close, bfloat16, run_python

sys.path.append(str(ROOT / "examples"))
llama = importlib.import_module("llama")

TINY = {
    "model_type": "llama",
    "vocab_size": 51,
    "hidden_size": 48,
    "intermediate_size": 72,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 40,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
}
LAYER = {
    "input_layernorm": [48],
    "self_attn.q_proj": [64, 48],
    "self_attn.k_proj": [32, 48],
    "self_attn.v_proj": [32, 48],
    "self_attn.o_proj": [48, 64],
    "post_attention_layernorm": [48],
    "mlp.gate_proj": [72, 48],
    "mlp.up_proj": [72, 48],
    "mlp.down_proj": [48, 72],
}


@pytest.fixture
def folder(tmp_path, rng):
    """A seeded model whose tokens are the words w0 to w50."""
    shapes = {f"model.layers.{n}.{name}": shape for n in range(2) for name, shape in LAYER.items()}
    shapes |= {"model.embed_tokens": [51, 48], "lm_head": [51, 48], "model.norm": [48]}
    tensors = {f"{name}.weight": rng.normal(len(shape) == 1, 0.15, shape) for name, shape in shapes.items()}
    save_file({name: tensor.astype(bfloat16) for name, tensor in tensors.items()}, tmp_path / "model.safetensors")
    words = {"type": "WordLevel", "vocab": {f"w{n}": n for n in range(51)}, "unk_token": "w0"}
    for name, content in {
        "config": TINY,
        "tokenizer": {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": words},
        "tokenizer_config": {"chat_template": "w1 {{ messages[0].content }} w2"},
    }.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    return tmp_path


def configure(folder, **changes):
    (folder / "config.json").write_text(json.dumps({**TINY, **changes}))


def held(queue, tensor, weights):
    """The values that the example's packed form of `tensor` holds."""
    options = {} if weights == "float16" else {"group_size": 32, "scale_dtype": np.float16}
    if tensor.ndim == 1:
        return tensor.astype(np.float32)
    return to_host(ck.pack_weight(to_device(tensor, queue), weights, **options).dequantize())


def numpy_logits(tensors, ids):
    """The tiny model in float64, at every position."""

    def norm(x, name):
        return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5) * tensors[f"{name}.weight"]

    def linear(x, name):
        return x @ tensors[f"{name}.weight"].T

    x = tensors["model.embed_tokens.weight"][ids].astype(np.float64)
    for layer in "model.layers.0", "model.layers.1":
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (linear(h, f"{layer}.self_attn.{n}_proj").reshape(len(ids), -1, 16).swapaxes(0, 1) for n in "qkv")
        mixed = attention(rope(q, theta=500), rope(k, theta=500), v, causal=True)
        x = x + linear(mixed.swapaxes(0, 1).reshape(len(ids), -1), f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = linear(h, f"{layer}.mlp.gate_proj"), linear(h, f"{layer}.mlp.up_proj")
        x = x + linear(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    return linear(norm(x, "model.norm"), "lm_head")


def assert_logits(model, ids, prompt_length, expected, tolerance):
    """After a prompt, and after each further token."""
    steps = [(0, prompt_length), *((position, position + 1) for position in range(prompt_length, len(ids)))]
    for start, end in steps:
        logits = model.forward(to_device(np.array(ids[start:end], np.int64), model.queue), start)
        assert_close(logits, expected[end - 1 : end], tolerance)


def greedy(folder, ids, count):
    tensors = {name: tensor.astype(np.float64) for name, tensor in load_file(folder / "model.safetensors").items()}
    for _ in range(count):
        ids = [*ids, int(numpy_logits(tensors, ids)[-1].argmax())]
    return [f"w{token}" for token in ids]


def printed(capsys, folder, *arguments):
    pytest.importorskip("tokenizers")
    llama.main(["--model", str(folder), "--weights", "float16", *arguments])
    return capsys.readouterr().out


def assert_one_line(folder, message, *arguments):
    pytest.importorskip("tokenizers")
    with pytest.raises(SystemExit) as stopped:
        llama.main(["--model", str(folder), *arguments])
    assert re.fullmatch(f"error: .*{message}.*", stopped.value.code)


# The cache is float16, and int8 activations have steps of 1/127.
@pytest.mark.parametrize(
    ("weights", "activations", "tolerance"), [("float16", None, 2e-3), ("int4", "int8", 5e-2)], ids=["float16", "int4"]
)
def test_a_tiny_model_against_numpy(queue, folder, rng, weights, activations, tolerance):
    ids = rng.integers(0, 51, 12).tolist()
    tensors = {name: held(queue, tensor, weights) for name, tensor in load_file(folder / "model.safetensors").items()}
    model = llama.Llama(queue, llama.Checkpoint(str(folder)), weights, 12, activations)
    assert_logits(model, ids, 8, numpy_logits(tensors, ids), tolerance)


def test_a_prompt_in_pieces_decodes_until_the_cache_is_full(queue, folder, monkeypatch):
    monkeypatch.setattr(llama, "CHUNK", 8)
    prompt = list(range(17))
    tokens = llama.Llama(queue, llama.Checkpoint(str(folder)), "float16", 20, None).generate(prompt)
    assert [f"w{token}" for token in tokens] == greedy(folder, prompt, 4)[17:]


def test_the_command_prints_the_text_and_its_figures(folder, capsys):
    output = printed(capsys, folder, "--prompt", "w3 w4 w5 w6 w7 w8 w9 w10", "--max-new-tokens", "5")
    assert output.splitlines()[0].split() == greedy(folder, list(range(3, 11)), 5)
    assert re.search(r"weights: [\d.]+ MB.*[\d.]+ tokens/s", output, re.DOTALL)


def test_chat_applies_the_template_and_stops_at_the_end_token(folder, capsys):
    pytest.importorskip("jinja2")
    reply = greedy(folder, [1, 3, 4, 5, 6, 7, 8, 2], 4)[8:]
    configure(folder, eos_token_id=[int(reply[-1][1:])])
    output = printed(capsys, folder, "--prompt", "w3 w4 w5 w6 w7 w8", "--chat")
    assert output.splitlines()[0].split() == reply[: reply.index(reply[-1])]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "model_type 'gpt2'"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "rope_type 'llama3'"),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, "rope_type 'linear'"),
        ({"rope_parameters": {"rope_type": "yarn"}}, "rope_type 'yarn'"),
        ({"attention_bias": True}, "attention_bias"),
        ({"hidden_size": None}, "hidden_size"),
        ({"vocab_size": 52}, r"embed_tokens.weight has shape \(51, 48\)"),
        ({"num_hidden_layers": 3}, "no tensor model.layers.2"),
    ],
)
def test_a_model_that_it_cannot_run(folder, changes, message):
    configure(folder, **changes)
    assert_one_line(folder, message, "--weights", "float16")


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_cut_off_or_missing_file(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    assert_one_line(folder, f"cannot read .*{name}")
    (folder / name).unlink()
    assert_one_line(folder, f"has no {name}")


def test_bad_arguments(folder):
    assert_one_line(folder / "absent", "absent is not a folder")
    assert_one_line(folder, "prompt is empty", "--prompt", "")
    assert_one_line(folder, "prompt is empty", "--prompt", "", "--chat")
    assert_one_line(folder, "not valid UTF-8", "--prompt", "\udcff")
    assert_one_line(folder, "41 tokens; the model's context holds 40", "--prompt", "w1 " * 41)
    assert_one_line(folder, "max-new-tokens is 0", "--max-new-tokens", "0")


@pytest.fixture
def smollm():
    pytest.importorskip("tokenizers")
    pytest.importorskip("huggingface_hub")
    return llama.Checkpoint(llama.DEFAULT_MODEL)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["float16", "int4"])
def test_logits_match_transformers(queue, smollm, weights):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    peer = transformers.AutoModelForCausalLM.from_pretrained(smollm.folder, dtype=torch.float32).requires_grad_(False)
    if weights == "int4":
        for parameter in peer.parameters():
            parameter.copy_(torch.from_numpy(held(queue, parameter.numpy(), weights)))
    ids = smollm.encode(smollm.tokenizer(), "The river rose in the night, and by morning the mill was an island. " * 3)
    expected = peer(torch.tensor([ids])).logits[0].numpy()
    assert_logits(llama.Llama(queue, smollm, weights, len(ids), None), ids, len(ids) - 10, expected, 1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("weights", ["int8", "float16"])
def test_paris(smollm, weights):
    done = run_python(
        f"""
        import sys
        sys.path.append("examples")
        import llama
        llama.main(["--prompt", "The capital of France is", "--max-new-tokens", "4", "--weights", {weights!r}])
        assert "torch" not in sys.modules
        """
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("The capital of France is Paris")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_is_flat_over_2000_tokens(smollm):
    done = run_python(
        """
        import sys
        sys.path.append("examples")
        import clkern as ck, llama
        model = llama.Llama(ck.default_queue(), llama.Checkpoint(llama.DEFAULT_MODEL), "int4", 2010, "int8")
        for layer in model.layers:  # so that the cache's pages are resident from the start
            ck.elementwise("0", {}, out=layer.cache)
        for count, _ in enumerate(model.generate([504, 3575])):
            if count in (100, 1200, 2000):
                print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmRSS")))
        """
    )
    assert done.returncode == 0, done.stderr
    early, plans_full, late = (int(kilobytes) / 1024 for kilobytes in done.stdout.split())
    assert late - plans_full < 2
    assert late - early < 20  # each length has a plan, until the plan cache is full
