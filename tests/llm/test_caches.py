"""The int8 cache, and a hybrid's recurrent one."""

from itertools import islice

import numpy as np
import pytest

import clkern as ck
from benchmarks.gguf_writing import Type, write_gguf
from clkern.llm.generator import Generator
from clkern.llm.prefix_cache import PrefixCache
from clkern.llm.sampling import GREEDY
from clkern.llm.settings import BadInput
from tests.llm.tiny_hybrid import hybrid_logits, write_hybrid
from tests.llm.tiny_model import assert_logits, loaded, numpy_logits, tensors_of
from tests.support import assert_close

IDS = [*range(3, 15)]
FLOAT_CACHE, INT8_CACHE = 2e-3, 2e-2  # int8 has steps of 1/127


@pytest.mark.parametrize("device", ["queue", pytest.param("gpu_queue", marks=pytest.mark.slow)])
def test_an_int8_cache(request, folder, device):
    generator = Generator(loaded(folder, request.getfixturevalue(device)), 20, cache="int8")
    assert {layer.both.dtype for layer in generator.cache.layers} == {np.dtype(np.int8)}
    tokens = [*islice(generator.generate(IDS), 6)]
    expected = numpy_logits(tensors_of(folder), IDS + tokens)
    assert tokens == expected[len(IDS) - 1 : -1].argmax(axis=1).tolist()
    assert_close(ck.to_host(generator.read(tokens[-1:], len(IDS) + 5)), expected[-1:], INT8_CACHE)


def test_an_unknown_type_of_cache(folder, queue):
    with pytest.raises(BadInput, match="cache is 'int4'"):
        Generator(loaded(folder, queue), 20, cache="int4")


@pytest.fixture
def hybrid(tmp_path, rng):
    return write_hybrid(tmp_path, rng)


def assert_greedy(hybrid, prompt, tokens):
    logits = hybrid_logits(tensors_of(hybrid), [*prompt, *tokens[:-1]])
    assert [*tokens] == logits[len(prompt) - 1 :].argmax(axis=1).tolist()


@pytest.mark.parametrize("kind", ["folder", pytest.param("gguf", marks=pytest.mark.slow)])
def test_a_hybrid_mixture(hybrid, queue, kind):
    path = hybrid if kind == "folder" else write_gguf(hybrid, hybrid / "tiny.gguf", Type.F16)
    assert_logits(loaded(path, queue), IDS, 8, hybrid_logits(tensors_of(hybrid), IDS), FLOAT_CACHE)


@pytest.mark.parametrize("kept", [0, 3, 12, 14, 17])
def test_a_recurrent_state_holds_no_trace_of_tokens_that_were_taken_back(hybrid, queue, kept):
    cache = PrefixCache(Generator(loaded(hybrid, queue), 40))
    assert_greedy(hybrid, IDS, first := [*cache.generate(IDS, GREEDY, 5)])
    prompt = [*(IDS + first)[:kept], 40, 41]
    assert_greedy(hybrid, prompt, [*cache.generate(prompt, GREEDY, 5)])


@pytest.mark.slow
def test_a_hybrid_reads_prompts_in_chunks_and_decodes_them_together(hybrid, queue):
    prompts = [[*range(30)], [7], IDS]
    steps = [*islice(Generator(loaded(hybrid, queue), 40, batch=3, chunk=16).generate_batch(prompts), 5)]
    for prompt, tokens in zip(prompts, zip(*steps, strict=True), strict=True):
        assert_greedy(hybrid, prompt, tokens)
