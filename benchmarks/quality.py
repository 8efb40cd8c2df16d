"""What each format costs SmolLM2-135M: its size, KL divergence from float32, and agreement on the top token."""

from __future__ import annotations

import argparse
import fnmatch
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import distribution
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
import transformers

import clkern as ck
from benchmarks import smollm
from clkern.llm.cache import Cache
from clkern.llm.calibration import load_calibrated
from clkern.llm.model import Model
from clkern.llm.opening import open_checkpoint, open_text
from clkern.llm.packing import load, packed, uploaded

_SIZE = "135M"
_PASSAGE = 512  # tokens
_CALIBRATION_PASSAGES = 8
_NEWS = "gensim/test/test_data/lee_background.cor"  # 300 news stories, one on each line


def _passages(text: str, count: int) -> np.ndarray:
    """Spread evenly over the text."""
    ids = np.array(open_text(_checkpoint()).encode(text))
    starts = np.linspace(0, len(ids) - _PASSAGE, count).astype(int)
    return ids[starts[:, None] + np.arange(_PASSAGE)]


def _news(half: int) -> str:
    """One half calibrates, and the other judges."""
    stories = distribution("gensim").locate_file(_NEWS).read_text("utf-8").splitlines()
    return "\n".join(stories[150 * half :][:150])


def _checkpoint() -> Any:
    return open_checkpoint(smollm.name(_SIZE), ck.default_queue())


def _rounded(format: str, group_size: int | None = None, table: str | None = None) -> Model:
    checkpoint, queue = _checkpoint(), ck.default_queue()
    pack = partial(ck.pack_weight, format=format, group_size=group_size, scale_dtype="float16")

    def part(layer: int | None, pack: Callable[[Any], Any]) -> dict[str, Any]:
        weights = uploaded(checkpoint.take(layer), queue)
        return {name: pack(weight) if weight.ndim == 2 else weight for name, weight in weights.items()}

    layers = [part(layer, pack) for layer in range(checkpoint.architecture.layers)]
    ends = part(None, partial(packed, "token_embd.weight", format=table) if table else pack)
    return Model(queue, checkpoint.architecture, ends, layers, None)


def _calibrated() -> Model:
    passages = _passages(_news(0), _CALIBRATION_PASSAGES)
    start = time.perf_counter()
    model = load_calibrated(_checkpoint(), ck.default_queue(), "int4", None, passages)
    print(f"calibrating on {passages.size} tokens took {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return model


def _from_llama_cpp(kind: str) -> Model:
    queue = ck.default_queue()
    return load(open_checkpoint(str(smollm.gguf_file(_SIZE, kind)), queue), queue, "float16", None)


MODELS: dict[str, Callable[[], Model]] = {
    "float16": partial(_rounded, "float16"),
    "int8, a scale for each row": partial(_rounded, "int8"),
    "int8, groups of 32": partial(_rounded, "int8", 32),
    "float8_e4m3fn": partial(_rounded, "float8_e4m3fn"),
    "float8_e5m2": partial(_rounded, "float8_e5m2"),
    "int4, groups of 128": partial(_rounded, "int4", 128),
    "int4, groups of 32": partial(_rounded, "int4", 32),
    "nf4, groups of 64": partial(_rounded, "nf4", 64),
    "mxfp4, groups of 32": partial(_rounded, "mxfp4", 32),
    "int4, table in int8": partial(_rounded, "int4", 32, table="int8"),
    "int4, table in int8, calibrated": _calibrated,
    **{f"GGUF {kind}": partial(_from_llama_cpp, kind) for kind in ("Q4_1", "Q4_K_M", "Q5_K_M", "Q6_K")},
}


def _log_probabilities(model: Model, passage: np.ndarray) -> torch.Tensor:
    ids, positions = (ck.to_device(row[None], model.queue) for row in (passage, np.arange(len(passage))))
    cache = Cache.empty(model.queue, model.architecture, 1, len(passage))
    return torch.from_numpy(ck.to_host(model.logits(model.states(ids, positions, cache)))[0]).log_softmax(-1)


def _judged(model: Model, passages: np.ndarray, truths: list[torch.Tensor]) -> tuple[float, float]:
    """The mean KL divergence in nats, and the share of places with the same top token."""
    divergences, agreements = [], []
    for passage, truth in zip(passages, truths, strict=True):
        own = _log_probabilities(model, passage)
        divergences.append((truth.exp() * (truth - own)).sum(-1).mean().item())
        agreements.append((own.argmax(-1) == truth.argmax(-1)).float().mean().item())
    return float(np.mean(divergences)), float(np.mean(agreements))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quality", description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="patterns, such as 'int4*'")
    parser.add_argument("--passages", type=int, default=2, help=f"of each text, {_PASSAGE} tokens each")
    parser.add_argument("--activations", choices=["int8"], help="default: floats")
    options = parser.parse_args()
    chosen = [name for name in MODELS if any(fnmatch.fnmatch(name, pattern) for pattern in options.rows)]
    if not chosen or options.passages < 1:
        parser.error(f"expected one passage or more, and rows among: {'; '.join(MODELS)}")

    texts = [_passages(text, options.passages) for text in (_news(1), "\n".join(topics.values()))]
    peer = transformers.AutoModelForCausalLM.from_pretrained(smollm.name(_SIZE), dtype=torch.float32)
    with torch.no_grad():
        truths = [[peer(torch.from_numpy(ids[None])).logits[0].log_softmax(-1) for ids in text] for text in texts]
    print("| Weights | MB | KL, news | KL, Python's manual | Same top token, news | The same, manual |")
    print("|---|--:|--:|--:|--:|--:|")
    for name in chosen:
        model = MODELS[name]()
        model.activations = options.activations
        divergences, agreements = zip(*map(partial(_judged, model), texts, truths), strict=True)
        cells = [f"{model.bytes_by_format().total() / 1e6:.0f}", *(f"{each:.4f}" for each in divergences)]
        print(f"| {name} | {' | '.join([*cells, *(f'{each:.1%}' for each in agreements)])} |", flush=True)


if __name__ == "__main__":
    main()
