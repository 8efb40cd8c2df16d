"""One file with packed weights and all else that a model needs, which opens on any device with nothing to compute."""

from __future__ import annotations

import json
import os
from dataclasses import asdict, is_dataclass
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
import pyopencl as cl
from safetensors import SafetensorError, safe_open

import clkern as ck
from clkern.llm.architecture import Architecture, prefix_of
from clkern.llm.checkpoint import Checkpoint, Stored, require_shapes
from clkern.llm.model import Model
from clkern.llm.saved_text import SavedText, described
from clkern.llm.settings import BadInput
from clkern.llm.text import Text

FILE_NAME = "model.clkern"  # where only a folder is named
_DESCRIPTION = "description"  # JSON, as an array of bytes among the weights
_VERSION = 2
_READABLE = 1, 2  # the first lacks some fields of the architecture, and has the meaning of their defaults


def destination(name: str) -> Path:
    """Where `--save name` writes. It is checked before the work that it is to keep."""
    path = Path(name).expanduser()
    if path.is_dir() or name.endswith(("/", os.sep)):
        path /= FILE_NAME
    if path.exists() and not is_saved(path) and (path.stat().st_size or not path.is_file()):
        raise BadInput(f"--save would replace {path}, which is not a saved model")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"--save cannot make the folder {path.parent}: {error.strerror}") from None
    if not os.access(path.parent, os.W_OK):
        raise BadInput(f"--save cannot write in {path.parent}")
    return path


def is_saved(path: Path) -> bool:
    try:
        return path.is_file() and f"values/{_DESCRIPTION}" in safe_open(path, "numpy").keys()  # noqa: SIM118
    except (SafetensorError, OSError):
        return False


def save(path: Path, model: Model, text: Text) -> None:
    description = {
        "version": _VERSION,
        "architecture": asdict(model.architecture),
        **described(text),
    }
    entries = {_DESCRIPTION: ck.to_device(np.frombuffer(json.dumps(description).encode(), np.uint8), model.queue)}
    for layer, weights in (None, model.ends), *enumerate(model.layers):
        entries |= {prefix_of(layer) + name: weight for name, weight in weights.items()}
    ck.save_weights(path, entries)


class SavedFile(Checkpoint):
    def __init__(self, path: Path, queue: cl.CommandQueue) -> None:
        self._path, self._queue = path, queue
        try:
            file = safe_open(path, "numpy")
            description = json.loads(file.get_tensor(f"values/{_DESCRIPTION}").tobytes())
            if (version := description["version"]) not in _READABLE:
                raise BadInput(f"it has version {version}, and this clkern reads up to {_VERSION}; upgrade clkern")
            self.architecture = a = _restored(Architecture, description["architecture"])
            self.text = SavedText(description)
            found = {
                name: tuple(entry.get("shape") or file.get_slice(f"values/{name}").get_shape())
                for name, entry in json.loads(file.metadata()["entries"]).items()
                if name != _DESCRIPTION
            }
        except Exception as error:  # tokenizers raises nothing narrower
            raise BadInput(f"cannot read the description in {path}: {error}") from None
        layers = a.parts()
        self._shapes = {layer: a.shapes(layer, f"{prefix_of(layer)}attn_qkv.weight" in found) for layer in layers}
        expected = {prefix_of(layer) + name: shape for layer in layers for name, shape in self._shapes[layer].items()}
        require_shapes(path.name, found, expected)

    def take(self, layer: int | None) -> dict[str, Stored]:
        names = {prefix_of(layer) + name: name for name in self._shapes[layer]}
        loaded = ck.load_weights(self._path, self._queue, names=names)
        return {
            names[name]: tensor if isinstance(tensor, ck.PackedWeight) else ck.to_host(tensor)
            for name, tensor in loaded.items()
        }


def _restored(kind: Any, value: Any) -> Any:
    """Undoes `asdict` and JSON for a value of that annotation, and refuses one of another type."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return None if value is None else _restored(parts[0], value)
    if is_dataclass(kind) and isinstance(kind, type):
        hints = get_type_hints(kind)
        return kind(**{name: _restored(hints[name], field) for name, field in value.items()})
    if origin is dict:
        return {name: _restored(parts[1], item) for name, item in value.items()}
    if origin in (list, tuple):
        return origin(_restored(parts[0], item) for item in value)
    if type(value) is not kind and (type(value), kind) not in [(int, float), (int, bool)]:
        raise BadInput(f"it has {value!r:.40} where it should have {kind.__name__}")
    return value
