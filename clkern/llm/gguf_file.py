"""A checkpoint in llama.cpp's format: where each of the model's tensors is stored."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyopencl as cl

import clkern as ck
from clkern.llm.architecture import prefix_of
from clkern.llm.checkpoint import Checkpoint, Rows, Stored, require_shapes
from clkern.llm.gguf_config import ROPE_TENSORS, described_by
from clkern.llm.gguf_text import GgufText
from clkern.llm.settings import BadInput


def is_gguf(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


class _Place(NamedTuple):
    """Where one of our tensors is."""

    name: str
    shape: tuple[int, ...]  # ours
    rows: Rows = Rows()

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return (*self.shape[:-2], 2 * self.shape[-2], self.shape[-1]) if self.rows.run else self.shape


class GgufFile(Checkpoint):
    def __init__(self, path: Path, queue: cl.CommandQueue) -> None:
        try:
            self._file = ck.GgufReader(path, queue)
        except ck.InvalidProblemError as error:
            raise BadInput(str(error)) from None
        self.architecture = a = described_by(path.name, self._file)
        self.text = GgufText(path.name, self._file.metadata)
        self._places = {layer: self._places_of(layer) for layer in a.parts()}

        expected = {place.name: place.stored_shape for places in self._places.values() for place in places.values()}
        blocks = self._file.metadata[f"{self._file.metadata['general.architecture']}.block_count"]
        unneeded = (*ROPE_TENSORS, *map(prefix_of, range(a.layers, blocks)))
        found = {name: shape for name, shape in self._file.shapes.items() if not name.startswith(unneeded)}
        # Some writers drop the first axis of a matrix that has one row.
        found |= {name: (1, *shape) for name, shape in found.items() if expected.get(name) == (1, *shape)}
        require_shapes(path.name, found, expected)
        for name in expected:
            if (kind := self._file.types[name]) in ("I8", "I16", "I32", "I64"):
                raise BadInput(f"{name} has the type {kind}; expected floats, or a quantized type")

    def take(self, layer: int | None) -> dict[str, Stored]:
        return {name: self._read(place) for name, place in self._places[layer].items()}

    def _read(self, place: _Place) -> Stored:
        rows = place.rows.of(np.arange(place.stored_shape[-2]), 0) if place.rows.run else None
        tensor = self._file.read(place.name, rows)
        if isinstance(tensor, np.ndarray):
            return tensor.reshape(place.shape)
        is_matrix = place.name.endswith(".weight") and "conv1d" not in place.name
        return tensor if is_matrix else ck.to_host(tensor.dequantize())

    def _places_of(self, layer: int | None) -> dict[str, _Place]:
        a, prefix, stored = self.architecture, prefix_of(layer), self._file.shapes
        shapes = a.shapes(layer, is_joined=f"{prefix}attn_qkv.weight" in stored)
        places = {name: _Place(prefix + name, shape) for name, shape in shapes.items()}

        def share(holder: str, first: str, second: str, run: int | None = None) -> None:
            for name in first, second:
                shape = shapes[f"{name}.weight"]
                places[f"{name}.weight"] = _Place(
                    f"{prefix}{holder}.weight", shape, Rows(run or shape[-2], name == second)
                )

        if "attn_q.weight" in shapes and a.has_output_gate:
            share("attn_q", "attn_q", "attn_gate", a.head_size)
        if "ffn_gate.weight" in shapes and self._file.metadata["general.architecture"] == "phi3":
            share("ffn_up", "ffn_gate", "ffn_up")
        if "ffn_gate_exps.weight" in shapes and f"{prefix}ffn_gate_up_exps.weight" in stored:
            share("ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps")
        if layer is not None and not a.has_post_norms and f"{prefix}post_attention_norm.weight" in stored:
            places["ffn_norm.weight"] = _Place(f"{prefix}post_attention_norm.weight", (a.width,))
        return places
