"""A tiny Llama whose tokens are the words w0 to w55, and the same model in NumPy."""

import json
import sys

import numpy as np
from safetensors.numpy import load_file, save_file

from clkern import to_host
from clkern.reference.transformer import attention, rope
from tests.support import ROOT, assert_close, bfloat16

sys.path.append(str(ROOT / "examples"))

from clkern.llm.generator import Generator
from clkern.llm.opening import open_checkpoint
from clkern.llm.packing import load

WORDS = 56
CONFIG = {
    "model_type": "llama",
    "vocab_size": WORDS,
    "hidden_size": 96,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 40,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0},
}
TEMPLATE = "{% for message in messages %}w1 {{ message.content }} w2 {% endfor %}w1"
_LAYER = {
    "input_layernorm": [96],
    "self_attn.q_proj": [64, 96],
    "self_attn.k_proj": [32, 96],
    "self_attn.v_proj": [32, 96],
    "self_attn.o_proj": [96, 64],
    "post_attention_layernorm": [96],
    "mlp.gate_proj": [128, 96],
    "mlp.up_proj": [128, 96],
    "mlp.down_proj": [96, 128],
}


def write_folder(folder, rng):
    shapes = {f"model.layers.{n}.{name}": shape for n in range(2) for name, shape in _LAYER.items()}
    shapes |= {"model.embed_tokens": [WORDS, 96], "lm_head": [WORDS, 96], "model.norm": [96]}
    tensors = {f"{name}.weight": rng.normal(len(shape) == 1, 0.1, shape) for name, shape in shapes.items()}
    save_file({name: tensor.astype(bfloat16) for name, tensor in tensors.items()}, folder / "model.safetensors")
    update(folder / "config.json", **CONFIG)
    return write_tokenizer(folder)


def write_tokenizer(folder):
    words = {"type": "WordLevel", "vocab": {f"w{n}": n for n in range(WORDS)}, "unk_token": "w0"}
    update(folder / "tokenizer.json", version="1.0", added_tokens=[], pre_tokenizer={"type": "Whitespace"}, model=words)
    update(folder / "tokenizer_config.json", chat_template=TEMPLATE)
    return folder


def update(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def tensors_of(folder):
    return {name: tensor.astype(np.float64) for name, tensor in load_file(folder / "model.safetensors").items()}


def numpy_logits(tensors, ids):
    """In float64, at every position."""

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


def greedy(folder, prompt, count):
    """The tokens that follow, by NumPy."""
    tensors, ids = tensors_of(folder), list(prompt)
    for _ in range(count):
        ids.append(int(numpy_logits(tensors, ids)[-1].argmax()))
    return ids[len(prompt) :]


def spelt(ids):
    return " ".join(f"w{token}" for token in ids)


def loaded(path, queue, weights="float16", activations=None):
    return load(open_checkpoint(str(path), queue), queue, weights, activations)


def assert_logits(model, ids, prompt_length, expected, tolerance):
    """After a prompt, and after each further token."""
    generator = Generator(model, len(ids))
    for start, end in (0, prompt_length), *((position, position + 1) for position in range(prompt_length, len(ids))):
        assert_close(to_host(generator.read(ids[start:end], start)), expected[end - 1 : end], tolerance)
