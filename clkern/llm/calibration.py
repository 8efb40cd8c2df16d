"""Packs a model by what its matrices see of a sample text. Only one layer is on the device as floats at a time."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from numpy.typing import NDArray

import clkern as ck
from clkern.llm.cache import Cache
from clkern.llm.checkpoint import Checkpoint
from clkern.llm.model import Model, Pass, Weights
from clkern.llm.packing import is_packable, packed, uploaded
from clkern.llm.progress import progress
from clkern.llm.settings import BadInput
from clkern.llm.text import Text

_PASSAGE, _MOST_PASSAGES = 512, 16  # tokens; passages
_FEWEST_TOKENS = 32
_MOST_CHARACTERS = 200_000  # more than those passages need


def read_passages(name: str, text: Text, context: int) -> NDArray[np.int64]:
    """The first tokens of a text file, as `[passages, tokens]`."""
    try:
        with Path(name).expanduser().open(encoding="utf-8-sig") as file:
            sample = file.read(_MOST_CHARACTERS)
    except (OSError, ValueError) as error:
        raise BadInput(f"--calibrate cannot read {name} as UTF-8 text: {error}") from None
    ids = text.encode(sample)[: _PASSAGE * _MOST_PASSAGES] if sample.strip() else []
    if len(ids) < _FEWEST_TOKENS:
        raise BadInput(f"{name} has {len(ids)} tokens; --calibrate needs {_FEWEST_TOKENS}, and a few thousand are best")
    passages = -(-len(ids) // min(_PASSAGE, context))
    return np.array(ids[: len(ids) // passages * passages], np.int64).reshape(passages, -1)


def load_calibrated(
    checkpoint: Checkpoint, queue: cl.CommandQueue, format: str, activations: str | None, passages: NDArray[np.int64]
) -> Model:
    """The table and the output matrix are int8: in a small model, they are where int4 does the most harm."""
    a, (count, tokens) = checkpoint.architecture, passages.shape
    ends = {name: packed(name, weight, "int8") for name, weight in uploaded(checkpoint.take(None), queue).items()}
    model, cache = Model(queue, a, ends, [], activations), Cache.empty(queue, a, 1, tokens)
    states = [model.embed(ck.to_device(passages[n : n + 1], queue)) for n in range(count)]
    positions = ck.to_device(np.arange(tokens, dtype=np.int64)[None], queue)
    with progress("Calibrating") as report:
        for n in range(a.layers):
            weights, run = uploaded(checkpoint.take(n), queue), _MeasuringPass(model, positions, cache)
            if any(isinstance(weight, ck.PackedWeight) for weight in weights.values()):
                raise BadInput("--calibrate needs float weights, and this model's are packed already")
            for x in states:
                run.layer(n, weights, x)
            moments = {name: run.moments.get(name.replace("ffn_up", "ffn_gate")) for name in weights}
            model.layers.append(
                {name: packed(name, weight, format, calibration=moments[name]) for name, weight in weights.items()}
            )
            queue.finish()
            report(n + 1, a.layers)
    return model


class _MeasuringPass(Pass):
    """Sums GPTQ's Hessian, `X.T @ X`, over the inputs X of each matrix."""

    def __init__(self, model: Model, positions: cla.Array, cache: Cache) -> None:
        super().__init__(model, positions, cache)
        self.moments: dict[str, cla.Array] = {}

    def linear(
        self, x: cla.Array, weights: Weights, name: str, experts: cla.Array | None = None, **options: Any
    ) -> cla.Array:
        # The up projection has the inputs of the gate. Stacks of experts are rounded without calibration.
        if experts is None and is_packable(f"{name}.weight", 2) and not name.startswith("ffn_up"):
            rows, key = x.reshape(-1, x.shape[-1]), f"{name}.weight"
            total = self.moments.get(key)
            operands = {"total": 0.0 if total is None else total}
            self.moments[key] = ck.matmul(rows.T, rows, epilogue="total + y", operands=operands, out=total)
        return super().linear(x, weights, name, experts, **options)
