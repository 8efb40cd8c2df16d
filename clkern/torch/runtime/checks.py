"""Checks of a tensor's elements. An eager one waits for the device. A recorded one is part of each replay."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

import clkern as ck
from clkern.torch.core import Fault, current_recorder
from clkern.torch.runtime.memory import array_of, array_on
from clkern.torch.runtime.transfer import download_elements

INDEX_TYPES = (torch.int64, torch.int32)
_MAX_DOWNLOADED = 1 << 16


class BadElementError(ck.InvalidProblemError, IndexError, RuntimeError):
    """What a replay raises where an eager operator would raise an IndexError or a RuntimeError."""


def in_range(indices: Tensor, low: int, high: int, but: int | None = None) -> bool:
    """Whether all are integers from `low` up to `high`, or equal to `but`."""
    if indices.dtype not in INDEX_TYPES or not indices.numel():
        return indices.dtype in INDEX_TYPES
    if not indices.is_cpu and current_recorder():
        limits = {"low": low, "high": high, "but": low if but is None else but}
        failure = "(x < low) | (x >= high)" if but is None else "((x < low) | (x >= high)) & (x != but)"
        return _deferred(failure, indices, limits, "an index or a label is out of range")
    if not indices.is_cpu and indices.numel() <= _MAX_DOWNLOADED:
        indices = download_elements(indices)
    if but is not None and not (indices := indices[indices != but]).numel():
        return True
    return low <= int(indices.min()) and int(indices.max()) < high


def all_hold(conditions: Tensor, otherwise: str) -> bool:
    """Whether all are true. `otherwise` is a fixed sentence, which a replay raises if one is not."""
    if conditions.is_cpu or not current_recorder():
        return bool(conditions.all())
    return not conditions.numel() or _deferred("~x", conditions, {}, otherwise)


def _deferred(failure: str, tensor: Tensor, numbers: dict[str, int], cause: str) -> bool:
    recorder = current_recorder()
    assert recorder
    fault = Fault(f"{cause} in a compiled or captured graph; run it eagerly to see where", BadElementError)
    flag = array_on(recorder.state.fault_flags, fault.offset, np.dtype(np.int32), (), (), tensor.device)
    operands = {"x": array_of(tensor), **numbers, "before": flag}
    ck.reduce("max", f"int32({failure})", operands=operands, epilogue="y | before", out=flag)
    return True
