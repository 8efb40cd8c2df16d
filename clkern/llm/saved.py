"""One file with packed weights and all else that a model needs, which opens on any device with nothing to compute."""

from __future__ import annotations

import json
import os
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyopencl as cl
from safetensors import SafetensorError, safe_open

import clkern as ck
from clkern.llm.architecture import Architecture, prefix_of
from clkern.llm.checkpoint import Checkpoint, Stored, as_stored
from clkern.llm.model import Model
from clkern.llm.progress import progress
from clkern.llm.rope import Rope
from clkern.llm.saved_text import SavedText, described
from clkern.llm.settings import BadInput
from clkern.llm.text import Text

FILE_NAME = "model.clkern"  # where only a folder is named
_DESCRIPTION = "description"  # JSON, as an array of bytes among the weights
_VERSION = 1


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
        with progress("Reading"):
            self._tensors = ck.load_weights(path, queue)
        try:
            description = json.loads(ck.to_host(self._tensors.pop(_DESCRIPTION)).tobytes())
            if description["version"] != _VERSION:
                raise BadInput(f"it has version {description['version']}, and this example reads version {_VERSION}")
            architecture = description["architecture"]
            rope = architecture["rope"] | {"frequencies": tuple(architecture["rope"]["frequencies"])}
            self.architecture = Architecture(**architecture | {"rope": Rope(**rope)})
            self.text = SavedText(description)
        except Exception as error:  # tokenizers raises nothing narrower
            raise BadInput(f"cannot read the description in {path}: {error}") from None

    def take(self, layer: int | None) -> dict[str, Stored]:
        prefix, names = prefix_of(layer), self.architecture.shapes(None)
        if layer is not None:  # Q, K and V may have been joined
            names = [name for name in self._tensors if name.startswith(prefix)]
        return {name.removeprefix(prefix): as_stored(self._tensors.pop(name)) for name in names}
