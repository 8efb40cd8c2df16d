"""Transformers' `from_pretrained` and `save_pretrained`: device maps, and quantized models."""

import gc
import importlib
import json

import peft
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers as hf

import clkern as ck
from clkern.device import POCL
from clkern.torch import QuantizationConfig, integrations, quantize
from clkern.torch.quantization import stored
from clkern.torch.quantization.layers import PackedLayer
from clkern.torch.runtime.pools import Pool
from tests.support import run_python
from tests.torch import models
from tests.torch.support import assert_same, on_device
from tests.torch.test_quantized_models import adapted

slow = pytest.mark.slow
MIXED = {"model.embed_tokens": "opencl", "model.layers": "opencl", "model.norm": "cpu", "model.rotary_emb": "cpu"}


def saved(architecture, folder):
    model, inputs = architecture()
    model.eval().save_pretrained(folder)
    return model, inputs


def formats(model):
    return {name: layer.packed.format for name, layer in model.named_modules() if isinstance(layer, PackedLayer)}


def assert_alike(found, expected, inputs):
    assert formats(found) == formats(expected) != {}
    assert_same(found(**on_device(inputs)).logits, expected(**on_device(inputs)).logits, 0)


def reloaded(model, folder, **options):
    model.save_pretrained(folder, **options)
    again, report = type(model).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return again


@pytest.mark.parametrize("device_map", ["opencl", "auto", 0, {"": "opencl:0"}])
def test_a_device_map_puts_a_model_on_the_device(device_map, tmp_path):
    model, inputs = saved(models.gpt2, tmp_path)
    ours = hf.AutoModelForCausalLM.from_pretrained(tmp_path, device_map=device_map)
    assert {tensor.device.type for tensor in (*ours.parameters(), *ours.buffers())} == {"opencl"}
    assert ours.lm_head.weight is ours.transformer.wte.weight
    assert_same(ours.train().eval()(**on_device(inputs)).logits, model(**inputs).logits)


@pytest.mark.parametrize(
    "options",
    [
        {"device_map": {**MIXED, "lm_head": "cpu"}},
        {"device_map": {**MIXED, "lm_head": "disk"}},
        {"device_map": "auto", "max_memory": {0: 50_000, "cpu": "1GB"}},
    ],
)
def test_a_device_map_offloads(options, tmp_path):
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**{**models.ENCODER, "num_hidden_layers": 1}, **models.TOKENS)).eval()
    model.save_pretrained(tmp_path)
    ours, inputs = hf.AutoModelForCausalLM.from_pretrained(tmp_path, **options), models.text()
    assert len({*ours.hf_device_map.values()}) > 1
    assert_same(ours.train().eval()(**on_device(inputs)).logits, model(**inputs).logits)


@pytest.mark.parametrize(("options", "end"), [({}, "opencl"), ({"device": "cpu"}, "cpu")])
def test_a_pipeline_leaves_a_model_on_the_device(options, end):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({f"w{n}": n for n in range(models.WORDS)}, "w0"))
    model, tokenizer = models.llama()[0].to("opencl"), hf.PreTrainedTokenizerFast(tokenizer_object=words)
    assert hf.pipeline("text-generation", model, tokenizer=tokenizer, **options).device.type == model.device.type == end


def test_the_device_as_a_context(tmp_path):
    model, inputs = saved(models.llama, tmp_path)
    with torch.device("opencl"):
        loaded, made = hf.AutoModelForCausalLM.from_pretrained(tmp_path), models.llama()[0]
        made(**on_device(inputs)).loss.backward()
        logits = loaded(**on_device(inputs)).logits
        again = reloaded(quantize(loaded), tmp_path / "packed")
        assert_alike(again, loaded, inputs)
    assert made.device.type == made.lm_head.weight.grad.device.type == "opencl"
    assert_same(logits, model(**inputs).logits)


@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        (models.llama, {"skip": ["down_proj"]}),
        (models.gpt2, {"trainable": True}),
        (models.mixtral, {}),
        pytest.param(models.bert, {}, marks=slow),
        pytest.param(models.gpt_oss, {"format": "mxfp4"}, marks=slow),
        pytest.param(models.t5, {"format": "nf4", "group_size": None}, marks=slow),
        pytest.param(models.mamba, {"format": "int8", "activations": "int8"}, marks=slow),
        pytest.param(models.whisper, {"format": "float8_e4m3fn"}, marks=slow),
    ],
)
def test_both_ways_of_quantizing_agree_and_round_trip(architecture, options, tmp_path):
    model, inputs = saved(architecture, tmp_path / "floats")
    afterwards = quantize(on_device(model), **options)
    at_once = type(model).from_pretrained(tmp_path / "floats", quantization_config=QuantizationConfig(**options))
    assert_alike(at_once, afterwards, inputs)
    for n, each in enumerate([afterwards, at_once]):
        again = reloaded(each, tmp_path / str(n), max_shard_size=["1GB", "8KB"][n])
        assert_alike(again, afterwards, inputs)
        assert_same(again.state_dict(), afterwards.state_dict(), 0)
        assert again.get_memory_footprint() == afterwards.get_memory_footprint()  # what was tied is tied
    assert (tmp_path / "1" / "model.safetensors.index.json").exists()
    assert not hasattr(afterwards.config, "quantization_config")


def test_the_floats_never_have_to_fit(tmp_path):
    model = hf.LlamaForCausalLM(hf.LlamaConfig(**{**models.ENCODER, "num_hidden_layers": 24}, **models.TOKENS))
    model.save_pretrained(tmp_path)
    gc.collect()
    torch.opencl.reset_peak_memory_stats()
    others = torch.opencl.memory_allocated()
    hf.AutoModelForCausalLM.from_pretrained(tmp_path, device_map="opencl", quantization_config=QuantizationConfig())
    assert torch.opencl.max_memory_allocated() - others < 0.3 * model.get_memory_footprint()


def test_loading_asks_for_no_buffer_as_large_as_the_model(tmp_path, monkeypatch):
    (model, _), sizes, allocate = saved(models.llama, tmp_path), [], Pool.allocate
    monkeypatch.setattr(Pool, "allocate", lambda pool, nbytes: sizes.append(nbytes) or allocate(pool, nbytes))
    hf.AutoModelForCausalLM.from_pretrained(tmp_path, device_map="opencl")
    assert max(sizes) == max(parameter.nbytes for parameter in model.parameters())


@slow
def test_calibration_while_loading_keeps_the_outputs_closer(tmp_path):
    model, inputs = saved(models.llama, tmp_path / "floats")
    configs = QuantizationConfig(), QuantizationConfig(calibration=iter([inputs]))
    both = [type(model).from_pretrained(tmp_path / "floats", quantization_config=config) for config in configs]
    plain, calibrated = ((each(**on_device(inputs)).logits.cpu() - model(**inputs).logits).norm() for each in both)
    assert configs[1].calibration, "it can serve another load"
    assert calibrated < 0.7 * plain and formats(both[0]) == formats(both[1])
    assert_alike(reloaded(both[1], tmp_path / "packed"), both[1], inputs)


def test_what_is_offloaded_stays_floats(tmp_path):
    model, inputs = saved(models.llama, tmp_path / "floats")
    options = {"device_map": {**MIXED, "lm_head": "cpu"}}
    ours = type(model).from_pretrained(tmp_path / "floats", quantization_config=QuantizationConfig(), **options)
    expected = quantize(on_device(model), skip="lm_head")
    assert_alike(ours, expected, inputs)
    with pytest.warns(UserWarning, match="offloaded"):
        assert_alike(reloaded(ours, tmp_path / "packed"), expected, inputs)
    quantize(expected).save_pretrained(tmp_path / "whole")
    with pytest.raises(ck.InvalidProblemError, match="weight is packed, and cannot be offloaded"):
        type(model).from_pretrained(tmp_path / "whole", **options)


def test_a_part_that_was_quantized_alone_and_a_merged_adapter_round_trip(tmp_path):
    model, inputs = models.gpt2()
    quantize((model := on_device(model.eval())).transformer.h[0].attn)
    assert_alike(reloaded(model, tmp_path / "part"), model, inputs)
    merged = adapted(quantize(model)).merge_and_unload()
    assert_alike(reloaded(merged, tmp_path / "merged"), merged, inputs)


def test_a_saved_model_takes_another_head_and_an_adapter(tmp_path):
    model, inputs = models.gpt2()
    (model := quantize(on_device(model.eval()))).save_pretrained(tmp_path / "packed")
    ids = inputs["input_ids"].to("opencl")
    for kind in (hf.AutoModel, hf.AutoModelForSequenceClassification):
        other = kind.from_pretrained(tmp_path / "packed")
        assert_same(other.base_model(ids).last_hidden_state, model.transformer(ids).last_hidden_state, 0)
    assert other.score.weight.requires_grad
    (tuned := adapted(model)).save_pretrained(tmp_path / "adapter")
    base = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "packed")
    assert_alike(peft.PeftModel.from_pretrained(base, tmp_path / "adapter"), tuned, inputs)


@pytest.fixture
def folder(tmp_path):
    quantize(on_device(models.llama()[0])).save_pretrained(tmp_path)
    return tmp_path


def edit_config(folder, change):
    config = json.loads((folder / "config.json").read_text())
    change(config)
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda config: config.pop("quantization_config"), RuntimeError, "mismatch"),  # as if clkern were not imported
        (lambda config: config["quantization_config"].update(version=2), ck.UnsupportedError, "has version 2"),
        (lambda config: config.update(intermediate_size=128), ck.InvalidProblemError, "the model's config expects"),
    ],
)
def test_a_folder_that_cannot_be_read_is_refused(folder, change, error, message):
    edit_config(folder, change)
    with pytest.raises(error, match=message):
        hf.AutoModelForCausalLM.from_pretrained(folder)


def test_a_damaged_or_newer_weight_is_refused(folder, monkeypatch):
    tensors = {name: value.clone() for name, value in safetensors.torch.load_file(folder / "model.safetensors").items()}
    bundle = stored.Bundle.of(tensors["lm_head.weight"], "")
    with monkeypatch.context() as patch:
        patch.setattr(stored, "VERSION", 2)
        newer = bundle.as_tensor()
    for tensor, message in [(tensors["lm_head.weight"][:-1], "is damaged"), (newer, "has version 2")]:
        safetensors.torch.save_file({**tensors, "lm_head.weight": tensor}, folder / "model.safetensors")
        with pytest.raises(ck.ClkernError, match=f"lm_head.weight {message}"):
            hf.AutoModelForCausalLM.from_pretrained(folder)


def test_a_folder_of_version_0_1_is_refused_with_the_way_to_open_it(folder):
    state = quantize(on_device(models.llama()[0])).state_dict()
    safetensors.torch.save_file({k: v for k, v in state.items() if "format" not in k}, folder / "model.safetensors")
    edit_config(folder, lambda config: config.pop("quantization_config"))
    with pytest.raises(ck.InvalidProblemError, match="call load_state_dict"):
        hf.AutoModelForCausalLM.from_pretrained(folder)


def test_bad_options_are_named(folder):
    with pytest.raises(ck.InvalidProblemError, match="format is 'int3'"):
        QuantizationConfig("int3")
    with pytest.raises(ck.InvalidProblemError, match="run only on 'opencl'"):
        hf.AutoModelForCausalLM.from_pretrained(folder, device_map="cpu")


@slow
def test_quantized_models_on_two_devices(queue, tmp_path):
    if queue.device.platform.name != POCL:
        pytest.skip("only PoCL can be told to list two devices")
    code = f"""
        from tests.torch.test_pretrained import *

        for architecture in (models.mixtral, models.gpt2):
            model, inputs = saved(architecture, folder := {str(tmp_path)!r})
            assert not hasattr(type(model).from_pretrained(folder, device_map="auto"), "hf_device_map")
            expected = quantize(on_device(model))
            wanted, ids = expected(inputs["input_ids"].to("opencl")).logits, inputs["input_ids"].to("opencl:1")
            parts = [f"{{model.base_model_prefix}}.{{name}}" for name, _ in model.base_model.named_children()]
            spread = {{name: int(not name.endswith((".layers", ".h"))) for name in [*parts, "lm_head"]}}
            loaded = [
                type(model).from_pretrained(folder, device_map=each, quantization_config=QuantizationConfig())
                for each in ("opencl:1", spread)
            ]
            loaded.append(quantize(type(model).from_pretrained(folder, device_map=spread)))
            loaded[1].save_pretrained(folder)
            loaded += [type(model).from_pretrained(folder, device_map=spread), expected.to("opencl:1")]
            for each in loaded:
                assert formats(each) == formats(expected) and each.lm_head.data.device.index == 1
                assert_same(each(ids).logits, wanted)
    """
    done = run_python(code, timeout=900, POCL_DEVICES="pthread pthread")
    assert done.returncode == 0, done.stderr


def test_no_library_is_loaded_until_the_program_imports_it():
    done = run_python("""
        import sys, clkern.torch
        assert not {"transformers", "accelerate", "peft", "lightning", "torch._dynamo"} & sys.modules.keys()
    """)
    assert done.returncode == 0, done.stderr


def test_a_library_that_has_changed_still_imports(tmp_path, monkeypatch):
    (tmp_path / "changed_library.py").write_text("answer = 42")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(integrations._FOLLOWERS, "changed_library", ["safetensors"])
    with pytest.warns(UserWarning, match=r"does not fit this release of changed_library: .*safe_open"):
        assert importlib.import_module("changed_library").answer == 42


@slow
@pytest.mark.parametrize(
    "imports",
    [
        "import clkern.torch; from transformers import AutoModel",
        "from transformers import AutoModel, LlamaModel; import clkern.torch",
        "from clkern.torch import QuantizationConfig; from transformers import AutoModel",
    ],
)
def test_a_folder_opens_after_imports_in_any_order(folder, imports):
    done = run_python(f"{imports}; print(AutoModel.from_pretrained({str(folder)!r}).layers[0].mlp.up_proj.packed)")
    assert "packed int4" in done.stdout, done.stderr
