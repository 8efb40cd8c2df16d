"""Prefix caching: of each prompt, the model reads only what its cache does not hold yet."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from itertools import takewhile
from operator import eq

import pyopencl.array as cla

import clkern as ck
from clkern.llm.cache import RecurrentCache
from clkern.llm.generator import FEWEST, Generator
from clkern.llm.sampling import Sampling


class PrefixCache:
    """Knows which tokens are in the cache of a generator of one sequence.

    Ctrl-C may come between any two lines. So a fact about the cache is withdrawn before the work that changes it, and
    stated again after.

    Keys and values can be overwritten from any position, but a recurrent state cannot take a token back. A copy of it
    is therefore kept from just before each prompt's end, since that is where a chat template rewrites a past turn.
    """

    def __init__(self, generator: Generator) -> None:
        self.generator = generator
        self._held: list[int] = []  # the tokens whose keys and values are in the cache
        self._writer: object = None  # the call of `generate` that the cache has followed; None while it changes
        self._lock = threading.Lock()
        layers = generator.cache.layers
        self._states = [array for layer in layers if isinstance(layer, RecurrentCache) for array in layer]
        self._copies = [cla.empty_like(state) for state in self._states]
        self._copied_at = 0  # how many tokens of `_held` the copies have seen

    def generate(self, prompt: list[int], sampling: Sampling, count: int) -> Iterator[int]:
        """The `count` tokens after `prompt`. If another call takes the cache in between, this takes it back."""
        ids, this_call = [*prompt], object()
        for left in reversed(range(count)):
            with self._lock:
                writer, self._writer = self._writer, None
                if writer is not this_call:
                    self._start(ids, sampling, is_settled=writer is not None)
                (token,) = self.generator.tokens(then_step=left > 0)
                if left:
                    self._held.append(token)
                self._writer = this_call
            ids.append(token)
            yield token

    def _start(self, ids: list[int], sampling: Sampling, is_settled: bool) -> None:
        """`is_settled` says that the recurrent states have seen exactly the tokens that are held."""
        kept = sum(takewhile(bool, map(eq, self._held, ids[:-1])))  # the last token is read for its logits
        if self.generator.cache.rewind(kept) < kept and not (is_settled and kept == len(self._held)):
            kept = self._restore(kept)
        if kept < self._copied_at:
            self._copied_at = 0
        self._held = ids[:kept]
        if self._states and kept < (mark := len(ids) - FEWEST):
            self.generator.read(ids[kept:mark], kept)
            self._held, kept = ids[:mark], mark
            self._copied_at = 0
            for state, copy in zip(self._states, self._copies, strict=True):
                ck.copy(state, out=copy)
            self._copied_at = mark
        self.generator.start([ids], sampling, kept)
        self._held = [*ids]

    def _restore(self, shared: int) -> int:
        """Takes the recurrent states back to `shared` tokens or fewer, and gives that number."""
        if not 0 < self._copied_at <= shared:
            return 0  # a token at position 0 wipes them
        for state, copy in zip(self._states, self._copies, strict=True):
            ck.copy(copy, out=state)
        return self._copied_at
