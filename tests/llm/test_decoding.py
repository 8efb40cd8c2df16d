"""The language model's graph: batches and sampling."""

import numpy as np
import pytest

import clkern as ck
from clkern.calls.cache import plans
from clkern.llm.generator import Generator
from clkern.llm.sampling import Sampling
from tests.llm.tiny_model import WORDS, assert_logits, greedy, loaded, numpy_logits, tensors_of
from tests.support import queue_as

PROMPT = [*range(3, 11)]


@pytest.fixture
def model(folder, queue):
    return loaded(folder, queue)


@pytest.mark.parametrize(("length", "chunk"), [(17, 8), (5, 1)])
def test_a_prompt_in_pieces_decodes_until_the_cache_is_full(model, folder, length, chunk):
    assert [*Generator(model, length + 3, chunk=chunk).generate([*range(length)])] == greedy(folder, range(length), 4)


@pytest.mark.parametrize(("length", "context"), [(2, 20), (5, 7), (5, 5), (15, 20)])
def test_the_padding_of_a_short_prompt_is_never_seen(model, folder, length, context):
    assert [*Generator(model, context).generate([*range(length)])] == greedy(
        folder, range(length), context - length + 1
    )


def test_prompts_of_different_lengths_decode_as_they_do_alone(model, folder):
    prompts = [PROMPT, [7], [*range(20, 36)]]
    steps = [*Generator(model, 20, batch=3).generate_batch(prompts)]
    for prompt, tokens in zip(prompts, zip(*steps, strict=True), strict=True):
        assert [*tokens] == greedy(folder, prompt, 21 - len(prompt)) + [None] * (len(prompt) - 1)


@pytest.mark.parametrize(
    ("weights", "activations", "tolerance"),
    [("float16", None, 2e-3), pytest.param("int8", "int8", 4e-2, marks=pytest.mark.slow)],
)
def test_the_gpu_schedules_give_the_references_logits(folder, gpu_queue, weights, activations, tolerance):
    ids, gpu_queue = [*range(3, 23)], queue_as(gpu_queue)  # a context of its own holds no other test's plans
    expected = numpy_logits(tensors_of(folder), ids)
    assert_logits(loaded(folder, gpu_queue, weights, activations), ids, 18, expected, tolerance)
    used = {plan.schedule.config["schedule"] for plan in plans.values() if plan.target.context == gpu_queue.context}
    assert "staged" in used and "registers" not in used


def test_the_gpu_schedules_decode_by_a_graph(folder, gpu_queue):
    assert [*Generator(loaded(folder, gpu_queue), 20, chunk=1).generate(PROMPT)] == greedy(folder, PROMPT, 13)


def test_a_layer_takes_seven_launches_at_most_on_a_gpu(folder, gpu_queue):
    model = loaded(folder, gpu_queue, "int4", "int8")
    cache = Generator(model, 20, batch=2).cache
    ids, positions = (ck.to_device(np.zeros((2, 1), np.int64), gpu_queue) for _ in range(2))
    with ck.capture(gpu_queue) as graph:
        model.states(ids, positions, cache)
    assert graph.launches <= 2 + 7 * len(model.layers)  # the lengths and the embedding come first


def sampled(model, **options):
    return [*Generator(model, 40, sampling=Sampling(**options)).generate(PROMPT)]


def test_a_seed_gives_one_text(model):
    assert sampled(model, temperature=1, seed=1) == sampled(model, temperature=1, seed=1)
    assert sampled(model, temperature=1, seed=1) != sampled(model, temperature=1, seed=2)


@pytest.mark.parametrize("options", [{"top_k": 1}, {"top_p": 1e-3}, {"temperature": 1e-6}, {"temperature": 0}], ids=str)
def test_the_narrowest_sampling_is_greedy(model, folder, options):
    assert sampled(model, **options)[:8] == greedy(folder, PROMPT, 8)


def test_each_replay_draws_anew_among_the_top_k(model, folder):
    tokens = sampled(model, temperature=100, top_k=3)
    logits = numpy_logits(tensors_of(folder), PROMPT + tokens[:-1])[len(PROMPT) - 1 :]
    ranks = (logits > logits[np.arange(len(tokens)), tokens, None]).sum(axis=1)
    assert set(ranks[1:].tolist()) == {0, 1, 2}


def test_top_p_keeps_the_head_of_the_tempered_distribution(model, folder):
    tokens = sampled(model, temperature=0.7, top_p=0.5)
    shares = np.exp(numpy_logits(tensors_of(folder), PROMPT + tokens[:-1])[len(PROMPT) - 1 :] / 0.7)
    ahead = (shares * (shares > shares[np.arange(len(tokens)), tokens, None])).sum(axis=1) / shares.sum(axis=1)
    assert 0.3 < ahead.max() < 0.5


def test_equal_prompts_in_a_batch_draw_apart(model):
    steps = [*Generator(model, 20, batch=3, sampling=Sampling(temperature=1)).generate_batch([PROMPT] * 3)]
    assert len(set(zip(*steps, strict=True))) == 3
    assert all(0 <= token < WORDS for step in steps for token in step)


def test_min_p_drops_the_unlikely_tokens(model, folder):
    tokens = sampled(model, min_p=0.3)
    logits = numpy_logits(tensors_of(folder), PROMPT + tokens[:-1])[len(PROMPT) - 1 :]
    shares = np.exp(logits[np.arange(len(tokens)), tokens] - logits.max(axis=1))
    assert 0.3 < shares.min() < 0.5


@pytest.mark.parametrize("penalty", [1.5, 0.5])
def test_the_repetition_penalty_counts_the_prompt_and_the_reply(model, folder, penalty):
    prompts, tensors = [PROMPT, [7, 8]], tensors_of(folder)
    steps = [*Generator(model, 20, batch=2, sampling=Sampling(repetition_penalty=penalty)).generate_batch(prompts)]
    for n, prompt in enumerate(prompts):
        ids = [*prompt]
        for _ in range(12):
            logits = numpy_logits(tensors, ids)[-1]
            logits[ids] = np.where(logits[ids] < 0, logits[ids] * penalty, logits[ids] / penalty)
            ids.append(int(logits.argmax()))
        assert [step[n] for step in steps[:12]] == ids[len(prompt) :] != greedy(folder, prompt, 12)
