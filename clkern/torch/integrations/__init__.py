"""Fits the device into the libraries that are built on PyTorch.

Each module here is imported right after the library's own module in `_FOLLOWERS`, and does its work then. One that
follows several has a function `fit`, which is given each. So a library that a program does not use is never loaded,
and the order of imports does not matter.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_FOLLOWERS = {
    "safetensors.torch": ["safetensors"],
    "accelerate.utils.modeling": ["safetensors"],
    "accelerate.utils.offload": ["safetensors"],
    "transformers.modeling_utils": ["loading", "quantizer"],
    "transformers.training_args": ["training_arguments"],
    "transformers.trainer": ["trainer"],
    "transformers.pipelines.base": ["pipelines"],
    "peft.tuners.lora.layer": ["peft"],
    "accelerate.state": ["accelerate"],
    "lightning.pytorch.trainer.connectors.accelerator_connector": ["lightning"],
    "lightning.fabric.connector": ["lightning"],
    "pytorch_lightning.trainer.connectors.accelerator_connector": ["lightning"],
    "lightning_fabric.connector": ["lightning"],
}


def around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replaces a function that a library offers no way to extend. The new one takes the old as its first argument."""

    def replace(new: Callable[..., Any]) -> None:
        old = getattr(owner, name)
        setattr(owner, name, wraps(old)(lambda *args, **kwargs: new(old, *args, **kwargs)))

    return replace


def _follow(library: str) -> None:
    """A release that is older or newer than we know must still import, since a program may need none of this."""
    for name in _FOLLOWERS[library]:
        try:
            if fit := getattr(import_module(f"{__name__}.{name}"), "fit", None):
                fit(sys.modules[library])
        except (AttributeError, ImportError) as error:
            package = library.partition(".")[0]
            warnings.warn(f"{__name__}.{name} does not fit this release of {package}: {error}", stacklevel=2)


class _FollowedLoader(Loader):
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._loader.exec_module(module)
        _follow(module.__name__)


class _Finder(MetaPathFinder):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _FOLLOWERS:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        if spec := next(filter(None, specs), None):
            spec.loader = _FollowedLoader(spec.loader)
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    for library in _FOLLOWERS:
        if library in sys.modules:
            _follow(library)
