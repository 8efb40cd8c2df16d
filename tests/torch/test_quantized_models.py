"""Quantized models of Transformers: experts, a layer's `weight`, and peft, against the same rounded floats."""

import copy
import pickle

import peft
import pytest
import torch
from torch import nn

import clkern as ck
from clkern.torch import quantize
from clkern.torch.quantization.layers import QuantizedExperts, QuantizedLinear
from tests.torch import models
from tests.torch.support import assert_same, gradients, on_device
from tests.torch.test_quantize import network, rounded, running

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("architecture", "mode"),
    [
        (models.mixtral, "eager"),
        (models.mixtral, "compiled"),
        pytest.param(models.gpt_oss, "eager", marks=slow),
        (models.mamba, "eager"),
        pytest.param(models.gpt_oss, "compiled", marks=slow),
        pytest.param(models.mamba, "compiled", marks=slow),
        pytest.param(models.t5, "eager", marks=slow),
    ],
)
def test_outputs_and_gradients(architecture, mode):
    model, inputs = architecture()
    ours = quantize(on_device(model.eval()))
    expected_model = rounded(model, ours)
    assert not [name for name, _ in ours.named_parameters() if name.endswith(("_proj", "_proj.weight"))]
    found, expected = running(ours, mode)(**on_device(inputs)), expected_model(**inputs)
    found.loss.backward()
    expected.loss.backward()
    assert_same(found.logits, expected.logits)
    assert_same(own := gradients(ours), {name: gradients(expected_model)[name] for name in own})


def test_experts_are_left_by_skip_and_by_training():
    model, inputs = models.mixtral()
    for options in ({"skip": "experts"}, {"trainable": True}):
        ours = quantize(on_device(model), **options)
        assert isinstance(ours.model.layers[0].mlp.experts.down_proj, nn.Parameter)
        assert_same(ours(**on_device(inputs)).logits, rounded(model, ours)(**inputs).logits)


@pytest.mark.parametrize("architecture", [models.mixtral, pytest.param(models.gpt_oss, marks=slow)])
def test_a_mixture_is_restored_also_from_the_float_experts_of_version_0_1(architecture):
    model, inputs = architecture()
    first, inputs = quantize(on_device(model.eval())), on_device(inputs)
    second = quantize(on_device(architecture()[0].eval()))
    second.load_state_dict(first.state_dict())
    assert_same([second(**inputs).logits, copy.deepcopy(first)(**inputs).logits], [first(**inputs).logits] * 2, 0)
    old = quantize(on_device(model), skip="experts")
    second.load_state_dict({name: value for name, value in old.state_dict().items() if not name.endswith(".format")})
    assert_same(second(**inputs).logits, old(**inputs).logits)
    assert_same(quantize(second)(**inputs).logits, first(**inputs).logits, 0)
    assert {each.packed.format for each in second.modules() if isinstance(each, QuantizedExperts)} == {"int4"}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_a_layers_weight_reads_as_its_floats(mode):
    layer = quantize(on_device(network()))[0]
    values = torch.from_numpy(ck.to_host(layer.packed.dequantize()))
    torch.opencl.reset_peak_memory_stats()
    weight = layer.weight
    assert (weight.shape, weight.dtype, weight.device.type) == ((32, 64), torch.float32, "opencl")
    assert torch.opencl.max_memory_allocated() == torch.opencl.memory_allocated()
    reads = [
        lambda w: w.cpu(),
        lambda w: w.T[3:, ::2] + 1,
        lambda w: w.t().reshape(-1).cpu(),
        lambda w: torch.cat(w.chunk(2), 1),
        lambda w: w.data.half(),
        lambda w: w[2].tolist(),
        lambda w: pickle.loads(pickle.dumps(w)),
    ]
    with mode():
        assert_same([read(weight) for read in reads], [read(values) for read in reads], 0)
    assert layer.packed.format == "int4" and layer.half().weight.dtype == torch.float16


@pytest.mark.parametrize(
    "write",
    [
        lambda layer: layer.weight.data.add_(1e-3),
        lambda layer: layer.weight.data[2:4].zero_(),
        lambda layer: setattr(layer.weight, "data", layer.weight.data * 1.01),
        lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight + 1e-3)),
        lambda layer: nn.init.constant_(layer.weight, 0.1),
    ],
)
def test_a_write_to_a_layers_weight_is_kept_unrounded(write):
    model, x = network(), torch.randn(5, 64)
    ours, restored = quantize(on_device(model)), quantize(on_device(network()))
    expected = rounded(model, ours)
    write(ours[0]), write(expected[0])
    restored.load_state_dict(ours.state_dict())
    assert_same([ours(x.to("opencl")), restored(x.to("opencl"))], [expected(x)] * 2)
    assert (ours[0].packed.format, quantize(ours)[0].packed.format) == ("float32", "int4")


def test_tied_layers_stay_tied():
    model = quantize(on_device(models.gpt2()[0]))
    model.tie_weights()
    assert model.lm_head.packed.format == "int8" and model.lm_head.data is model.transformer.wte.data
    model.lm_head.weight.data[5] = 2
    assert model.transformer.wte(torch.tensor([5]).to("opencl")).eq(2).all()


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_the_gradient_of_a_trainable_layers_weight_reaches_its_latent(mode):
    layer, x = quantize(on_device(network()), trainable=True)[0], torch.randn(64, 5).to("opencl")
    running(lambda x: layer.weight @ x, mode)(x).sum().backward()
    assert_same(layer.latent.grad, x.sum(1).expand(32, 64))


def adapted(model, **options):
    config = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False, lora_alpha=1, **options)
    return peft.get_peft_model(model, config).eval()


@pytest.mark.parametrize("safe_merge", [False, True])
@pytest.mark.parametrize("use_dora", [False, True])
def test_peft_trains_merges_and_unmerges(use_dora, safe_merge):
    model, inputs = models.llama()
    base = quantize(on_device(model))
    expected, ours = adapted(rounded(model, base), use_dora=use_dora), adapted(base, use_dora=use_dora)
    peft.set_peft_model_state_dict(ours, peft.get_peft_model_state_dict(expected))
    wanted, found = expected(**inputs), ours(**(inputs := on_device(inputs)))
    wanted.loss.backward()
    found.loss.backward()
    assert_same(found.logits, wanted.logits)
    assert_same(own := gradients(ours), {name: gradients(expected)[name] for name in own})

    ours.merge_adapter(safe_merge=safe_merge)
    assert_same(ours(**inputs).logits, wanted.logits)
    ours.unmerge_adapter()
    assert_same(ours(**inputs).logits, found.logits, 0)
    assert {layer.packed.format for layer in ours.modules() if isinstance(layer, QuantizedLinear)} == {"int4"}
    assert_same(ours.merge_and_unload(safe_merge=safe_merge)(**inputs).logits, wanted.logits)
