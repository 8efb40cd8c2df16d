"""Models as people really have them on disk, and the ones to refuse before any weight is read."""

import json

import gguf
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import clkern as ck
from benchmarks.gguf_writing import Type, write_gguf
from clkern.llm.opening import open_checkpoint
from clkern.llm.settings import BadInput
from clkern.reference.checkpoints import random_checkpoint
from tests.llm.tiny_hybrid import hybrid_logits, write_hybrid
from tests.llm.tiny_model import assert_logits, loaded, numpy_logits, tensors_of, update
from tests.support import ROOT

IDS = [*range(3, 15)]
FLOAT_CACHE = 2e-3
RELEASED = ROOT / "tests" / "fixtures" / "language-model-v1.clkern"


def quantize(folder, rng, layout, group_size=lambda name: 32, is_shuffled=False):
    """Gives every projection random 4-bit weights, unless its group size is None. Returns all the values."""
    stored, tensors = load_file(folder / "model.safetensors"), tensors_of(folder)
    for name in [name for name in stored if name.endswith("_proj.weight") and group_size(name)]:
        weight = random_checkpoint(layout, *stored.pop(name).shape, rng, group_size(name), is_shuffled)
        scales = (weight.scales.astype(np.float32) / 4).astype(np.float16)
        parts = {"qweight": weight.data, "scales": scales, "qzeros": weight.zeros, "g_idx": weight.g_idx}
        stored |= {name.replace("weight", key): part.copy() for key, part in parts.items() if part is not None}
        tensors[name] = weight.values / 4
    save_file(stored, folder / "model.safetensors")
    return tensors


def assert_refused(path, queue, message):
    with pytest.raises(BadInput, match=message) as refusal:
        open_checkpoint(str(path), queue)
    assert "\n" not in str(refusal.value)


GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 32}


@pytest.mark.parametrize(
    ("layout", "in_config", "file", "in_file"),
    [
        ("gptq_v2", GPTQ | {"checkpoint_format": "gptq_v2"}, None, None),
        ("gptq_v2", GPTQ, "quantize_config.json", {"format": "gptq_v2"}),
        ("gptq", None, "quantize_config.json", {"bits": 4, "group_size": 32}),
        ("awq", {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "gemm"}, None, None),
        ("awq", None, "quant_config.json", {"zero_point": True, "q_group_size": 32, "w_bit": 4, "version": "GEMM"}),
    ],
)
def test_where_a_folder_states_its_quantization(queue, folder, rng, layout, in_config, file, in_file):
    tensors = quantize(folder, rng, layout)
    update(folder / "config.json", quantization_config=in_config)
    if file:
        update(folder / file, **in_file)
    assert_logits(loaded(folder, queue), IDS, 8, numpy_logits(tensors, IDS), FLOAT_CACHE)


def test_files_that_disagree_on_gptqs_format(queue, folder):
    update(folder / "config.json", quantization_config=GPTQ | {"checkpoint_format": "gptq"})
    update(folder / "quantize_config.json", checkpoint_format="gptq_v2")
    assert_refused(folder, queue, "is 'gptq', but checkpoint_format in quantize_config.json is 'gptq_v2'")


@pytest.mark.slow
def test_activation_order(queue, folder, rng):
    tensors = quantize(folder, rng, "gptq", is_shuffled=True)
    update(folder / "config.json", quantization_config=GPTQ | {"desc_act": True})
    assert_logits(loaded(folder, queue), IDS, 8, numpy_logits(tensors, IDS), FLOAT_CACHE)


@pytest.mark.slow
@pytest.mark.parametrize(("is_symmetric", "format"), [(True, "int8"), (False, "float16")])
def test_gptqs_settings_for_single_matrices(queue, folder, rng, is_symmetric, format):
    tensors = quantize(folder, rng, "gptq", lambda name: 64 if "down" in name else None if "up" in name else 32)
    stored, module = load_file(folder / "model.safetensors"), "model.layers.1.mlp.down_proj"
    codes, zeros = rng.integers(0, 256, (96, 128), np.uint8), rng.integers(100, 156, (2, 96), np.uint8)
    zeros, scales = np.full_like(zeros, 128) if is_symmetric else zeros, (rng.random((2, 96)) / 500).astype(np.float16)
    stored[f"{module}.qweight"], stored[f"{module}.qzeros"] = codes.view("<i4").T.copy(), (zeros - 1).view("<i4")
    stored[f"{module}.scales"] = scales
    tensors[f"{module}.weight"] = (codes.astype(float) - zeros.T.repeat(64, 1)) * scales.T.repeat(64, 1)
    save_file(stored, folder / "model.safetensors")
    dynamic = {r"-:.*up_proj": {}, r"+:.*\.1\..*down": {"bits": 8, "group_size": 64}, r"+:.*down": {"group_size": 64}}
    update(folder / "config.json", quantization_config=GPTQ | {"dynamic": dynamic})
    model = loaded(folder, queue)
    assert model.layers[1]["ffn_down.weight"].format == format
    assert_logits(model, IDS, 8, numpy_logits(tensors, IDS), FLOAT_CACHE)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["gptq", "awq"])
def test_quantized_experts_and_a_quantized_query_with_its_gate(queue, tmp_path, rng, layout):
    tensors = quantize(write_hybrid(tmp_path, rng), rng, layout)
    update(tmp_path / "config.json", quantization_config=GPTQ | {"quant_method": layout})
    assert_logits(loaded(tmp_path, queue), IDS, 8, hybrid_logits(tensors, IDS), FLOAT_CACHE)


def test_weights_under_another_name(queue, folder):
    expected = numpy_logits(tensors_of(folder), IDS)
    (folder / "model.safetensors").rename(folder / "gptq_model-4bit-32g.safetensors")
    (folder / "._gptq_model-4bit-32g.safetensors").write_bytes(b"left by macOS")
    assert_logits(loaded(folder, queue), IDS, 8, expected, FLOAT_CACHE)

    save_file({"other": np.zeros(1)}, folder / "another.safetensors")
    assert_refused(folder, queue, "whether to read another.safetensors")
    update(folder / "quantize_config.json", bits=4, model_file_base_name="gptq_model-4bit-32g")
    assert_logits(loaded(folder, queue), IDS, 8, expected, FLOAT_CACHE)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"head_dim": 10**10}, "head_dim 10000000000; expected an integer from 1 to 1024"),
        ({"head_dim": 1e10}, "head_dim"),
        ({"head_dim": None, "hidden_size": 10**9}, "head_dim"),
        ({"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ({"vocab_size": 10**30}, "vocab_size"),
        ({"intermediate_size": 2**31 - 1}, r"gate_proj.weight has shape \(128, 96\)"),
        ({"model_type": "phi3", "intermediate_size": 2**31 - 1}, r"gate_proj.weight has shape \(128, 96\)"),
        ({"model_type": "mixtral", "num_local_experts": 10**9}, "experts 1000000000"),
        ({"model_type": "mixtral", "num_local_experts": 2, "num_experts_per_tok": 3}, "chooses 3 of its 2 experts"),
        ({"model_type": "mixtral"}, "no tensor model.layers.0.mlp.experts.0.gate_proj.weight"),
        ({"model_type": "gemma3"}, "text_config"),
        ({"model_type": ["llama"]}, "model_type"),
        ({"model_type": "mistral", "layer_types": ["chunked_attention"] * 2}, "layer_types"),
        ({"partial_rotary_factor": 0.2}, "rotates 3 columns"),
        ({"rope_parameters": {"rope_theta": 1, "rope_type": "yarn"}}, "rope_theta 1"),
        ({"rope_parameters": {"rope_type": "longrope", "short_factor": [1.0], "long_factor": [1.0]}}, "8 positive"),
        ({"rms_norm_eps": 10**400}, "rms_norm_eps"),
    ],
)
def test_a_bad_config(queue, folder, changes, message):
    update(folder / "config.json", **changes)
    assert_refused(folder, queue, message)


def rewritten(folder, changes, kind=Type.F16):
    """The folder as a GGUF file, with these keys in place of its own."""

    def change(writer):
        for key, value in changes.items():
            writer.kv_data[0].pop(key, None)
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))

    return write_gguf(folder, folder / "tiny.gguf", kind, add=change)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"general.architecture": "mamba"}, "general.architecture 'mamba'; expected 'llama' or"),
        ({"llama.feed_forward_length": 64}, r"ffn_gate.weight has shape \(128, 96\); tiny.gguf implies \(64, 96\)"),
        ({"llama.attention.key_length": 10**9}, "key_length 1000000000"),
        ({"llama.block_count": 10**9}, "block_count"),
        ({"llama.block_count": 3}, "no tensor blk.2.attn_norm.weight"),
        ({"llama.block_count": 1}, "has the tensor blk.1.attn_k.weight"),
        ({"llama.attention.head_count_kv": [2, 1]}, "head_count_kv"),
    ],
)
def test_a_bad_gguf_file_is_refused_from_its_header(queue, folder, monkeypatch, changes, message):
    path = rewritten(folder, changes)
    monkeypatch.delattr(ck.GgufReader, "read")
    assert_refused(path, queue, message)


@pytest.mark.parametrize(("kind", "format"), [(Type.F16, "float16"), (Type.BF16, "bfloat16")])
def test_a_gguf_files_floats_keep_their_type(queue, folder, kind, format):
    model = loaded(write_gguf(folder, folder / "tiny.gguf", kind), queue, None)
    assert set(model.bytes_by_format()) == {format, None}
    assert_logits(model, IDS, 8, numpy_logits(tensors_of(folder), IDS), FLOAT_CACHE)


def test_yarn_attn_factor_means_nothing_to_these_architectures(queue, folder):
    yarn = {"llama.rope.scaling.type": "yarn", "llama.rope.scaling.factor": 4.0}
    path = rewritten(folder, yarn | {"llama.rope.scaling.yarn_attn_factor": 0.8782})
    assert open_checkpoint(str(path), queue).architecture.rope.gain == pytest.approx(1 + 0.1 * np.log(4))


@pytest.mark.slow
def test_a_gguf_file_whose_matrices_are_joined(queue, tmp_path, rng):
    reader = gguf.GGUFReader(write_gguf(write_hybrid(tmp_path, rng), tmp_path / "apart.gguf", Type.F32))
    tensors, writer = (
        {each.name: each.data for each in reader.tensors},
        gguf.GGUFWriter(tmp_path / "m.gguf", "qwen35moe"),
    )
    for name, parts in {
        "blk.0.attn_qkv_gate": ["blk.0.attn_qkv", "blk.0.attn_gate"],
        "blk.0.ssm_beta_alpha": ["blk.0.ssm_beta", "blk.0.ssm_alpha"],
        "blk.1.attn_qkv": ["blk.1.attn_q", "blk.1.attn_k", "blk.1.attn_v"],
        "blk.1.ffn_gate_up_exps": ["blk.1.ffn_gate_exps", "blk.1.ffn_up_exps"],
    }.items():
        tensors[f"{name}.weight"] = np.concatenate([tensors.pop(f"{part}.weight") for part in parts], axis=-2)
    for key, field in reader.fields.items():
        if key.startswith("qwen35moe."):
            writer.add_key_value(key, field.contents(), *field.types)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file(), writer.close()
    assert_logits(loaded(tmp_path / "m.gguf", queue), IDS, 8, hybrid_logits(tensors_of(tmp_path), IDS), FLOAT_CACHE)


def test_a_split_gguf_file(queue, folder):
    def split(writer):
        writer.split_max_tensors = 8

    write_gguf(folder, folder / "tiny.gguf", Type.F16, add=split)
    model = loaded(folder / "tiny-00002-of-00003.gguf", queue)
    assert_logits(model, IDS, 8, numpy_logits(tensors_of(folder), IDS), FLOAT_CACHE)


def test_a_file_that_the_first_release_saved(queue):
    """A Qwen2 with a window and YaRN, in int4. That release also computed the logits."""
    model = loaded(RELEASED, queue, None)
    assert_logits(model, IDS, 8, np.load(RELEASED.with_name("language-model-v1-logits.npy")), FLOAT_CACHE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda description: description.update(version=99), "version 99"),
        (lambda description: description["architecture"].update(layers=10**9), "1000000000 layers"),
        (lambda description: description["architecture"].update(width="wide"), "'wide'"),
        (lambda description: description["architecture"].update(glu="gate + 1"), "of the kind 'gate \\+ 1'"),
        (lambda description: description["architecture"].update(mlp_width=8), "ffn_gate.weight has shape"),
    ],
)
def test_a_saved_file_with_a_bad_description(queue, tmp_path, change, message):
    entries = ck.load_weights(RELEASED, queue)
    change(description := json.loads(ck.to_host(entries["description"]).tobytes()))
    entries["description"] = ck.to_device(np.frombuffer(json.dumps(description).encode(), np.uint8), queue)
    ck.save_weights(tmp_path / "bad.clkern", entries)
    assert_refused(tmp_path / "bad.clkern", queue, message)
