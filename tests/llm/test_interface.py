"""`clkern.llm`, as a program uses it."""

import re
from itertools import islice

import numpy as np
import pytest

import clkern as ck
from clkern import llm
from clkern.llm.generator import Generator
from tests.llm.tiny_hybrid import hybrid_logits, write_hybrid
from tests.llm.tiny_model import greedy, numpy_logits, spelt, tensors_of, update
from tests.support import ROOT, assert_close, run_python

PROMPT = [*range(3, 11)]


@pytest.fixture
def model(folder, queue):
    return llm.load(folder, weights="float16", queue=queue)


@pytest.fixture
def reads(monkeypatch):
    """The tokens of each prefill."""
    reads, read = [], Generator.read
    monkeypatch.setattr(Generator, "read", lambda self, ids, *place: reads.append(ids) or read(self, ids, *place))
    return reads


def ids_of(pieces):
    return [int(word[1:]) for word in "".join(pieces).split()]


def generated(model, prompt, count, **options):
    return ids_of(model.generate(spelt(prompt), max_new_tokens=count, **options))


def test_text_and_messages_are_encoded(model):
    assert model.encode("w3 w4") == [3, 4]
    assert model.encode([{"role": "user", "content": "w3 w4"}]) == [1, 3, 4, 2, 1]
    assert model.decode(np.array([3, 4])) == "w3 w4"


def test_logits_are_those_of_every_position(model, folder):
    reply = model.generate(spelt(PROMPT), max_new_tokens=6)
    first, ids = next(reply), [*range(20, 36)]
    logits = model.logits(ids)
    assert logits.dtype == np.float32
    assert_close(logits, numpy_logits(tensors_of(folder), ids), 2e-3)
    assert first + "".join(reply) == " " + spelt(greedy(folder, PROMPT, 6))


def test_a_reply_ends_at_an_end_token_a_stop_string_or_a_full_context(model, folder, queue):
    expected = greedy(folder, PROMPT, 33)
    assert generated(model, PROMPT, None) == expected
    stop = spelt(expected[2:4])[1:]
    assert "".join(model.generate(spelt(PROMPT), stop=stop)) == f" {spelt(expected)}".partition(stop)[0]
    update(folder / "generation_config.json", eos_token_id=expected[3])
    model = llm.load(folder, weights="float16", queue=queue)
    assert model.stop_tokens == [expected[3]]
    assert generated(model, PROMPT, 9) == expected[: expected.index(expected[3])]


def test_a_prompt_that_extends_the_last_reads_only_its_new_tokens(model, folder, reads):
    answer = generated(model, PROMPT, 4)
    for prompt in [*PROMPT, *answer, 7, 8], [*PROMPT, 50, 51], PROMPT:
        assert generated(model, prompt, 4) == greedy(folder, prompt, 4)
    assert reads == [PROMPT, [answer[-1], 7, 8], [50, 51], PROMPT[-1:]]


def test_a_reply_may_be_abandoned(model, folder):
    prompt = PROMPT + ids_of(islice(model.generate(spelt(PROMPT)), 3)) + [7]
    assert generated(model, prompt, 5) == greedy(folder, prompt, 5)


def test_replies_may_be_interleaved(model):
    calls = [(PROMPT, {}), ([3, 4, 20], {"temperature": 1, "seed": 5, "repetition_penalty": 1.5})]
    alone = [generated(model, prompt, 4, **options) for prompt, options in calls]
    steps = zip(*(model.generate(spelt(prompt), max_new_tokens=4, **options) for prompt, options in calls), strict=True)
    assert [*map(ids_of, zip(*steps, strict=True))] == alone


@pytest.mark.parametrize("method", ["read", "tokens"])
def test_an_interrupt_leaves_nothing_stale(model, folder, monkeypatch, method):
    def interrupted(*arguments, **options):
        original(*arguments, **options)
        raise KeyboardInterrupt

    original, earlier = getattr(Generator, method), model.generate(spelt(PROMPT), max_new_tokens=5)
    first = next(earlier)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Generator, method, interrupted)
        generated(model, [3, 4, *range(30, 40)], 4)
    assert ids_of([first, *earlier]) == greedy(folder, PROMPT, 5)


def test_a_recurrent_state_goes_on_or_goes_back_to_its_copy(tmp_path, rng, queue, reads, monkeypatch):
    def assert_reads(prompt, expected, count=3):
        reads.clear()
        answer = ids_of(islice(model.generate(spelt(prompt), max_new_tokens=3), count))
        logits = hybrid_logits(tensors_of(tmp_path), [*prompt, *answer[:-1]])
        assert (answer, reads) == (logits[len(prompt) - 1 :].argmax(axis=1).tolist(), expected)
        return [*prompt, *answer]

    def interrupted(self, then_step):
        tokens(self, then_step)
        raise KeyboardInterrupt

    model, tokens = llm.load(write_hybrid(tmp_path, rng), weights="float16", queue=queue), Generator.tokens
    ids = [*range(20, 40)]
    so_far = assert_reads(ids, [ids[:4], ids[4:]])
    so_far = assert_reads([*so_far, 7], [[so_far[-1], 7]], count=1)  # abandoned, with a step under way
    assert_reads([*so_far, 8, 9], [[8, 9]])
    assert_reads([*ids[:-2], 9], [[*ids[4:-2], 9]])  # as a template rewrites the end of the last prompt
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Generator, "tokens", interrupted)
        generated(model, ids, 3)
    assert_reads([*ids, 9, 9], [ids[4:6], [*ids[6:], 9, 9]])
    assert_reads([*ids[:5], 9], [[*ids[:5], 9]])
    assert_reads([*ids[:5], 9, 8, 7], [[*ids[:5], 9, 8, 7]])  # the copy was of other tokens


def test_the_cache_grows_with_the_text(model, folder, monkeypatch, reads):
    monkeypatch.setattr("clkern.llm.language_model._FIRST_CONTEXT", 16)
    for count in 4, 20, 4:
        assert generated(model, PROMPT, count) == greedy(folder, PROMPT, count)
    assert reads == [PROMPT, PROMPT, PROMPT[-1:]]


def test_longrope_keeps_its_short_frequencies_for_a_short_text(folder, queue):
    rope = {"rope_type": "longrope", "rope_theta": 500.0, "attention_factor": 1, "original_max_position_embeddings": 20}
    update(folder / "config.json", rope_parameters={**rope, "short_factor": [1] * 8, "long_factor": [9] * 8})
    model, expected = llm.load(folder, weights="float16", queue=queue), greedy(folder, PROMPT, 12)
    assert generated(model, PROMPT, 12) == expected != generated(model, PROMPT, 20)[:12]
    assert generated(model, PROMPT, 12) == expected


def test_sampling_follows_the_model_with_a_fresh_seed(model, folder, queue, tmp_path, monkeypatch):
    expected = generated(model, PROMPT, 30, temperature=2, top_k=50, seed=1)
    update(folder / "generation_config.json", do_sample=True, temperature=2)
    llm.load(folder, weights="float16", queue=queue).save(tmp_path / "saved.clkern")
    model, captures, capture = llm.load(tmp_path / "saved.clkern", queue=queue), [], ck.capture
    monkeypatch.setattr(ck, "capture", lambda queue: captures.append(queue) or capture(queue))
    assert generated(model, PROMPT, 30, seed=1) == expected
    assert generated(model, PROMPT, 30) != generated(model, PROMPT, 30)
    assert len(captures) == 1
    assert generated(model, PROMPT, 8, temperature=0) == greedy(folder, PROMPT, 8)


def test_an_int8_cache(folder, queue):
    ids, exact = [*range(20, 36)], llm.load(folder, weights="float16", queue=queue)
    logits = llm.load(folder, weights="float16", cache="int8", queue=queue).logits(ids)
    assert_close(logits, numpy_logits(tensors_of(folder), ids), 2e-2)
    assert not np.array_equal(logits, exact.logits(ids))


@pytest.mark.parametrize(
    "options",
    [{"weights": "int3"}, {"activations": "fp8"}, {"cache": "int4"}, {"context": 0}, {"context": 41}],
    ids=str,
)
def test_a_bad_argument_of_load(folder, options):
    with pytest.raises(ck.InvalidProblemError, match=f"^{next(iter(options))} is"):
        llm.load(folder, **options)


def test_bad_arguments_are_refused_at_the_call(model):
    bad = {"max_new_tokens": 0, "temperature": -1, "top_k": 1.5, "top_p": 0, "min_p": 2, "repetition_penalty": 0}
    for name, value in {**bad, "seed": "1", "stop": [""], "think": "no"}.items():
        with pytest.raises(ck.InvalidProblemError, match=f"^{name} "):
            model.generate("w3", **{name: value})
    for prompt, message in ("", "empty"), ([], "empty"), (["w3"], "a message is"), ("w3 " * 41, "41 tokens"):
        with pytest.raises(ck.InvalidProblemError, match=message):
            model.generate(prompt)
    for ids in [], [56], [-1], [1.0], [[1]], [1] * 41:
        with pytest.raises(ck.InvalidProblemError, match=r"^ids "):
            model.logits(ids)


def test_only_the_models_commands_import_it_and_a_missing_extra_is_named():
    done = run_python(
        """
        import sys
        sys.modules["tokenizers"] = None
        import clkern.cli
        assert not {"clkern.llm", "jinja2", "huggingface_hub"} & sys.modules.keys()
        assert clkern.cli.main(["chat"]) == 1
        from clkern import llm
        """
    )
    message = "clkern.llm needs tokenizers, from the extra `llm`: pip install 'clkern[llm]'\n"
    assert done.stderr.startswith(f"clkern: error: {message}") and done.stderr.endswith(f"MissingExtra: {message}")


@pytest.mark.slow
def test_the_manuals_sample():
    (sample,) = re.findall(
        r"^```py\n(.*?)^```", (ROOT / "docs/language-model.md").read_text(), re.MULTILINE | re.DOTALL
    )
    done = run_python(sample + "import sys; assert 'torch' not in sys.modules")
    assert done.returncode == 0 and "Paris" in done.stdout, done.stderr
