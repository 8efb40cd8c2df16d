"""A whole language model beside llama.cpp."""

from __future__ import annotations

import compileall
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks import smollm
from benchmarks.harness import Contest, Row

_EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
_PROMPT_TOKENS = 128
_DECODED_TOKENS = 32
_TEXT = "A lighthouse keeper wrote down the weather, the ships that passed and the oil that the lamp had burned. "
# Both sides round the activations to int8 in each of 30 layers, so their logits drift apart by this share.
_LOGITS_DISTANCE = 0.1


def _loaded(
    queue: cl.CommandQueue, path: Path, batch: int = 1, tokens: int = _PROMPT_TOKENS, cache: str = "float16"
) -> tuple[Any, list[int]]:
    """The generator for a GGUF file, and a text one token longer than the prompt."""
    from clkern.llm.generator import Generator
    from clkern.llm.opening import open_checkpoint, open_text
    from clkern.llm.packing import load

    checkpoint = open_checkpoint(str(path), queue)
    generator = Generator(load(checkpoint, queue, None, "int8"), tokens + _DECODED_TOKENS, batch, cache=cache)
    # A mixture sends a repeated sentence to fewer experts than real text, so the rest is Python's manual.
    text = _TEXT * 10 if tokens == _PROMPT_TOKENS else " ".join(" ".join(topics.values()).split())[: 10 * tokens]
    return generator, open_text(checkpoint).encode(text)[: tokens + 1]


def _generate(generator: Any, prompt: list[int], kept: int) -> Iterator[int]:
    """The greedy tokens until the cache is full. It holds the first `kept` of the prompt already."""
    generator.start([prompt], generator.sampling, kept)
    yield generator.tokens(then_step=False)[0]
    generator.tokens(then_step=True)
    for left in reversed(range(_DECODED_TOKENS)):
        yield generator.tokens(then_step=left > 0)[0]


def _seconds(generate: Callable[[], Iterator[Any]], decoding: bool = True) -> float:
    """To the first token, or else of the tokens after it."""
    tokens, start = generate(), time.perf_counter()
    next(tokens)
    if decoding:
        start = time.perf_counter()
        assert len(list(tokens)) == _DECODED_TOKENS
    return time.perf_counter() - start


def language_model(
    queue: cl.CommandQueue, decoding: bool, size: str = "135M", kind: str = "Q4_0", tokens: int = _PROMPT_TOKENS
) -> Contest:
    """Each side opens the same file, and runs its own greedy loop."""
    from benchmarks.llama_cpp_peer import LlamaCpp

    path = smollm.gguf_file(size, kind)
    model, (*prompt, following) = _loaded(queue, path, tokens=tokens)
    threads = queue.device.max_compute_units if queue.device.type & cl.device_type.CPU else os.cpu_count() or 1
    peers = {
        "llama.cpp": LlamaCpp(path, model.context, threads, flash_attention=False),
        "llama.cpp, flash attention": LlamaCpp(path, model.context, threads, flash_attention=True),
    }
    notes: dict[str, Any] = {"tokens": _DECODED_TOKENS if decoding else tokens, "threads": threads}

    def check() -> None:
        for ids, position in (prompt, 0), ([following], len(prompt)):
            got = ck.to_host(model.read(ids, position))[0]
            for name, peer in peers.items():
                expected = peer.forward(ids, position)
                distance = float(np.linalg.norm(got - expected) / np.linalg.norm(expected))
                notes["logits_distance"] = max(round(distance, 3), notes.get("logits_distance", 0))
                assert distance < _LOGITS_DISTANCE, f"the logits differ from those of {name} by {distance:.3f}"

    if decoding and (size, tokens) == ("135M", _PROMPT_TOKENS):
        notes |= start_seconds()
    kept = tokens - 1 if decoding else 0  # the check has put the prompt in every cache
    return Contest(
        partial(_generate, model, prompt, kept),
        {name: partial(peer.generate, prompt, kept) for name, peer in peers.items()},
        check=check,
        timer=partial(_seconds, decoding=decoding),
        notes=notes,
    )


def int8_cache(queue: cl.CommandQueue, decoding: bool, tokens: int = 4096) -> Contest:
    """The peer is the same model with a float16 cache."""
    path = smollm.gguf_file("135M", "Q4_0")
    (small, (*prompt, _)), (plain, _) = (_loaded(queue, path, 1, tokens, cache) for cache in ("int8", "float16"))

    def check() -> None:
        got, expected = (ck.to_host(generator.read(prompt)) for generator in (small, plain))
        assert np.linalg.norm(got - expected) < _LOGITS_DISTANCE * np.linalg.norm(expected), "the logits differ"

    ours, peer = (partial(_generate, generator, prompt, tokens - 1 if decoding else 0) for generator in (small, plain))
    return Contest(ours, {"clkern, float16 cache": peer}, check=check, timer=partial(_seconds, decoding=decoding))


def sequences_together(queue: cl.CommandQueue, batch: int = 8) -> Contest:
    """The peer is the same sequences one after another: one of them is timed, and counted `batch` times."""
    path = smollm.gguf_file("135M", "Q4_0")
    (together, text), (alone, _) = _loaded(queue, path, batch), _loaded(queue, path)
    prompts = [text[n:_PROMPT_TOKENS] for n in range(batch)]
    ours, one = partial(together.generate_batch, prompts), partial(alone.generate, prompts[0])

    def check() -> None:
        for n in (0, batch - 1):
            expected = list(islice(alone.generate(prompts[n]), 4))
            assert [tokens[n] for tokens in islice(ours(), 4)] == expected, f"sequence {n} differs from itself alone"

    def timer(side: Callable[[], Iterator[Any]]) -> float:
        return _seconds(lambda: islice(side(), _DECODED_TOKENS + 1)) * (1 if side is ours else batch)

    return Contest(ours, {"clkern, one at a time": one}, check=check, timer=timer)


def start_seconds() -> dict[str, float]:
    """The life of a process that prints three tokens: first with empty kernel caches, then with those it left."""
    command = [sys.executable, str(_EXAMPLES / "llama.py"), "--weights", "int4", "--max-new-tokens", "3"]
    hub = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache")).expanduser() / "huggingface"
    for package in Path(ck.__file__).parent, _EXAMPLES:
        compileall.compile_dir(package, quiet=1)  # as pip does when it installs
    seconds = {}
    with tempfile.TemporaryDirectory() as caches:
        folders = dict.fromkeys(["XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"], caches)
        for state in ("cold", "warm"):
            start = time.perf_counter()
            subprocess.run(command, env={**os.environ, **folders, "HF_HOME": str(hub)}, check=True, capture_output=True)
            seconds[f"start_{state}_s"] = round(time.perf_counter() - start, 2)
    return seconds


def _rows(name: str, size: str, kind: str, tokens: int, decoding: float, prompt: float | None = None) -> list[Row]:
    """A row for decoding, and with a target for it, one for the prompt."""
    title = f"{smollm.name(size).partition('/')[2].removesuffix('-Instruct').removesuffix('-instruct')} {kind}"
    contest = partial(language_model, size=size, kind=kind, tokens=tokens)
    rows = [
        Row(
            f"llm-{name}-decode",
            f"{title}, decoding 32 tokens after {tokens}",
            decoding,
            partial(contest, decoding=True),
        )
    ]
    if prompt:
        rows.append(
            Row(f"llm-{name}-prompt", f"{title}, a prompt of {tokens} tokens", prompt, partial(contest, decoding=False))
        )
    return rows


_INT8_CACHE = "SmolLM2-135M Q4_0 with an int8 cache"
_DECODING = "Q4_0, decoding 32 tokens after 128"
ROWS = [
    Row("llm-decode", f"SmolLM2-135M {_DECODING}", 1.2, partial(language_model, decoding=True)),
    Row("llm-decode-360m", f"SmolLM2-360M {_DECODING}", 1.2, partial(language_model, decoding=True, size="360M")),
    Row("llm-batch", "SmolLM2-135M Q4_0, decoding 8 sequences together", 2.5, sequences_together),
    Row("llm-prompt", "SmolLM2-135M Q4_0, a prompt of 128 tokens", 2.0, partial(language_model, decoding=False)),
    *_rows("q4km", "360M", "Q4_K_M", 128, decoding=1.1, prompt=1.5),
    *_rows("1.7b", "1.7B", "Q4_0", 512, decoding=1.7, prompt=2.0),
    *_rows("q3km", "1.7B", "Q3_K_M", 128, decoding=1.3),
    *_rows("iq4xs", "1.7B", "IQ4_XS", 128, decoding=1.3),
    *_rows("granite", smollm.GRANITE, "Q4_K_M", 512, decoding=1.5, prompt=1.5),
    *_rows("long", "135M", "Q4_0", 4096, decoding=2.0, prompt=2.3),
    Row(
        "llm-int8-cache-decode",
        f"{_INT8_CACHE}, decoding 32 tokens after 4096",
        1.0,
        partial(int8_cache, decoding=True),
    ),
    Row("llm-int8-cache-prompt", f"{_INT8_CACHE}, a prompt of 4096 tokens", 1.0, partial(int8_cache, decoding=False)),
]
