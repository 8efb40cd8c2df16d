"""The safetensors files of a folder, as one set of tensors."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (lets safetensors read bfloat16)
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from clkern.llm.settings import BadInput, Settings, existing

FLOATS = "F32", "F16", "BF16", "F64"  # as safetensors names types


class Entry(NamedTuple):
    path: Path
    shape: tuple[int, ...]
    type: str


class TensorFiles:
    """Making it reads only the headers."""

    def __init__(self, folder: Path, stem: str | None = None) -> None:
        """`stem` is the name that a quantizer says it gave the files."""
        self.folder, self.entries, self._open = folder, dict[str, Entry](), dict[Path, Any]()
        first = _first_file(folder, stem)
        if first.suffix == ".json":
            homes = {
                name: folder / str(file) for name, file in Settings.read(first).section("weight_map").values.items()
            }
        else:
            homes = dict.fromkeys(self._file(first).keys(), first)
        for name, path in homes.items():
            try:
                stored = self._file(path).get_slice(name)
            except SafetensorError:
                raise BadInput(f"{path} has no tensor {name}, though {first.name} says so") from None
            self.entries[name] = Entry(path, tuple(stored.get_shape()), stored.get_dtype())

    def __contains__(self, name: str) -> bool:
        return name in self.entries

    def entry(self, name: str) -> Entry:
        if name not in self.entries:
            raise BadInput(f"{self.folder} has no tensor {name}")
        return self.entries[name]

    def require(self, name: str, shape: tuple[int, ...], types: tuple[str, ...] = FLOATS) -> None:
        entry = self.entry(name)
        if entry.shape != shape:
            raise BadInput(f"{name} has shape {entry.shape}; config.json implies {shape}")
        if entry.type not in types:
            raise BadInput(f"{name} has the type {entry.type}; expected {' or '.join(types)}")

    def read(self, name: str) -> NDArray[Any]:
        try:
            tensor: NDArray[Any] = self._file(self.entry(name).path).get_tensor(name)
        except (SafetensorError, TypeError, ValueError, AttributeError) as error:  # or a type or shape that NumPy lacks
            raise BadInput(f"cannot read the tensor {name}: {error}") from None
        return tensor

    def unmap(self) -> None:
        """What has been read of an open file counts as this process's memory. A later `read` opens it again."""
        self._open.clear()

    def _file(self, path: Path) -> Any:
        if path not in self._open:
            try:
                self._open[path] = safe_open(existing(path), "numpy")
            except (SafetensorError, OSError) as error:
                raise BadInput(f"cannot read {path}: {error}") from None
        return self._open[path]


def _first_file(folder: Path, stem: str | None) -> Path:
    """The one file of weights, or the index of its shards. Other names count only where the usual ones are missing."""
    for name in (f"{each}.safetensors{index}" for each in ("model", stem) if each for index in ("", ".index.json")):
        if (folder / name).exists():
            return folder / name
    for pattern in "*.safetensors.index.json", "*.safetensors":
        # macOS leaves a hidden file beside each one that it copies to a foreign disk.
        found = sorted(path for path in folder.glob(pattern) if not path.name.startswith((".", "adapter_")))
        if len(found) > 1 or (found and "-of-" in found[0].name):
            raise BadInput(f"{folder} has no model.safetensors or index that says whether to read {found[0].name}")
        if found:
            return found[0]
    advice = "; convert its PyTorch files with save_pretrained" if any(folder.glob("pytorch_model*.bin")) else ""
    raise BadInput(f"{folder} has no model.safetensors{advice}")
