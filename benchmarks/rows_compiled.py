"""Models under `torch.compile(backend="clkern")`, against ONNX Runtime, OpenVINO and PyTorch's own CPU paths."""

from __future__ import annotations

import copy
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pyopencl as cl

from benchmarks import onnx_peers, smollm
from benchmarks.harness import Contest, Row
from benchmarks.models import TITLES, model_and_inputs

_TOKENS, _NEW_TOKENS = 128, 32
_INT8_ERROR = 0.05  # of the result, as a share of its norm


def _on_device(model: Any) -> Any:
    import torch

    import clkern.torch  # noqa: F401

    torch.compiler.reset()
    return copy.deepcopy(model).to("opencl")


def _first_call(side: Callable[[], Any]) -> dict[str, float]:
    start = time.perf_counter()
    side()
    return {"first_call_s": round(time.perf_counter() - start, 1)}


def _calling(model: Any, inputs: dict[str, Any], device: str = "cpu") -> Callable[[], Any]:
    """Each call takes its inputs from the host and brings its result back."""
    import torch

    return torch.no_grad()(lambda: model(**{key: x.to(device) for key, x in inputs.items()}).cpu())


def inference(queue: cl.CommandQueue, name: str) -> Contest:
    import torch

    model, inputs = model_and_inputs(name)
    ours = _calling(torch.compile(_on_device(model), backend="clkern"), inputs, "opencl")
    notes = _first_call(ours)
    with tempfile.TemporaryDirectory() as folder:
        path = onnx_peers.exported(model, inputs, Path(folder))
        peers = {
            "ONNX Runtime": onnx_peers.onnx_runtime(path, inputs),
            "OpenVINO": onnx_peers.open_vino(path, inputs),
            "PyTorch eager": _calling(model, inputs),
        }
    return Contest(ours, peers, tolerance=1e-3, notes=notes)


def int8_inference(queue: cl.CommandQueue, name: str) -> Contest:
    """The sides round differently, so each is compared with the float32 model."""
    import torch

    import clkern.torch

    model, inputs = model_and_inputs(name)
    quantized = clkern.torch.quantize(_on_device(model), "int8", None, activations="int8")
    ours = _calling(torch.compile(quantized, backend="clkern"), inputs, "opencl")
    notes: dict[str, Any] = _first_call(ours)
    with tempfile.TemporaryDirectory() as folder:
        path = onnx_peers.dynamically_quantized(onnx_peers.exported(model, inputs, Path(folder)))
        peers = {"ONNX Runtime": onnx_peers.onnx_runtime(path, inputs)}

    def check() -> None:
        expected = _calling(model, inputs)()
        for side, run in {"clkern": ours, **peers}.items():
            error = float((torch.as_tensor(run()) - expected).norm() / expected.norm())
            notes[f"error of {side}"] = round(error, 4)
        assert notes["error of clkern"] < _INT8_ERROR, notes

    return Contest(ours, peers, check=check, notes=notes)


def _training(sides: dict[str, tuple[Any, str]], inputs: dict[str, Any]) -> Contest:
    """A step of AdamW. Its rate is zero, so that every step of every side has the same loss."""
    import torch

    def stepper(model: Any, device: str) -> Callable[[], Any]:
        optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 0.0, fused=True)

        def step() -> Any:
            optimizer.zero_grad()
            loss = model(**{key: x.to(device) if torch.is_tensor(x) else x for key, x in inputs.items()}).loss
            loss.backward()
            optimizer.step()
            return loss.detach().cpu()

        return step

    peers = {name: stepper(*side) for name, side in sides.items()}
    ours = peers.pop("ours")
    return Contest(ours, peers, tolerance=1e-3, notes=_first_call(ours))


def resnet18_step(queue: cl.CommandQueue) -> Contest:
    import torch
    import transformers as hf

    torch.manual_seed(0)
    config = hf.ResNetConfig(depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000)
    model = hf.ResNetForImageClassification(config)
    sides = {
        "ours": (torch.compile(_on_device(model), backend="clkern"), "opencl"),
        "PyTorch eager, channels last": (copy.deepcopy(model).to(memory_format=torch.channels_last), "cpu"),
        "torch.compile": (torch.compile(model), "cpu"),
    }
    return _training(sides, {"pixel_values": torch.randn(8, 3, 224, 224), "labels": torch.randint(1000, (8,))})


def _language_models() -> tuple[Any, Any]:
    """SmolLM2-135M in int4 on the device, and on the CPU in float32 with the same rounded weights."""
    import torch
    import transformers as hf

    import clkern.torch

    model = hf.AutoModelForCausalLM.from_pretrained(smollm.name("135M"), dtype=torch.float32)
    ours = clkern.torch.quantize(_on_device(model), "int4")
    for name, layer in ours.named_modules():
        if hasattr(layer, "packed"):
            model.get_submodule(name).weight.data = clkern.torch.as_tensor(layer.packed.dequantize()).cpu()
    return ours, model


def lora_step(queue: cl.CommandQueue) -> Contest:
    import peft
    import torch

    config = partial(peft.LoraConfig, r=8, target_modules="all-linear", task_type="CAUSAL_LM")
    ours, model = (peft.get_peft_model(each, config()).train() for each in _language_models())
    sides = {
        "ours": (torch.compile(ours, backend="clkern"), "opencl"),
        "PyTorch eager": (model, "cpu"),
        "torch.compile": (torch.compile(model), "cpu"),
    }
    ids = torch.randint(49_152, (1, _TOKENS), generator=torch.Generator().manual_seed(0))
    return _training(sides, {"input_ids": ids, "labels": ids, "use_cache": False})


def generate(queue: cl.CommandQueue) -> Contest:
    """The whole call, with its short prompt."""
    import torch
    import transformers as hf

    ours, model = _language_models()
    ids = hf.AutoTokenizer.from_pretrained(smollm.name("135M"))(smollm.PROMPT, return_tensors="pt").input_ids
    compiled = copy.deepcopy(model)
    ours.forward, compiled.forward = torch.compile(ours.forward, backend="clkern"), torch.compile(compiled.forward)

    def run(model: Any, **options: Any) -> Any:
        counts = {"max_new_tokens": _NEW_TOKENS, "min_new_tokens": _NEW_TOKENS}
        return model.generate(ids.to(model.device), do_sample=False, **counts, **options).cpu()

    static = partial(run, cache_implementation="static")
    peers = {"PyTorch eager": partial(run, model), "torch.compile": partial(static, compiled)}
    return Contest(partial(static, ours), peers, tolerance=0, notes=_first_call(partial(static, ours)))


_TARGETS = dict.fromkeys(TITLES, 1.0) | {"query": 1.1, "resnet50": 1.3}
ROWS = [
    *(
        Row(f"torch-compiled-{name}", f"{TITLES[name]}, compiled", target, partial(inference, name=name))
        for name, target in _TARGETS.items()
    ),
    *(
        Row(f"torch-int8-{name}", f"{TITLES[name]}, int8, compiled", 1.1, partial(int8_inference, name=name))
        for name in ("query", "distilbert", "dinov2")
    ),
    Row("torch-compiled-training", "a training step of ResNet-18, batch 8, compiled", 1.1, resnet18_step),
    Row("torch-compiled-lora", f"a LoRA step of SmolLM2-135M in int4, {_TOKENS} tokens, compiled", 1.0, lora_step),
    Row("torch-compiled-generate", f"generate() of {_NEW_TOKENS} tokens, SmolLM2-135M in int4, compiled", 3, generate),
]
