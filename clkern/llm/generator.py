"""Prefills the KV caches with prompts, and then decodes by replaying one graph."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pyopencl as cl
import pyopencl.array as cla

import clkern as ck
from clkern.llm.cache import Cache
from clkern.llm.model import Model
from clkern.llm.sampling import GREEDY, Sampler, Sampling
from clkern.llm.settings import BadInput

CHUNK = 256  # prefill takes a prompt in chunks of at most this many tokens
FEWEST = 16  # shorter prompts are padded to this, as each smaller count would build kernels of its own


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
        queue, vocabulary = model.queue, model.architecture.vocabulary
        try:
            self.cache = Cache.empty(queue, model.architecture, batch, context, cache)
        except cl.Error as error:
            raise BadInput(f"no room for {batch} x {context} tokens of cache; lower the context ({error})") from None
        # What changes from one step of decoding to the next lives on the device, so one graph serves them all.
        self._tokens, self._positions = (cla.empty(queue, (batch, 1), np.int64) for _ in range(2))
        self._logits = cla.empty(queue, (batch, vocabulary), np.float32)
        self._sampler = Sampler(queue, batch, vocabulary)
        self._graphs: dict[Sampling, ck.Graph] = {}  # only the last one is kept

    def states(self, ids: list[int], position: int = 0, sequence: int = 0) -> Iterator[cla.Array]:
        """Puts `ids` in one sequence's cache from `position` on. Gives each chunk's hidden states, `[1, T, width]`."""
        queue, cache = self.model.queue, self.cache.of_sequence(sequence)
        # A short prompt is padded, and a long one cut into equal chunks. Later tokens overwrite the padding's cache
        # entries before any query can attend to them.
        least = min(FEWEST, self.context - position) if len(ids) > 1 and self.chunk >= FEWEST else 1
        count = max(len(ids), least)
        padding = count - len(ids)  # only a prompt of one chunk has any
        both = np.array([np.resize(ids, count), range(position, position + count)], np.int64)[:, None]
        for chunk, positions in np.array_split(both, math.ceil(count / self.chunk), axis=2):
            states = self.model.states(ck.to_device(chunk, queue), ck.to_device(positions, queue), cache, padding)
            yield states[:, : chunk.shape[1] - padding]

    def read(self, ids: list[int], position: int = 0, sequence: int = 0) -> cla.Array:
        """As `states`, but gives the logits `[1, V]` of the token after `ids`."""
        for states in self.states(ids, position, sequence):
            last = states[:, -1]
        return self.model.logits(last, out=self._logits[sequence : sequence + 1])

    def start(self, prompts: Sequence[list[int]], sampling: Sampling, kept: int = 0) -> None:
        """Reads the prompts and chooses their next tokens. The first `kept` tokens of each are in its cache already."""
        self._positions.set(np.array([[len(prompt)] for prompt in prompts], np.int64))
        self._sampler.start(sampling, prompts)
        for n, prompt in enumerate(prompts):
            self.read(prompt[kept:], kept, n)
        self._sampler.choose(self._logits, self._positions, out=self._tokens)

    def tokens(self, then_step: bool) -> list[int]:
        """Each sequence's chosen token. With `then_step`, the device works on the next while the host handles this."""
        tokens, arrived = self._tokens.get_async()
        if then_step:
            self._step()
        arrived.wait()
        return [*tokens[:, 0].tolist()]

    def generate_batch(self, prompts: Sequence[list[int]]) -> Iterator[list[int | None]]:
        """At each step, the next token of every prompt, or None for one whose cache is full."""
        self.start(prompts, self.sampling)
        room = [self.context - len(prompt) for prompt in prompts]
        for count in range(max(room) + 1):
            tokens = self.tokens(then_step=0 < count < max(room))
            yield [token if count <= own else None for token, own in zip(tokens, room, strict=True)]
            if 0 == count < max(room):  # the first token is shown before the step's kernels are built
                self._step()

    def generate(self, prompt: list[int]) -> Iterator[int]:
        """The tokens that follow `prompt`, until the cache is full. Only they come back from the device."""
        return (token for (token,) in self.generate_batch([prompt]) if token is not None)

    def _step(self) -> None:
        """Reads the chosen tokens, and chooses the next. The first step is recorded, and the others replay it."""
        if graph := self._graphs.get(self._sampler.settings):
            graph()
            return
        with ck.capture(self.model.queue) as graph:
            self.model.logits(self.model.states(self._tokens, self._positions, self.cache)[:, -1], out=self._logits)
            ck.elementwise("position + 1", {"position": self._positions}, out=self._positions)
            self._sampler.choose(self._logits, self._positions, out=self._tokens)
        self._graphs = {self._sampler.settings: graph}
