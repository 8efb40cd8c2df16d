"""Unchanged models on the PyTorch device, against PyTorch's CPU."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

import pyopencl as cl

from benchmarks import smollm
from benchmarks.harness import Contest, Row
from benchmarks.models import TITLES, model_and_inputs

_NEW_TOKENS = 16


def eager(queue: cl.CommandQueue, name: str) -> Contest:
    """Each call takes its inputs from the host and brings its result back."""
    import torch

    import clkern.torch  # noqa: F401

    model, inputs = model_and_inputs(name)

    @torch.inference_mode()
    def run(model: Any, device: str) -> Any:
        return model(**{key: x.to(device) for key, x in inputs.items()}).cpu()

    ours = partial(run, copy.deepcopy(model).to("opencl"), "opencl")
    return Contest(ours, {"PyTorch": partial(run, model, "cpu")}, tolerance=1e-3)


def generate(queue: cl.CommandQueue, dtype: str) -> Contest:
    """The whole call, with its short prompt. Rounding may change a token in bfloat16, so the logits are compared."""
    import torch
    import transformers as hf

    import clkern.torch  # noqa: F401

    model = hf.AutoModelForCausalLM.from_pretrained(smollm.name("135M"), dtype=getattr(torch, dtype))
    ours = copy.deepcopy(model).to("opencl")
    ids = hf.AutoTokenizer.from_pretrained(smollm.name("135M"))(smollm.PROMPT, return_tensors="pt").input_ids

    def run(model: Any) -> Any:
        counts = {"max_new_tokens": _NEW_TOKENS, "min_new_tokens": _NEW_TOKENS}
        return model.generate(ids.to(model.device), do_sample=False, **counts).cpu()

    @torch.no_grad()
    def check() -> None:
        got, expected = (each(ids.to(each.device)).logits.cpu().float() for each in (ours, model))
        assert (got - expected).norm() < (1e-4 if dtype == "float32" else 0.05) * expected.norm(), "the logits differ"
        run(ours)

    return Contest(partial(run, ours), {"PyTorch": partial(run, model)}, check=check)


ROWS = [
    *(
        Row(f"torch-eager-{name}", f"{TITLES[name]}, eager", 0.7, partial(eager, name=name))
        for name in ("minilm", "vit", "resnet50")
    ),
    *(
        Row(
            f"torch-eager-generate-{dtype}",
            f"generate() of {_NEW_TOKENS} tokens, SmolLM2-135M in {dtype}, eager",
            0.9,
            partial(generate, dtype=dtype),
        )
        for dtype in ("float32", "bfloat16")
    ),
]
