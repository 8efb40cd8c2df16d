"""`ctc_loss` and its gradient. The lengths are on the host, and change with each batch, so no call is recorded."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

import clkern as ck
from clkern.torch.aten.lowerings.table import Function, call, require
from clkern.torch.compat.private_api import Op, aten
from clkern.torch.runtime.checks import INDEX_TYPES, BadElementError, in_range

Lengths: TypeAlias = Sequence[int] | Tensor


def _sequences(log_probs: Tensor, targets: Tensor, frames: Any, labels: Any, blank: int) -> list[Tensor]:
    """The targets as [B, S] for the longest S, and both lengths, on the device."""
    frames, labels = (torch.as_tensor(lengths, device="cpu") for lengths in (frames, labels))
    require(log_probs.dtype in (torch.float32, torch.float64) and log_probs.numel() and 0 <= blank < log_probs.shape[2])
    require(
        log_probs.ndim == 3 and frames.shape == labels.shape == log_probs.shape[1:2] and targets.dtype in INDEX_TYPES
    )
    require(in_range(frames, 0, len(log_probs) + 1) and in_range(labels, 0, targets.shape[-1] + 1))
    steps = torch.arange(int(labels.max()), device="cpu")
    if targets.ndim == 1:  # the sequences' targets follow one another
        require(len(targets) == labels.sum())
        places = ((labels.cumsum(0) - labels)[:, None] + steps).to(targets.device)
        call(ck.take, targets, places, out_of_range="ignore", out=(targets := targets.new_empty(places.shape)))
    require(targets.ndim == 2 and len(targets) == len(labels))
    return [targets[:, : len(steps)], frames.to(log_probs.device), labels.to(log_probs.device)]


def _loss(
    log_probs: Tensor, targets: Tensor, frames: Lengths, labels: Lengths, blank: int = 0, zero_infinity: bool = False
) -> tuple[Tensor, Tensor]:
    targets, frames, labels = _sequences(log_probs, targets, frames, labels, blank)
    (batch, most), (length, _, classes) = targets.shape, log_probs.shape
    is_padding = torch.arange(most, device=targets.device) >= labels[:, None]
    if not in_range(targets.masked_fill(is_padding, 0), 0, classes):
        raise BadElementError(f"a target of ctc_loss is not among the {classes} classes")
    outs = log_probs.new_empty(batch), log_probs.new_empty(batch, length, 2 * most + 1)
    call(ck.ctc_loss, log_probs, targets, frames, labels, blank=blank, out_of_range="ignore", out=outs)
    return outs


def _gradient(
    dloss: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    frames: Lengths,
    labels: Lengths,
    loss: Tensor,
    log_alpha: Tensor,
    blank: int,
    zero_infinity: bool = False,
) -> Tensor:
    dloss, out = (
        dloss.masked_fill(loss == torch.inf, 0) if zero_infinity else dloss,
        log_probs.new_empty(log_probs.shape),
    )
    inputs = dloss, log_probs, *_sequences(log_probs, targets, frames, labels, blank), loss, log_alpha
    call(ck.ctc_loss_backward, *inputs, blank=blank, out_of_range="ignore", out=out)
    return out


DECOMPOSITIONS: dict[Op, Function] = {
    aten._ctc_loss.default: _loss,
    aten._ctc_loss.Tensor: _loss,
    aten._ctc_loss_backward.default: _gradient,
    aten._ctc_loss_backward.Tensor: _gradient,
}
