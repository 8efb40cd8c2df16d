"""Unchanged models on the PyTorch device, against PyTorch's CPU. Their weights are random, and their sizes real."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import pyopencl as cl

from benchmarks.harness import Contest, Row

TITLES = {"minilm": "MiniLM, 8 x 128 padded tokens", "vit": "ViT-B/16", "resnet50": "ResNet-50"}


def model_and_inputs(name: str) -> tuple[Any, dict[str, Any]]:
    import torch
    import transformers as hf

    torch.manual_seed(0)
    if name == "minilm":
        config = hf.BertConfig(hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536)
        mask = torch.arange(128) < torch.arange(128, 64, -8)[:, None]
        return hf.BertModel(config), {"input_ids": torch.randint(30_000, (8, 128)), "attention_mask": mask.long()}
    model = hf.ViTModel(hf.ViTConfig()) if name == "vit" else hf.ResNetModel(hf.ResNetConfig())
    return model, {"pixel_values": torch.randn(1, 3, 224, 224)}


def eager(queue: cl.CommandQueue, name: str) -> Contest:
    """Each call takes its inputs from the host and brings its result back."""
    import torch

    import clkern.torch  # noqa: F401

    model, inputs = model_and_inputs(name)

    @torch.inference_mode()
    def run(model: Any) -> Any:
        return model(**{key: x.to(model.device) for key, x in inputs.items()}).pooler_output.cpu()

    return Contest(partial(run, copy.deepcopy(model.eval()).to("opencl")), {"PyTorch": partial(run, model)})


ROWS = [
    Row(f"torch-eager-{name}", f"{title}, eager on the PyTorch device", 0.7, partial(eager, name=name))
    for name, title in TITLES.items()
]
