"""Runs a graph of operators: segments of it as replays, and what cannot be recorded eagerly between them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import fx

from clkern.torch.compat.private_api import aten
from clkern.torch.compiler.folding import Folded
from clkern.torch.compiler.nodes import Node, Values, devices_of, evaluate, is_on_device, traced
from clkern.torch.compiler.segment import Segment, Unrecordable
from clkern.torch.compiler.weights import is_packer
from clkern.torch.core import refuse_if_recording
from clkern.torch.quantization import packed
from clkern.torch.quantization.layers import follow_latents


def _may_follow_a_latent(node: Node) -> bool:
    return node.target is packed.values or (node.target is packed.linear and node.args[4] is not None)


class Program:
    def __init__(self, module: fx.GraphModule, graph: fx.Graph, folded: Folded | None = None) -> None:
        self._boxed_call = True  # it takes one list and empties it, so that a backward pass frees what was saved
        self._folded = folded
        self._inputs = graph.find_nodes(op="placeholder")
        self._output = graph.output_node()
        self._constants = {node: operator.attrgetter(node.target)(module) for node in graph.find_nodes(op="get_attr")}
        calls = [node for node in graph.nodes if node.op == "call_function"]
        self._packers = [node for node in calls if is_packer(node)]
        self._calls = [node for node in calls if not is_packer(node)]
        self._eager = {node for node in self._calls if not is_on_device(node)}
        self._writes_host = any(node.target is aten.copy_.default and traced(node).is_cpu for node in self._eager)
        self._has_latents = any(map(_may_follow_a_latent, calls))
        self._last_uses = {used: node for node in [*self._calls, self._output] for used in node.all_input_nodes}
        self.steps = self._steps_of(self._calls)

    def __call__(self, inputs: list[Any]) -> Any:
        if self._folded:
            inputs += self._folded(inputs)
        values: Values = {**self._constants, **dict(zip(self._inputs, inputs, strict=True))}
        inputs.clear()
        if self._writes_host:
            refuse_if_recording("a compiled function changes a tensor of the CPU, which no replay would do")
        with torch.no_grad():
            if self._has_latents:
                follow_latents()
            for node in self._packers:
                values[node] = node.target(values[node.args[0]], *node.args[1:])
            steps, position = self.steps, 0
            while position < len(steps):
                try:
                    self._run(steps[position], values)
                except Unrecordable as stop:
                    steps = self._split(steps, position, stop.node)
                else:
                    position += 1
        return fx.map_arg(self._output.args[0], values.__getitem__)

    def _run(self, step: Segment | Node, values: Values) -> None:
        if isinstance(step, Segment):
            step(values)
        else:
            evaluate([step], values, self._last_uses)

    def _split(self, steps: list[Any], position: int, node: Node) -> list[Any]:
        """The steps with `node`, of the segment at `position`, made eager."""
        self._eager.update([node, *(user for user in node.users if user.target is operator.getitem)])
        parts = self._steps_of(steps[position].nodes)
        self.steps = [*steps[:position], *parts, *steps[position + 1 :]]
        return self.steps

    def _steps_of(self, nodes: Sequence[Node]) -> list[Segment | Node]:
        """A segment ends at an eager node, and where the work goes on to another device."""
        runs: list[list[Node]] = []
        devices: list[set[torch.device]] = []
        for node in nodes:
            own = devices_of(node)
            if not runs or node in self._eager or runs[-1][0] in self._eager or len(devices[-1] | own) > 1:
                runs.append([])
                devices.append(set())
            runs[-1].append(node)
            devices[-1] |= own
        return [
            run[0] if run[0] in self._eager else Segment(run, self._last_uses, next(iter(own), None))
            for run, own in zip(runs, devices, strict=True)
        ]
