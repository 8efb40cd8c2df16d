"""Finds the templates. Mako keeps them compiled in the user's cache folder, which saves each process 0.3 s."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import mako
import platformdirs
from mako.lookup import TemplateLookup

from clkern.resources import TEMPLATES


def _compiled_path(filename: str, uri: str) -> str | None:
    """Named by the template's content, since file times cannot tell two installations apart."""
    folder = platformdirs.user_cache_path("clkern") / "templates"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    digest = hashlib.sha256(f"{mako.__version__} {filename} {uri} ".encode() + Path(filename).read_bytes())
    return str(folder / f"{digest.hexdigest()[:32]}.py") if os.access(folder, os.W_OK) else None


LOOKUP = TemplateLookup(
    [str(TEMPLATES)], strict_undefined=True, filesystem_checks=False, modulename_callable=_compiled_path
)
