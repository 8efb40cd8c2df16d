"""Each architecture beside transformers, and its GGUF form beside llama.cpp. The models are tiny and random."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import clkern as ck
from benchmarks.gguf_writing import Type, write_gguf
from clkern.llm import saved
from clkern.llm.generator import Generator
from clkern.llm.opening import open_checkpoint, open_text
from tests.llm.tiny_model import CONFIG, WORDS, assert_logits, loaded, update, write_tokenizer
from tests.support import assert_close

pytestmark = pytest.mark.slow

FLOAT_CACHE = 2e-3  # the cache is float16
LLAMA_CPP = 5e-3  # it also rounds the inputs of its products to float16
IDS = np.random.default_rng(0).integers(0, WORDS, 12).tolist()


def scaled(rope_type, **parameters):
    return {"rope_parameters": {"rope_type": rope_type, "rope_theta": 500.0, "factor": 4.0, **parameters}}


def longrope(trained, pairs, **more):
    factors = {"short_factor": np.linspace(1, 2, pairs).tolist(), "long_factor": np.linspace(2, 9, pairs).tolist()}
    rope = {"rope_type": "longrope", "rope_theta": 500.0, **factors, **more}
    return PHI3 | {"rope_parameters": rope, "original_max_position_embeddings": trained}


PHI3 = {"model_type": "phi3", "num_attention_heads": 6, "pad_token_id": 0}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
QWEN_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64}
GRANITE = {"embedding_multiplier": 6.0, "attention_multiplier": 0.1, "residual_multiplier": 0.4, "logits_scaling": 3.0}
GEMMA = {
    **{"model_type": "gemma3_text", "num_hidden_layers": 6, "sliding_window": 5, "query_pre_attn_scalar": 16},
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 500.0},
        "sliding_attention": {"rope_type": "default", "rope_theta": 10000.0},
    },
}
QWEN3_5 = {
    **{"model_type": "qwen3_5_text", "layer_types": ["linear_attention", "full_attention"]},
    **{"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 32, "linear_value_head_dim": 32},
    "rope_parameters": {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.5}
    | {"mrope_section": [2, 1, 1]},
}
QWEN3_5_MOE = QWEN3_5 | QWEN_EXPERTS | {"model_type": "qwen3_5_moe_text", "shared_expert_intermediate_size": 32}
GPT_OSS = {"model_type": "gpt_oss", "sliding_window": 5, **EXPERTS}

# GGUF can say all that these say.
ARCHITECTURES = {
    "llama with biases": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True},
    "linear": scaled("linear"),
    "llama3": scaled("llama3", low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=32),
    "yarn": scaled("yarn", original_max_position_embeddings=10),
    "mistral": {"model_type": "mistral", "sliding_window": None},
    "qwen2": {"model_type": "qwen2", "num_attention_heads": 6},
    "qwen3": {"model_type": "qwen3", "tie_word_embeddings": True},
    "phi3": PHI3,
    "phi3, long": longrope(trained=6, pairs=8),
    "phi3, short and partly rotated": longrope(trained=300, pairs=6, partial_rotary_factor=0.75)
    | {"max_position_embeddings": 9000},
    "gemma3": GEMMA,
    "granite": {"model_type": "granite", "num_attention_heads": 6, **GRANITE},
    "mixtral": {"model_type": "mixtral", **EXPERTS},
    "qwen3_moe": {"model_type": "qwen3_moe", "norm_topk_prob": True, **QWEN_EXPERTS},
    "granitemoe": {"model_type": "granitemoe", "num_attention_heads": 6, **GRANITE, **EXPERTS},
    "gpt_oss": GPT_OSS | scaled("yarn", original_max_position_embeddings=10),
    "qwen3_5": QWEN3_5,
    "qwen3_5_moe": QWEN3_5_MOE,
}
FOLDERS_ONLY = {
    "qwen2 with a window": {"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 5}
    | {"max_window_layers": 1},
    "mistral with a window": {"model_type": "mistral", "sliding_window": 5},
    "gemma3 with a cap": GEMMA | {"final_logit_softcapping": 2.0, "query_pre_attn_scalar": 9},
    "qwen3_moe with a dense layer": {"model_type": "qwen3_moe", "mlp_only_layers": [0], **QWEN_EXPERTS},
    "gpt_oss with a low limit": GPT_OSS | {"swiglu_limit": 1.0} | scaled("yarn", truncate=False),
    "qwen3_5 with narrow keys": QWEN3_5 | {"linear_key_head_dim": 16, "attention_bias": True},
}


def random_peer(config, kind="AutoModelForCausalLM"):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**json.loads(json.dumps(config)))
    peer = getattr(transformers, kind).from_config(config, attn_implementation="eager").eval().requires_grad_(False)
    for key, parameter in peer.named_parameters():
        # A norm's weight starts at 1, or at 0 where the model adds the 1 itself.
        centre, spread = (parameter.mean(), 0.1) if "norm" in key else (0, 0.1 if parameter.ndim > 1 else 0.5)
        parameter.copy_(parameter.normal_(centre, 0.5 if "conv1d" in key else spread).half())
    return peer


def logits_of(peer):
    return peer(pytest.importorskip("torch").tensor([IDS])).logits[0].numpy()


@pytest.mark.parametrize("name", ARCHITECTURES | FOLDERS_ONLY)
def test_a_folder(queue, tmp_path, name):
    peer = random_peer(CONFIG | (ARCHITECTURES | FOLDERS_ONLY)[name])
    peer.save_pretrained(tmp_path)
    assert_logits(model := loaded(tmp_path, queue), IDS, 8, logits_of(peer), FLOAT_CACHE)

    write_tokenizer(tmp_path)
    saved.save(tmp_path / "tiny.clkern", model, open_text(open_checkpoint(str(tmp_path), queue)))
    again = loaded(tmp_path / "tiny.clkern", queue)
    assert again.architecture == model.architecture
    assert_logits(again, IDS, 8, logits_of(peer), FLOAT_CACHE)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_gguf_file(queue, tmp_path, name):
    """That llama.cpp gives the same logits shows that the file follows its conventions."""
    peer = random_peer(CONFIG | ARCHITECTURES[name])
    peer.save_pretrained(tmp_path)
    path, expected = write_gguf(tmp_path, tmp_path / "tiny.gguf", Type.F16), logits_of(peer)
    assert_logits(loaded(path, queue, None), IDS, 8, expected, FLOAT_CACHE)

    pytest.importorskip("llama_cpp")
    from benchmarks.llama_cpp_peer import LlamaCpp

    assert_close(LlamaCpp(path, len(IDS), threads=1, flash_attention=False).forward(IDS, 0), expected[-1], LLAMA_CPP)


@pytest.mark.parametrize("name", ["mixtral", "qwen3_moe", "granitemoe", "qwen3_5_moe"])
def test_experts_under_the_names_that_transformers_has_in_memory(queue, tmp_path, name):
    peer = random_peer(CONFIG | ARCHITECTURES[name])
    peer.save_pretrained(tmp_path, save_original_format=False)
    assert any(key.endswith("experts.gate_up_proj") for key in load_file(tmp_path / "model.safetensors"))
    assert_logits(loaded(tmp_path, queue), IDS, 8, logits_of(peer), FLOAT_CACHE)


EYES = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "patch_size": 4}
QWEN_EYES = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 96}
WITH_VISION = {
    "gemma3": (GEMMA, EYES | {"image_size": 64}),
    "mistral3": (ARCHITECTURES["mistral"], EYES | {"image_size": 64, "model_type": "pixtral"}),
    "qwen3_5": (QWEN3_5, QWEN_EYES),
    "qwen3_5_moe": (QWEN3_5_MOE, QWEN_EYES),
}


@pytest.mark.parametrize("has_original_names", [True, False])
@pytest.mark.parametrize("kind", WITH_VISION)
def test_the_text_of_a_model_that_also_sees(queue, tmp_path, kind, has_original_names):
    text, vision = WITH_VISION[kind]
    config = {"model_type": kind, "text_config": CONFIG | text, "vision_config": vision}
    peer = random_peer(config, "AutoModelForImageTextToText")
    peer.save_pretrained(tmp_path, save_original_format=has_original_names)
    assert_logits(loaded(tmp_path, queue), IDS, 8, logits_of(peer), FLOAT_CACHE)


@pytest.mark.parametrize("name", ["gemma3", "phi3, long"])
def test_a_config_as_older_versions_wrote_it(queue, tmp_path, name):
    peer = random_peer(CONFIG | ARCHITECTURES[name])
    peer.save_pretrained(tmp_path)
    factors = {
        key: value for key, value in peer.config.rope_parameters.items() if key in ("short_factor", "long_factor")
    }
    scaling = {"type": "su", **factors} if factors else {"rope_type": "linear", "factor": 4.0}
    update(tmp_path / "config.json", rope_parameters=None, layer_types=None, rope_theta=500.0, rope_scaling=scaling)
    assert_logits(loaded(tmp_path, queue), IDS, 8, logits_of(peer), FLOAT_CACHE)


def test_gpt_oss_with_mxfp4_experts(queue, tmp_path, rng):
    peer, torch = random_peer(CONFIG | ARCHITECTURES["gpt_oss"]), pytest.importorskip("torch")
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    peer.save_pretrained(tmp_path)
    stored = load_file(tmp_path / "model.safetensors")
    for key, parameter in peer.named_parameters():
        if parameter.ndim == 3:
            experts, k, n = stored.pop(key).shape
            blocks = stored[f"{key}_blocks"] = rng.integers(0, 256, (experts, n, k // 32, 16), np.uint8)
            scales = stored[f"{key}_scales"] = rng.integers(120, 123, (experts, n, k // 32), np.uint8)
            parameter.copy_(convert_moe_packed_tensors(torch.from_numpy(blocks), torch.from_numpy(scales)))
    save_file(stored, tmp_path / "model.safetensors")
    update(tmp_path / "config.json", quantization_config={"quant_method": "mxfp4"})
    model = loaded(tmp_path, queue)
    assert model.layers[0]["ffn_up_exps.weight"].format == "mxfp4"
    assert_logits(model, IDS, 8, logits_of(peer), FLOAT_CACHE)


@pytest.mark.parametrize("name", ["phi3, short and partly rotated", "gemma3", "gpt_oss", "qwen3_5_moe"])
@pytest.mark.parametrize("device", ["queue", "gpu_queue"])
def test_a_batch_decodes_by_one_graph(request, tmp_path, name, device):
    peer, torch = random_peer(CONFIG | ARCHITECTURES[name]), pytest.importorskip("torch")
    peer.save_pretrained(tmp_path)
    prompts, queue = [IDS, IDS[:3]], request.getfixturevalue(device)
    steps = [*Generator(loaded(tmp_path, queue), 18, batch=2).generate_batch(prompts)][:7]
    ck.synchronize(queue)
    for prompt, tokens in zip(prompts, zip(*steps, strict=True), strict=True):
        logits = peer(torch.tensor([[*prompt, *tokens[:-1]]])).logits[0, len(prompt) - 1 :]
        assert [*tokens] == logits.argmax(-1).tolist()
