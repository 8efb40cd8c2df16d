"""A checkpoint in llama.cpp's format: where each of the model's tensors is stored."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

import clkern as ck
from clkern.llm.architecture import QKV, prefix_of
from clkern.llm.checkpoint import Checkpoint, Rows, Stored, require_shapes
from clkern.llm.gguf_config import ROPE_TENSORS, described_by
from clkern.llm.gguf_text import GgufText
from clkern.llm.settings import BadInput

# A file may hold the matrices on the right as one, with their rows one after the other. Phi-3's MLP always does.
_JOINED = {
    "attn_qkv": QKV,
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "ffn_up": ("ffn_gate", "ffn_up"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
}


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
    margins: tuple[int, int] = 0, 0  # how many rows of other matrices lie before it, and after

    @property
    def stored_shape(self) -> tuple[int, ...]:
        if len(self.shape) == 1:
            return self.shape
        return *self.shape[:-2], self.span + sum(self.margins), self.shape[-1]

    def indices(self) -> NDArray[Any] | None:
        """Our rows of the stored tensor, unless they are all."""
        return None if self.shape == self.stored_shape else self.rows.of(self.margins[0] + np.arange(self.span), 0)

    @property
    def span(self) -> int:
        """How many stored rows it is spread over."""
        return self.shape[-2] * (2 if self.rows.run else 1)


class GgufFile(Checkpoint):
    def __init__(self, path: Path, queue: cl.CommandQueue) -> None:
        self._file = ck.GgufReader(path, queue)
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
        tensor = self._file.read(place.name, place.indices())
        if isinstance(tensor, np.ndarray):
            return tensor.reshape(place.shape)
        is_matrix = place.name.endswith(".weight") and "conv1d" not in place.name
        return tensor if is_matrix else ck.to_host(tensor.dequantize())

    def _places_of(self, layer: int | None) -> dict[str, _Place]:
        a, prefix, stored = self.architecture, prefix_of(layer), self._file.shapes
        shapes = a.shapes(layer, is_joined=f"{prefix}attn_qkv.weight" in stored and not a.has_output_gate)
        places = {name: _Place(prefix + name, shape) for name, shape in shapes.items()}
        if layer is not None and not a.has_post_norms and f"{prefix}post_attention_norm.weight" in stored:
            places["ffn_norm.weight"] = _Place(f"{prefix}post_attention_norm.weight", (a.width,))
        if is_gated := a.has_output_gate and "attn_q.weight" in places:  # each head's query, and then its gate
            places["attn_q.weight"] = places["attn_q.weight"]._replace(rows=Rows(a.head_size))

        for holder, parts in _JOINED.items():
            names = [f"{part}.weight" for part in parts]
            is_apart = prefix + names[0] in stored
            if f"{prefix}{holder}.weight" in stored and not is_apart and all(name in places for name in names):
                spans = [places[name].span for name in names]
                for n, name in enumerate(names):
                    margins = sum(spans[:n]), sum(spans[n + 1 :])
                    places[name] = places[name]._replace(name=f"{prefix}{holder}.weight", margins=margins)
        if is_gated:
            places["attn_gate.weight"] = places["attn_q.weight"]._replace(rows=Rows(a.head_size, is_second=True))
        return places
