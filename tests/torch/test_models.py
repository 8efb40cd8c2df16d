"""Whole models against the CPU, with no operator allowed to fall back."""

import pytest
import torch
import transformers as hf
from torch import nn

from tests.support import run_python
from tests.torch import models
from tests.torch.support import assert_same, gradients, on_device


def without_dropout(model):
    """Batch norms still train."""
    for module in model.modules():
        module.training = isinstance(module, nn.BatchNorm2d)
    return model


@pytest.mark.parametrize("architecture", models.ARCHITECTURES, ids=lambda make: make.__name__)
def test_outputs_and_gradients(architecture):
    model, inputs = architecture()
    ours = on_device(without_dropout(model))
    for _ in range(2):  # the second pass replays the launches of the first
        found, expected = ours(**on_device(inputs)), model(**inputs)
        found["loss"].backward()
        expected["loss"].backward()
        assert_same([found["loss"], found["logits"]], [expected["loss"], expected["logits"]])
        assert_same(gradients(ours), gradients(model))
    assert_same(ours.state_dict(), model.state_dict())
    with torch.inference_mode():
        assert_same(ours.eval()(**on_device(inputs))["logits"], model.eval()(**inputs)["logits"])


def test_a_model_on_the_gpu_schedules(gpu_queue):
    """The device keeps its first queue, so this takes a process of its own."""
    done = run_python(
        """
        import torch, clkern, clkern.torch
        from tests.support import GPU_FACTS, queue_as
        from tests.torch import models, test_models

        as_gpu = queue_as(clkern.default_queue(), **GPU_FACTS)
        clkern.default_queue = lambda: as_gpu
        assert torch.opencl.get_device_name() == GPU_FACTS["name"]
        torch.manual_seed(0)
        test_models.test_outputs_and_gradients(models.vit)
    """,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "search",
    [{}, {"num_beams": 2}, {"do_sample": True, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.2}],
    ids=["greedy", "beams", "sampled"],
)
def test_generate(search):
    model, inputs = models.llama()[0].eval(), models.text("left")
    texts = []
    for each, given in [(on_device(model), on_device(inputs)), (model, inputs)]:
        torch.manual_seed(1)
        texts.append(each.generate(**given, max_new_tokens=4, **search).tolist())
    assert texts[0] == texts[1]


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.9, weight_decay=0.01, nesterov=True),
        lambda parameters: torch.optim.AdamW(parameters, 0.01, eps=1e-4),
        lambda parameters: torch.optim.AdamW(parameters, 0.01, eps=1e-4, fused=True),
        lambda parameters: torch.optim.Adam(parameters, 0.01, eps=1e-4, weight_decay=0.1, amsgrad=True),
    ],
    ids=["SGD", "AdamW", "fused AdamW", "AMSGrad"],
)
def test_training_with_clipping(optimizer):
    model, inputs = models.llama()
    ours = on_device(model)
    for each, given in [(ours, on_device(inputs)), (model, inputs)]:
        stepper = optimizer(each.parameters())
        for _ in range(3):
            stepper.zero_grad()
            each(**given).loss.backward()
            nn.utils.clip_grad_norm_(each.parameters(), 0.5)
            stepper.step()
    assert_same(ours.state_dict(), model.state_dict())


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_repeats_the_dropout(reentrant):
    model, inputs = on_device(models.gpt2()[0]), on_device(models.labelled_text())
    checkpointed = on_device(model)
    checkpointed.gradient_checkpointing_enable({"use_reentrant": reentrant})
    for each in (model, checkpointed):
        torch.manual_seed(1)
        each(**inputs, use_cache=False).loss.backward()
    assert_same(gradients(checkpointed), gradients(model))


def test_a_saved_model_keeps_its_weights_tied(tmp_path):
    model = models.gpt2()[0]
    on_device(model).save_pretrained(tmp_path)
    loaded = hf.AutoModelForCausalLM.from_pretrained(tmp_path).to("opencl").train()
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    assert_same(loaded.state_dict(), model.state_dict(), 0)


def test_torchs_own_transformer():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 64, 0.0, batch_first=True), 1)
    x, is_padding = torch.randn(2, 8, 32), models.text()["attention_mask"] == 0
    with torch.no_grad():
        found = on_device(model).eval()(x.to("opencl"), src_key_padding_mask=is_padding.to("opencl"))
    assert_same(found, model(x, src_key_padding_mask=is_padding))
