"""A tiny Qwen3.5 mixture, with one DeltaNet layer and one of attention, and the same model in NumPy."""

import numpy as np
from safetensors.numpy import save_file

from clkern.reference.transformer import attention, rope
from tests.llm.tiny_model import CONFIG, WORDS, update, write_tokenizer

HYBRID = CONFIG | {
    **{"model_type": "qwen3_5_moe_text", "layer_types": ["linear_attention", "full_attention"]},
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 16, "linear_value_head_dim": 16},
    **{"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "shared_expert_intermediate_size": 128},
    "partial_rotary_factor": 0.5,
}
_MIXERS = (
    {"in_proj_qkv": [128, 96], "in_proj_z": [64, 96], "in_proj_a": [4, 96], "in_proj_b": [4, 96], "out_proj": [96, 64]}
    | {"conv1d": [128, 1, 4], "norm": [16]},
    {"q_proj": [128, 96], "k_proj": [32, 96], "v_proj": [32, 96], "o_proj": [96, 64], "q_norm": [16], "k_norm": [16]},
)


def write_hybrid(folder, rng):
    shapes = {"model.embed_tokens": [WORDS, 96], "lm_head": [WORDS, 96], "model.norm": [96]}
    for n, mixer in enumerate(["linear_attn", "self_attn"]):
        layer = {f"{mixer}.{name}": shape for name, shape in _MIXERS[n].items()}
        layer |= {"input_layernorm": [96], "post_attention_layernorm": [96]}
        layer |= {"mlp.gate": [4, 96], "mlp.shared_expert_gate": [1, 96]}
        for mlp, width in [("shared_expert", 128), *((f"experts.{e}", 32) for e in range(4))]:
            layer |= {f"mlp.{mlp}.{name}_proj": [width, 96] for name in ("gate", "up")}
            layer[f"mlp.{mlp}.down_proj"] = [96, width]
        shapes |= {f"model.layers.{n}.{name}": shape for name, shape in layer.items()}
    tensors = {
        f"{name}.weight": rng.normal(0, 0.1 if len(shape) == 2 else 0.5, shape) for name, shape in shapes.items()
    }
    tensors |= {f"model.layers.0.linear_attn.{name}": rng.normal(-1, 0.5, 4) for name in ("A_log", "dt_bias")}
    save_file({name: tensor.astype(np.float16) for name, tensor in tensors.items()}, folder / "model.safetensors")
    update(folder / "config.json", **HYBRID)
    return write_tokenizer(folder)


def hybrid_logits(tensors, ids):
    """In float64, at every position."""

    def sigmoid(x):
        return 1 / (1 + np.exp(-x))

    def norm(x, name, centre=1):
        return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-5) * (centre + tensors[f"{name}.weight"])

    def linear(x, name):
        return x @ tensors[f"{name}.weight"].T

    def mlp(x, name):
        gate = linear(x, f"{name}.gate_proj")
        return linear(gate * sigmoid(gate) * linear(x, f"{name}.up_proj"), f"{name}.down_proj")

    def delta_net(h, name):
        padded = np.pad(linear(h, f"{name}.in_proj_qkv"), [(3, 0), (0, 0)])
        qkv = sum(padded[tap : tap + len(h)] * tensors[f"{name}.conv1d.weight"][:, 0, tap] for tap in range(4))
        q, k, v = np.split((qkv * sigmoid(qkv)).reshape(-1, 8, 16), [2, 4], axis=1)
        q, k = (np.repeat(x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6), 2, axis=1) for x in (q, k))
        steps = np.logaddexp(0, linear(h, f"{name}.in_proj_a") + tensors[f"{name}.dt_bias"])
        decay, beta = np.exp(-np.exp(tensors[f"{name}.A_log"]) * steps), sigmoid(linear(h, f"{name}.in_proj_b"))
        state, y, z = np.zeros((4, 16, 16)), np.empty_like(v), linear(h, f"{name}.in_proj_z")
        for t in range(len(h)):
            state *= decay[t, :, None, None]
            state += k[t, :, :, None] * beta[t, :, None, None] * (v[t, :, None] - k[t, :, None] @ state)
            y[t] = (q[t, :, None] / 4 @ state)[:, 0]
        return linear(norm(y, f"{name}.norm", 0).reshape(z.shape) * z * sigmoid(z), f"{name}.out_proj")

    def gated_attention(h, name):
        q, k, v = (linear(h, f"{name}.{n}_proj").reshape(len(h), -1, 16).swapaxes(0, 1) for n in "qkv")
        q, k, gate = norm(q[::2], f"{name}.q_norm"), norm(k, f"{name}.k_norm"), q[1::2]
        q, k = (np.concatenate([rope(x[..., :8], theta=500), x[..., 8:]], axis=-1) for x in (q, k))
        return linear(
            (attention(q, k, v, causal=True) * sigmoid(gate)).swapaxes(0, 1).reshape(len(h), -1), f"{name}.o_proj"
        )

    x = tensors["model.embed_tokens.weight"][ids]
    for layer, mixer, name in (
        ("model.layers.0", delta_net, "linear_attn"),
        ("model.layers.1", gated_attention, "self_attn"),
    ):
        x = x + mixer(norm(x, f"{layer}.input_layernorm"), f"{layer}.{name}")
        h = norm(x, f"{layer}.post_attention_layernorm")
        shares = np.exp(linear(h, f"{layer}.mlp.gate"))
        shares *= shares >= np.sort(shares)[:, -2:-1]
        x = x + sum(shares[:, [e]] * mlp(h, f"{layer}.mlp.experts.{e}") for e in range(4)) / shares.sum(
            1, keepdims=True
        )
        x = x + sigmoid(linear(h, f"{layer}.mlp.shared_expert_gate")) * mlp(h, f"{layer}.mlp.shared_expert")
    return linear(norm(x, "model.norm"), "lm_head")
