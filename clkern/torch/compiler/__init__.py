"""`torch.compile(model, backend="clkern")`.

PyTorch traces, differentiates and decomposes. `rewrites` then changes each graph of ATen operators a little, and
`folding` takes out the work on weights alone. A `Program` records the rest on the device's own kernels, as `ck.capture`
would, fuses the calls and replays them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.utils.checkpoint import CheckpointPolicy

from clkern.torch.compat.private_api import aot_autograd, default_partition, traced_roles
from clkern.torch.compiler import rewrites
from clkern.torch.compiler.folding import fold
from clkern.torch.compiler.program import Program


def backend(module: fx.GraphModule, example_inputs: Sequence[Any], **settings: Any) -> Callable[..., Any]:
    """`settings` may hold a `mode`, as Transformers passes one. Every mode compiles alike."""
    if options := settings.get("options"):
        raise ValueError(f"options is {options!r}; the backend 'clkern' takes none")
    compiler = aot_autograd(
        inference_compiler=partial(_compiled, "inference"),
        fw_compiler=partial(_compiled, "forward"),
        bw_compiler=partial(_compiled, "backward"),
        partition_fn=_partition,
        decompositions=rewrites.DECOMPOSITIONS,
        keep_inference_input_mutations=True,
    )
    return compiler(module, example_inputs)


def _partition(joint: fx.GraphModule, *args: Any, **kwargs: Any) -> Any:
    """A checkpoint keeps its random numbers, since PyTorch can draw them again only on its own devices."""
    for node in joint.graph.nodes:
        source = node.args[0] if node.target is operator.getitem else node
        if "recompute" in node.meta and torch.Tag.nondeterministic_seeded in getattr(source.target, "tags", ()):
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return default_partition(joint, *args, **kwargs)


def _compiled(direction: str, module: fx.GraphModule, example_inputs: Sequence[Any]) -> Program:
    graph = fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))  # PyTorch keeps the original
    weights, visible_results = traced_roles() if direction != "backward" else ([], None)
    constants = weights if direction == "inference" else []
    rewrites.rewrite(graph, constants, visible_results)
    return Program(module, graph, fold(graph, constants, partial(Program, module)))
