"""SmolLM2, as the example opens it and as GGUF files in the user's cache folder."""

from __future__ import annotations

import os
import sys
from pathlib import Path

import platformdirs

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
sys.path.append(str(EXAMPLES))

from clkern.llm import hub  # noqa: E402


def name(size: str) -> str:
    return f"HuggingFaceTB/SmolLM2-{size}-Instruct"


def gguf_file(size: str, kind: str) -> Path:
    """`kind` is F16 or Q4_0, which every matrix then has, or a mixture that llama.cpp's quantizer makes."""
    from benchmarks.gguf_writing import Type, write_gguf

    folder = hub.find(name(size), hub.MODEL)
    path = platformdirs.user_cache_path("clkern") / "benchmarks" / folder.name / f"SmolLM2-{size}-Instruct-{kind}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        if kind in ("F16", "Q4_0"):
            write_gguf(folder, unfinished, Type[kind], words="smollm")
        else:
            from benchmarks.llama_cpp_peer import quantize

            quantize(gguf_file(size, "F16"), unfinished, kind)
        unfinished.replace(path)
    return path
