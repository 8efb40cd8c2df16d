"""Prefills the KV caches with prompts, and then decodes by replaying one graph."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import clkern as ck
from clkern.llm.cache import Cache
from clkern.llm.model import Model
from clkern.llm.sampling import GREEDY, Sampling
from clkern.llm.settings import BadInput

CHUNK = 256  # prefill takes a prompt in chunks of at most this many tokens
_FEWEST = 16  # shorter prompts are padded to this, as each smaller count would build kernels of its own


class Generator:
    """Holds the keys and values of `batch` sequences of up to `context` tokens."""

    def __init__(
        self,
        model: Model,
        context: int,
        batch: int = 1,
        sampling: Sampling = GREEDY,
        chunk: int = CHUNK,
        cache: str = "float16",
    ) -> None:
        self.model, self.context, self.sampling, self.chunk = model, context, sampling, chunk
        try:
            self.cache = Cache.empty(model.queue, model.architecture, batch, context, cache)
        except cl.Error as error:
            raise BadInput(f"no room for {batch} x {context} tokens of cache; lower --context ({error})") from None
        # What changes from one step of decoding to the next lives on the device, so one graph serves them all.
        self._tokens, self._positions = (cla.empty(model.queue, (batch, 1), np.int64) for _ in range(2))
        self._logits = cla.empty(model.queue, (batch, model.architecture.vocabulary), np.float32)
        self._graph: ck.Graph | None = None

    def read(self, ids: list[int], position: int = 0, sequence: int = 0) -> cla.Array:
        """Puts `ids` in one sequence's cache from `position` on. Gives the logits `[1, V]` of the token after them."""
        queue, cache = self.model.queue, self.cache.of_sequence(sequence)
        # A short prompt is padded, and a long one cut into equal chunks. Later tokens overwrite the padding's cache
        # entries before any query can attend to them.
        least = min(_FEWEST, self.context - position) if len(ids) > 1 and self.chunk >= _FEWEST else 1
        count = max(len(ids), least)
        both = np.array([np.resize(ids, count), range(position, position + count)], np.int64)[:, None]
        for chunk, positions in np.array_split(both, math.ceil(count / self.chunk), axis=2):
            padding = count - len(ids)  # only a prompt of one chunk has any
            states = self.model.states(ck.to_device(chunk, queue), ck.to_device(positions, queue), cache, padding)
        return self.model.logits(states[:, len(ids) - count - 1], out=self._logits[sequence : sequence + 1])

    def generate_batch(self, prompts: list[list[int]], kept: int = 0) -> Iterator[list[int | None]]:
        """At each step, the next token of every prompt, or None for one whose cache is full.

        The first `kept` tokens of each prompt are in its cache already.
        """
        self._positions.set(np.array([[len(prompt)] for prompt in prompts], np.int64))
        kept = self.cache.rewind(kept)  # a recurrent state may have to read some of them again
        for n, prompt in enumerate(prompts):
            self.read(prompt[kept:], kept, n)
        self._choose()
        room = [self.context - len(prompt) for prompt in prompts]
        for count in range(max(room) + 1):
            tokens, arrived = self._tokens.get_async()
            if 0 < count < max(room):  # the device works on the next token while the host handles this one
                self._step()
            arrived.wait()
            yield [token if count <= own else None for token, own in zip(tokens[:, 0].tolist(), room, strict=True)]
            if 0 == count < max(room):  # the first token is shown before the step's kernels are built
                self._step()

    def generate(self, prompt: list[int], kept: int = 0) -> Iterator[int]:
        """The tokens that follow `prompt`, until the cache is full. Only they come back from the device."""
        return (token for (token,) in self.generate_batch([prompt], kept))

    def _step(self) -> None:
        """Takes every sequence one token further. The first step is recorded, and the others replay it."""
        if self._graph:
            self._graph()
            return
        with ck.capture(self.model.queue) as graph:
            self.model.logits(self.model.states(self._tokens, self._positions, self.cache)[:, -1], out=self._logits)
            ck.elementwise("position + 1", {"position": self._positions}, out=self._positions)
            self._choose()
        self._graph = graph

    def _choose(self) -> None:
        self.sampling.choose(self._logits, self._positions[:, 0], out=self._tokens[:, 0])
