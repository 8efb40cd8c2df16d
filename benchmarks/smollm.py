"""SmolLM2 and the other real language models, as GGUF files in the user's cache folder."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs

PROMPT = "A lighthouse keeper wrote down the weather, the ships and"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"


def name(size: str) -> str:
    """The name on the hub, for a size of SmolLM2. Any other model goes by its whole name."""
    return size if "/" in size else f"HuggingFaceTB/SmolLM2-{size}-Instruct"


def gguf_file(size: str, kind: str) -> Path:
    """`kind` is F16 or Q4_0, which every matrix then has, or a mixture that llama.cpp's quantizer makes."""
    from benchmarks.gguf_writing import Type, write_gguf
    from clkern.llm import hub

    path = platformdirs.user_cache_path("clkern") / "benchmarks" / f"{name(size).partition('/')[2]}-{kind}.gguf"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        if kind in ("F16", "Q4_0"):
            words = "refact" if size == GRANITE else "smollm"
            write_gguf(hub.find(name(size), hub.MODEL), unfinished, Type[kind], words)
        else:
            from benchmarks.llama_cpp_peer import quantize

            quantize(gguf_file(size, "F16"), unfinished, kind)
        unfinished.replace(path)
    return path
