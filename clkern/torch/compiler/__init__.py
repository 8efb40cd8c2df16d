"""`torch.compile(model, backend="clkern")`.

PyTorch traces, differentiates and decomposes. `rewrites` then changes each graph of ATen operators a little, and a
`Program` runs it on the device's own kernels inside `ck.capture`, which fuses the calls and replays them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch import fx

from clkern.torch.compat.private_api import aot_autograd, traced_roles
from clkern.torch.compiler import rewrites
from clkern.torch.compiler.program import Program


def backend(module: fx.GraphModule, example_inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    """`settings` may hold a `mode`, as Transformers passes one. Every mode compiles alike."""
    if options := settings.get("options"):
        raise ValueError(f"options is {options!r}; the backend 'clkern' takes none")
    compiler = aot_autograd(
        inference_compiler=partial(_compiled, "inference"),
        fw_compiler=partial(_compiled, "forward"),
        bw_compiler=partial(_compiled, "backward"),
        decompositions=rewrites.DECOMPOSITIONS,
        keep_inference_input_mutations=True,
    )
    return compiler(module, example_inputs)


def _compiled(direction: str, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Program:
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))  # PyTorch keeps the original
    weights, visible_results = traced_roles() if direction != "backward" else ([], None)
    rewrites.rewrite(graph, weights if direction == "inference" else [], visible_results)
    return Program(module, graph)
