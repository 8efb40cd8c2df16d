"""Runs a Llama-style language model on clkern alone.

python examples/llama.py --prompt "The capital of France is" --weights int4
"""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Iterator
from functools import partial
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from llama_checkpoint import BadInput, Checkpoint
from llama_sampling import GREEDY, Sampling

import clkern as ck

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEFAULT_PROMPT = "The capital of France is"
CHUNK = 256  # a prompt goes through the model in pieces of this many tokens


class Llama:
    """The weights, and a cache of keys and values for `batch` sequences of `context` tokens."""

    def __init__(
        self, queue: cl.CommandQueue, c: Checkpoint, weights: str, context: int, activations: str | None, batch: int = 1
    ):
        self.queue, self.c, self.context, self.activations, self.batch = queue, c, context, activations, batch
        options = {} if weights == "float16" else {"group_size": 32, "scale_dtype": np.float16}
        self.weight_bytes = 0

        def upload(*tensors: np.ndarray):
            """Packs matrices that share an input as one, so that one launch serves them all."""
            array = ck.to_device(np.concatenate(tensors), queue)
            weight = ck.pack_weight(array, weights, **options) if array.ndim == 2 else array
            self.weight_bytes += weight.nbytes
            return weight

        self.table = upload(c.tensor("model.embed_tokens.weight", c.vocabulary, c.width))
        self.head = self.table if c.is_tied else upload(c.tensor("lm_head.weight", c.vocabulary, c.width))
        self.norm = upload(c.tensor("model.norm.weight", c.width))
        self.layers = [
            SimpleNamespace(
                attention_norm=upload(t["input_layernorm"]),
                qkv=upload(t["q_proj"], t["k_proj"], t["v_proj"]),
                out=upload(t["o_proj"]),
                mlp_norm=upload(t["post_attention_layernorm"]),
                gate=upload(t["gate_proj"]),
                up=upload(t["up_proj"]),
                down=upload(t["down_proj"]),
                cache=cla.empty(queue, (batch, 2 * c.kv_heads, context, c.head_size), np.float16),  # keys, then values
            )
            for t in map(c.layer, range(c.layers))
        ]
        # The views of the caches for each sequence alone, and for all together. Slicing is slow, so it is done once.
        self.own_caches = [self.cache_views(slice(n, n + 1)) for n in range(batch)]
        self.all_caches = self.cache_views(slice(batch)) if batch > 1 else self.own_caches[0]
        # What changes from one step of decoding to the next lives on the device, so one graph serves them all.
        self.tokens, self.positions = (cla.empty(queue, (batch, 1), np.int64) for _ in range(2))
        self.steps: dict[Sampling, ck.Graph] = {}

    def cache_views(self, sequences: slice) -> list[tuple[cla.Array, cla.Array, cla.Array]]:
        caches, heads = (layer.cache[sequences] for layer in self.layers), self.c.kv_heads
        return [(cache, cache[:, :heads], cache[:, heads:]) for cache in caches]

    def logits(self, ids: cla.Array, positions: cla.Array, caches: list) -> cla.Array:
        """Adds the tokens `ids[B, T]` to the caches at `positions[B, T]`. Gives the logits of each row's next token."""
        c, (batch, tokens) = self.c, ids.shape
        widths = c.width, (c.heads + 2 * c.kv_heads) * c.head_size, c.heads * c.head_size, c.mlp_width
        normed, qkv, mixed, hidden = (cla.empty(self.queue, (batch, tokens, n), np.float32) for n in widths)
        heads, mixed_heads = (a.reshape(batch, tokens, -1, c.head_size).transpose((0, 2, 1, 3)) for a in (qkv, mixed))
        q, qk, kv = heads[:, : c.heads], heads[:, : -c.kv_heads], heads[:, c.heads :]
        starts, places = positions[:, :1], positions.reshape(batch, 1, tokens, 1)
        lengths = ck.elementwise("last + 1", {"last": positions[:, -1]})
        linear = partial(ck.linear, activations=self.activations)

        x = ck.embedding(self.table, ids)
        for layer, (cache, keys, values) in zip(self.layers, caches, strict=True):
            ck.rms_norm(x, layer.attention_norm, c.eps, out=normed)
            linear(normed, layer.qkv, out=qkv)
            ck.rope(qk, starts, theta=c.theta, out=qk)
            ck.put_along_axis(cache, places, kv, axis=2)
            ck.attention(q, keys, values, causal=True, lengths=lengths, out=mixed_heads)
            linear(mixed, layer.out, epilogue="x + y", operands={"x": x}, out=x)

            ck.rms_norm(x, layer.mlp_norm, c.eps, out=normed)
            linear(normed, layer.gate, out=hidden)
            linear(normed, layer.up, epilogue="silu(gate) * y", operands={"gate": hidden}, out=hidden)
            linear(hidden, layer.down, epilogue="x + y", operands={"x": x}, out=x)
        return linear(ck.rms_norm(x[:, -1], self.norm, c.eps), self.head)

    def forward(self, ids: cla.Array, position: int, sequence: int = 0) -> cla.Array:
        """The same for the tokens `ids[T]` of one sequence, from `position` on."""
        positions = ck.to_device(position + np.arange(len(ids))[None], self.queue)
        return self.logits(ids.reshape(1, -1), positions, self.own_caches[sequence])

    def read(self, prompts: list[list[int]], sampling: Sampling) -> None:
        """Fills the caches from the prompts, and chooses the token that follows each."""
        self.positions.set(np.array([[len(prompt)] for prompt in prompts], np.int64))
        for n, prompt in enumerate(prompts):
            for start in range(0, len(prompt), CHUNK):
                ids = ck.to_device(np.array(prompt[start : start + CHUNK], np.int64), self.queue)
                logits = self.forward(ids, start, n)
            sampling.choose(logits, self.positions[n], n, out=self.tokens[n])

    def step(self, sampling: Sampling) -> None:
        """Takes every sequence one token further. The first step is recorded, and the others replay it."""
        if sampling in self.steps:
            self.steps[sampling]()
            return
        with ck.capture(self.queue) as graph:
            logits = self.logits(self.tokens, self.positions, self.all_caches)
            ck.elementwise("position + 1", {"position": self.positions}, out=self.positions)
            sampling.choose(logits, self.positions[:, 0], 0, out=self.tokens[:, 0])
        self.steps[sampling] = graph

    def generate_batch(self, prompts: list[list[int]], sampling: Sampling = GREEDY) -> Iterator[list[int | None]]:
        """At each step, the next token of every prompt, or None for one whose cache is full."""
        self.read(prompts, sampling)
        room = [self.context - len(prompt) for prompt in prompts]
        for count in range(max(room) + 1):
            tokens, arrived = self.tokens.get_async()
            if 0 < count < max(room):  # the device works on the next token while the host handles this one
                self.step(sampling)
            arrived.wait()
            yield [token if count <= own else None for token, own in zip(tokens[:, 0].tolist(), room, strict=True)]
            if 0 == count < max(room):  # the first token is shown before the step's kernels are built
                self.step(sampling)

    def generate(self, prompt: list[int], sampling: Sampling = GREEDY) -> Iterator[int]:
        """The tokens that follow `prompt`, until the cache is full. Only they come back from the device."""
        return (token for (token,) in self.generate_batch([prompt], sampling))


def run(options: argparse.Namespace) -> None:
    from tokenizers.decoders import DecodeStream

    began = time.perf_counter()
    sampling = Sampling(options.temperature, options.top_k, options.top_p, options.seed)
    checkpoint = Checkpoint(options.model)
    tokenizer = checkpoint.tokenizer()
    prompts = [checkpoint.encode(tokenizer, prompt, options.chat) for prompt in options.prompt or [DEFAULT_PROMPT]]
    context = min(checkpoint.context, max(map(len, prompts)) + options.max_new_tokens - 1)
    activations = None if options.weights == "float16" or options.float_activations else "int8"
    model = Llama(ck.default_queue(), checkpoint, options.weights, context, activations, len(prompts))

    # The first text appears as it is made, and the others when all have ended.
    decoders, texts = [DecodeStream(skip_special_tokens=True) for _ in prompts], [[] for _ in prompts]

    def show(n: int, token: int) -> None:
        texts[n].append(decoders[n].step(tokenizer, token) or "")
        if n == 0:
            print(texts[0][-1], end="", flush=True)

    for n, prompt in enumerate(prompts):
        for token in [] if options.chat else prompt:
            show(n, token)
    running, times, counts = list(range(len(prompts))), [], []
    for tokens in islice(model.generate_batch(prompts, sampling), options.max_new_tokens):
        times.append(time.perf_counter())
        counts.append(len(running))
        running = [n for n in running if tokens[n] is not None and tokens[n] not in checkpoint.stop_tokens]
        if not running:
            break
        for n in running:
            show(n, tokens[n])
    for text in texts[1:]:
        print("\n\n" + "".join(text), end="")

    print(f"\n\n{options.weights} weights: {model.weight_bytes / 1e6:.1f} MB")
    print(f"first token: {times[0] - began:.2f} s, with loading and a prompt of {sum(map(len, prompts))} tokens")
    if len(times) > 1:  # the median leaves out the one step that compiles the kernels for decoding
        print(f"decoding: {np.mean(counts[1:]) / np.median(np.diff(times)):.1f} tokens/s over {sum(counts)} tokens")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--prompt", action="append", help="may be repeated, and the prompts are then decoded together")
    parser.add_argument("--max-new-tokens", type=int, default=64)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("--weights", choices=["float16", "int4", "int8"], default="int8")
    parser.add_argument("--float-activations", action="store_true", help="do not quantize the inputs of products")
    parser.add_argument("--chat", action="store_true", help="put the prompt in the model's chat template")
    parser.add_argument("--temperature", type=float, help="0 takes the likeliest token (default: 0, or 1 with --top-*)")
    parser.add_argument("--top-k", type=int, help="sample among this many of the likeliest tokens")
    parser.add_argument("--top-p", type=float, help="sample among the likeliest tokens that hold this much probability")
    parser.add_argument("--seed", type=int, default=0, help="the same seed samples the same text (default: 0)")
    options = parser.parse_args(arguments)
    try:
        if options.max_new_tokens < 1:
            raise BadInput(f"--max-new-tokens is {options.max_new_tokens}; expected 1 or more")
        run(options)
    except (BadInput, ck.ClkernError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {error}; it comes with the extra clkern[examples]")


if __name__ == "__main__":
    main()
