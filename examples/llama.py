"""Runs a Llama-style language model on clkern alone, with greedy decoding.

python examples/llama.py --prompt "The capital of France is" --weights int4
"""

from __future__ import annotations

import argparse
import sys
import time
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pyopencl.array as cla
from llama_checkpoint import BadInput, Checkpoint

import clkern as ck

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHUNK = 256  # a prompt goes through the model in pieces of this many tokens


class Llama:
    """The weights, and a cache of keys and values for `context` tokens."""

    def __init__(self, queue: cl.CommandQueue, c: Checkpoint, weights: str, context: int, activations: str | None):
        self.queue, self.c, self.context, self.activations = queue, c, context, activations
        options = {} if weights == "float16" else {"group_size": 32, "scale_dtype": np.float16}
        self.weight_bytes = 0

        def upload(*tensors: np.ndarray):
            """Packs matrices that share an input as one, so that one launch serves them all."""
            array = cla.to_device(queue, np.concatenate(tensors))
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
                cache=cla.empty(queue, (2 * c.kv_heads, context, c.head_size), np.float16),  # keys, then values
            )
            for t in map(c.layer, range(c.layers))
        ]
        self.logits = cla.empty(queue, (1, c.vocabulary), np.float32)
        self.for_one_token = self.buffers(1)

    def buffers(self, tokens: int) -> SimpleNamespace:
        """The activations of `tokens` tokens, and their views by head. Slicing is slow, so it is done here, once."""
        c = self.c
        widths = c.width, c.width, (c.heads + 2 * c.kv_heads) * c.head_size, c.heads * c.head_size, c.mlp_width
        x, normed, qkv, mixed, hidden = (cla.empty(self.queue, (tokens, n), np.float32) for n in widths)
        heads, mixed_heads = (a.reshape(tokens, -1, c.head_size).transpose((1, 0, 2)) for a in (qkv, mixed))
        views = {"q": heads[: c.heads], "qk": heads[: -c.kv_heads], "kv": heads[c.heads :], "mixed_heads": mixed_heads}
        views |= {"last": x[-1:], "last_normed": normed[-1:]}
        return SimpleNamespace(x=x, normed=normed, qkv=qkv, mixed=mixed, hidden=hidden, **views)

    def forward(self, ids: cla.Array, position: int) -> cla.Array:
        """Adds the tokens `ids` to the cache at `position`, and returns the logits of the token after them."""
        c, activations, end = self.c, self.activations, position + len(ids)
        b = self.for_one_token if len(ids) == 1 else self.buffers(len(ids))
        residual, gate = {"x": b.x}, {"gate": b.hidden}
        cache = self.layers[0].cache
        new, keys, values = cache[:, position:end], cache[: c.kv_heads, :end], cache[c.kv_heads :, :end]

        ck.embedding(self.table, ids, out=b.x)
        for layer in self.layers:
            # Every layer's cache has one shape, so the same three views serve them all.
            for view in new, keys, values:
                view.base_data, view.events = layer.cache.base_data, layer.cache.events

            ck.rms_norm(b.x, layer.attention_norm, c.eps, out=b.normed)
            ck.linear(b.normed, layer.qkv, activations=activations, out=b.qkv)
            ck.rope(b.qk, position, theta=c.theta, out=b.qk)
            ck.copy(b.kv, out=new)
            ck.attention(b.q, keys, values, causal=True, out=b.mixed_heads)
            ck.linear(b.mixed, layer.out, activations=activations, epilogue="x + y", operands=residual, out=b.x)

            ck.rms_norm(b.x, layer.mlp_norm, c.eps, out=b.normed)
            ck.linear(b.normed, layer.gate, activations=activations, out=b.hidden)
            ck.linear(
                b.normed, layer.up, activations=activations, epilogue="silu(gate) * y", operands=gate, out=b.hidden
            )
            ck.linear(b.hidden, layer.down, activations=activations, epilogue="x + y", operands=residual, out=b.x)

        ck.rms_norm(b.last, self.norm, c.eps, out=b.last_normed)
        return ck.linear(b.last_normed, self.head, activations=activations, out=self.logits)

    def generate(self, prompt: list[int]) -> Iterator[int]:
        """The tokens that follow `prompt`, until the cache is full. Only they come back from the device."""
        for start in range(0, len(prompt), CHUNK):
            logits = self.forward(cla.to_device(self.queue, np.array(prompt[start : start + CHUNK], np.int64)), start)
        token = ck.reduce("argmax", logits, axis=-1)
        yield token.get().item()

        # The host enqueues each step while the device runs the one before. It hands a step over whole,
        # because a CPU device that is fed launch by launch falls asleep between them.
        on_the_way = deque()
        for position in range(len(prompt), self.context):
            enqueued = cl.UserEvent(self.queue.context)
            try:
                cl.enqueue_barrier(self.queue, wait_for=[enqueued])
                ck.reduce("argmax", self.forward(token, position), axis=-1, out=token)
                on_the_way.append(token.get_async())
            finally:
                enqueued.set_status(cl.command_execution_status.COMPLETE)
            while len(on_the_way) > (1 if position + 1 < self.context else 0):
                chosen, arrived = on_the_way.popleft()
                arrived.wait()
                yield chosen.item()


def run(options: argparse.Namespace) -> None:
    from tokenizers.decoders import DecodeStream

    began = time.perf_counter()
    checkpoint = Checkpoint(options.model)
    tokenizer = checkpoint.tokenizer()
    prompt = checkpoint.encode(tokenizer, options.prompt, options.chat)
    context = min(checkpoint.context, len(prompt) + options.max_new_tokens - 1)
    activations = None if options.weights == "float16" or options.float_activations else "int8"
    model = Llama(ck.default_queue(), checkpoint, options.weights, context, activations)

    text, times = DecodeStream(skip_special_tokens=True), []
    if not options.chat:
        print("".join(text.step(tokenizer, token) or "" for token in prompt), end="", flush=True)
    for token in model.generate(prompt):
        times.append(time.perf_counter())
        if token in checkpoint.stop_tokens:
            break
        print(text.step(tokenizer, token) or "", end="", flush=True)

    print(f"\n\n{options.weights} weights: {model.weight_bytes / 1e6:.1f} MB")
    print(f"first token: {times[0] - began:.2f} s, with loading and a prompt of {len(prompt)} tokens")
    if len(times) > 1:  # the median leaves out the one step that compiles the kernels for decoding
        print(f"decoding: {1 / np.median(np.diff(times)):.1f} tokens/s over {len(times)} tokens")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--prompt", default="The capital of France is")
    parser.add_argument("--max-new-tokens", type=int, default=64)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a folder, or a name on the Hugging Face hub")
    parser.add_argument("--weights", choices=["float16", "int4", "int8"], default="int8")
    parser.add_argument("--float-activations", action="store_true", help="do not quantize the inputs of products")
    parser.add_argument("--chat", action="store_true", help="put the prompt in the model's chat template")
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
