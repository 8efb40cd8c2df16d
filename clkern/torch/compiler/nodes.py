"""What is asked of the nodes of a traced graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import torch
from torch import fx

from clkern.torch.aten.schemas import tensors_in
from clkern.torch.compat.private_api import NAME, is_higher_order

Node: TypeAlias = fx.Node
Values = dict[Node, Any]


def traced(node: Node) -> Any:
    """What it gave while it was traced: tensors without elements, whose sizes may be symbols."""
    return node.meta.get("val")


def devices_of(node: Node) -> set[torch.device]:
    return {tensor.device for tensor in tensors_in([traced(each) for each in (node, *node.all_input_nodes)])}


def is_on_device(node: Node) -> bool:
    """Whether it is one of PyTorch's operators or ours, and takes and gives tensors of one of our devices alone.

    A user's own operator may do anything on the host, so it is never recorded.
    """
    if getattr(node.target, "namespace", "aten") not in ("aten", "prims", "clkern"):
        return False
    devices = devices_of(node)
    return not is_higher_order(node.target) and len(devices) <= 1 and all(device.type == NAME for device in devices)


def evaluate(nodes: Iterable[Node], values: Values, last_uses: Mapping[Node, Node]) -> None:
    """Runs `nodes` as PyTorch would, and drops each value after its last use."""
    for node in nodes:
        args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        values[node] = node.target(*args, **kwargs)
        del args, kwargs
        for used in (*node.all_input_nodes, node):
            if last_uses.get(used, node) is node:
                del values[used]
