"""Connectionist temporal classification (CTC), by the forward-backward algorithm on logarithms.

A sequence with S labels has 2 S + 1 states: its labels, with a blank before and after each.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clkern.device import Device
from clkern.dtypes import INT32, ScalarType
from clkern.kernels.base import GROUP_SIZES, Problem, Schedule, option
from clkern.kernels.elementwise import copying, for_summing
from clkern.kernels.faults import fault_flag
from clkern.kernels.launch import Launch, sizes, workspace
from clkern.kernels.stream import Stream
from clkern.kernels.view import View
from clkern.layout import Tensor, next_power_of_two

_FRAMES_PER_CPU_ITEM = 16


class Gradient(NamedTuple):
    dloss: Tensor  # [B]
    out: Tensor  # [T, B, C]


@dataclass(frozen=True)
class Ctc(Problem):
    family = "ctc_loss"

    log_probs: Tensor  # [T, B, C]
    targets: Tensor  # [B, S]
    input_lengths: Tensor  # [B], as `target_lengths` and `loss` are
    target_lengths: Tensor
    loss: Tensor
    log_alpha: Tensor  # [B, T, 2 S + 1]
    blank: int
    checked: bool  # whether a label or a length out of range is reported
    gradient: Gradient | None  # with it, `loss` and `log_alpha` are given

    @property
    def kind(self) -> Mapping[str, str | int | bool]:
        return {"log_probs": self.log_probs.type.name, "backward": bool(self.gradient)}

    @property
    def sizes(self) -> Mapping[str, int]:
        return dict(zip(("batch", "frames", "states"), self.log_alpha.shape, strict=True))

    @property
    def accumulator(self) -> ScalarType:
        return self.log_alpha.type

    def schedules(self, device: Device) -> Sequence[type[Schedule[Any]]]:
        return (Sequences,)

    def sample(self, tensor: Tensor, count: int, rng: np.random.Generator) -> NDArray[Any]:
        """Whole sequences, and logarithms of probabilities."""
        if tensor.type.is_float:
            return rng.uniform(-2, -1, count).astype(tensor.type.dtype)
        if tensor.name == self.targets.name:
            return rng.integers(0, self.log_probs.shape[2], count).astype(tensor.type.dtype)
        length = self.log_probs.shape[0] if tensor.name == self.input_lengths.name else self.targets.shape[1]
        return np.full(count, length).astype(tensor.type.dtype)


@dataclass(frozen=True)
class Sequences(Schedule[Ctc]):
    """A work-group walks the frames of one sequence, and its items share the states."""

    name = "sequences"

    local_size: int = option(*GROUP_SIZES)

    @classmethod
    def default(cls, problem: Ctc, device: Device) -> Sequences:
        wanted = min(256, max(device.warp_width, next_power_of_two(problem.sizes["states"])))
        return cls(1 if device.is_cpu else device.fit_group(wanted)[0])

    @classmethod
    def candidates(cls, problem: Ctc, device: Device) -> Iterable[Sequences]:
        return map(cls, (16, 32, 128, 512) if device.has_sound_groups else ())

    def lower(self, problem: Ctc, device: Device) -> list[Launch]:
        (batch, frames, states), gradient, real = problem.log_alpha.shape, problem.gradient, problem.accumulator
        by_frame, by_state = (
            {"frame": [0], "sequence": [1], "label": [2]},
            {"sequence": [0], "frame": [1], "state": [2]},
        )
        given = [
            View.of(problem.log_probs, **by_frame),
            View.of(problem.targets, sequence=[0], place=[1]),
            *(View.of(lengths, sequence=[0]) for lengths in (problem.input_lengths, problem.target_lengths)),
        ]
        loss = View.of(problem.loss, "loss", sequence=[0])
        table = workspace("log_beta", real, batch, frames, states) if gradient else problem.log_alpha
        paths = View.of(table, "paths", **by_state)
        arguments = {**{view.name: view.accessor for view in (*given, loss, paths)}, "real": real}
        numbers = {"frames": frames, "most_states": states, "classes": problem.log_probs.shape[2], "batch": batch}
        params = [*(param for view in given for param in view.params()), *sizes(INT32, **numbers, blank=problem.blank)]
        params += [*loss.params(writes=not gradient), *paths.params(writes=True)]
        flags = [fault_flag("bad_value", "a label or a length is out of range")] if problem.checked else []
        walk = Launch(
            "ctc/paths",
            f"ctc_{'beta' if gradient else 'alpha'}_{problem.log_probs.type.tag}",
            {**arguments, "is_backward": bool(gradient), "checked": problem.checked},
            [*params, *flags],
            items=(batch * self.local_size,),
            local_size=(self.local_size,),
        )
        if not gradient:
            return [walk]
        sums = View.of(for_summing(gradient.out, real), "sums", **by_frame)
        alpha, dloss = View.of(problem.log_alpha, **by_state), View.of(gradient.dloss, sequence=[0])
        arguments |= {view.name: view.accessor for view in (sums, alpha, dloss)}
        params += [*sums.params(writes=True), *alpha.params(), *dloss.params()]
        stream, name = Stream.of_width(1, device, _FRAMES_PER_CPU_ITEM), f"ctc_gradient_{problem.log_probs.type.tag}"
        if not device.is_cpu:  # An item takes a whole frame, so there are few items, and small groups spread them.
            stream = replace(stream, local_size=device.fit_group(device.warp_width)[0])
        adding = stream.launch((batch, frames), "ctc/gradient", name, arguments, params)
        return [walk, adding, *copying(sums.tensor, gradient.out, device)]
