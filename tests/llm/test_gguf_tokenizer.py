"""Tokenizers that are rebuilt from a GGUF file's keys."""

import json

import gguf
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from benchmarks.gguf_writing import Type, write_gguf
from clkern.llm.gguf_text import GgufText
from clkern.llm.opening import open_checkpoint, open_text
from clkern.llm.reply import Reply, Speller
from clkern.llm.settings import BadInput
from clkern.llm.text import Text
from clkern.llm.word_rules import WORD_RULES
from tests.llm.tiny_model import TEMPLATE, update
from tests.support import ROOT

HARD_TEXT = "It's 12345 o'clock,  café \N{SNOWMAN}\n\n\tx = y**2;<|im_end|> WE'LL see \N{GRINNING FACE} "
SAMPLE = HARD_TEXT + "camelCase नमस्ते a/\n/b <tool>  x\r\n" * 9 + (ROOT / "docs" / "transformers.md").read_text("utf-8")
NORMAL, UNKNOWN, CONTROL, USER_DEFINED, BYTE = 1, 2, 3, 4, 6


def text_of(path, queue, tokenizer=None):
    return open_text(open_checkpoint(str(path), queue), tokenizer and str(tokenizer))


def source_of(name="tiny", **keys):
    return GgufText("tiny", {"general.name": name, **{f"tokenizer.ggml.{key}": value for key, value in keys.items()}})


def sentence_piece(**changes):
    tokens = ["<unk>", "<s>", "</s>", "<|end|>", "<0xC3>", "<0xA9>", "▁", "a", "b", "c", "ab", "bc", "▁a", "\udcc3"]
    types = [UNKNOWN, CONTROL, CONTROL, USER_DEFINED, BYTE, BYTE, *[NORMAL] * 8]
    keys = {"model": "llama", "tokens": tokens, "token_type": types, "scores": [*[0.0] * 10, -2.0, -1.0, -3.0, 0.0]}
    return source_of(**keys | changes).tokenizer()


def test_a_gguf_file_without_a_tokenizer_takes_another(folder, queue):
    path = write_gguf(folder, folder / "tiny.gguf", Type.F16)
    with pytest.raises(BadInput, match=r"tokenizer.ggml.model 'none'.*--tokenizer"):
        text_of(path, queue)
    update(folder / "tokenizer_config.json", eos_token="w9")
    text = text_of(path, queue, tokenizer=folder)
    assert (text.encode("w3 w4"), text.template.source, text.stop_tokens) == ([3, 4], TEMPLATE, [9])


def test_a_gguf_file_brings_its_tokenizer_template_and_end_token(folder, queue):
    original = Tokenizer(models.BPE())
    original.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(vocab_size=56, special_tokens=["<|im_end|>"], show_progress=False)
    original.train_from_iterator([HARD_TEXT], trainer)
    original.save(str(folder / "tokenizer.json"))
    text = text_of(write_gguf(folder, folder / "tiny.gguf", Type.F16, words="gpt-2"), queue)
    assert (ids := text.encode(HARD_TEXT)) == original.encode(HARD_TEXT).ids
    assert "".join(map(Speller(text.tokenizer), ids)) == HARD_TEXT.replace("<|im_end|>", "")
    assert (text.template.source, text.stop_tokens) == (TEMPLATE, [0])


def test_sentence_piece_joins_by_score_and_falls_back_on_bytes():
    tokenizer = sentence_piece()
    encoded = tokenizer.encode("abc abé")
    assert encoded.tokens == ["<s>", "▁a", "bc", "▁", "ab", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(encoded.ids) == "abc abé"


@pytest.mark.parametrize(
    ("changes", "tokens"),
    [
        ({}, "<s> ▁a <|end|> ▁ ▁a"),
        ({"add_space_prefix": False, "add_bos_token": False}, "a <|end|> ▁a"),
        ({"name": "Phi 3.5 Mini Instruct"}, "<s> ▁a <|end|> ▁a"),
    ],
)
def test_sentence_pieces_spaces(changes, tokens):
    tokenizer = sentence_piece(**changes)
    assert [*map(tokenizer.id_to_token, tokenizer.encode("a<|end|> a").ids)] == tokens.split()


def test_a_completion_keeps_its_first_space_and_an_answer_does_not():
    text = Text(sentence_piece(), None, [], 14)
    for is_chat, expected in (False, " a"), (True, "a"):
        assert Reply(text, text.encode("b"), is_chat, [], 9, 9).add(text.tokenizer.token_to_id("▁a")) == expected


@pytest.mark.parametrize(
    ("control", "others", "endings"),
    [
        ("<eos> <start_of_turn>", "<end_of_turn> </s>", "<eos> <end_of_turn>"),
        ("</s> <|user|> <|end|> <|endoftext|>", "a", "</s> <|end|> <|endoftext|>"),
        ("<|return|> <|start|> <|end|> <|call|>", "a", "<|return|> <|call|>"),
    ],
    ids=["Gemma", "Phi-3", "gpt-oss"],
)
def test_end_tokens_are_known_by_their_text(control, others, endings):
    tokens, types = f"{control} {others}".split(), [CONTROL] * len(control.split()) + [NORMAL] * len(others.split())
    source = source_of(model="gpt2", tokens=tokens, token_type=types)
    assert [tokens[n] for n in source.stop_tokens(None)] == endings.split()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "gpt2", "pre": "unheard-of"}, "pre 'unheard-of'.*--tokenizer"),
        ({"scores": [0.0]}, "scores"),
        ({"token_type": [1]}, "token_type"),
        ({"tokens": "abc"}, "tokens"),
    ],
)
def test_keys_that_make_no_tokenizer(changes, message):
    with pytest.raises(BadInput, match=message):
        sentence_piece(**changes)


def assert_as_llama_cpp(path, name="tiny", **keys):
    llama_cpp, writer = pytest.importorskip("llama_cpp"), gguf.GGUFWriter(path, "llama")
    writer.add_name(name)
    for key, value in keys.items():
        add = {list: writer.add_array, str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32}
        add[type(value)](f"tokenizer.ggml.{key}", value)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    settings = llama_cpp.llama_model_default_params()
    settings.vocab_only = True
    peer = llama_cpp._internals.LlamaModel(path_model=str(path), params=settings, verbose=False)
    assert source_of(name, **keys).tokenizer().encode(SAMPLE).ids == peer.tokenize(SAMPLE.encode(), True, True)


def trained(pre_tokenizer, special, **options):
    """Its tokens span words, so that a wrong split changes them."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(vocab_size=1500, special_tokens=special, show_progress=False, **options)
    tokenizer.train_from_iterator([SAMPLE[n : n + 200] for n in range(0, len(SAMPLE), 150)], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [" ".join(pair) for pair in model["merges"]]


@pytest.mark.slow
@pytest.mark.parametrize("rule", WORD_RULES)
def test_words_are_split_as_llama_cpp_splits_them(tmp_path, rule):
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokens, merges = trained(as_bytes, ["<|im_end|>", "<s>", "<tool>"], initial_alphabet=as_bytes.alphabet())
    keys = {
        "tokens": tokens,
        "merges": merges,
        "token_type": [CONTROL, CONTROL, USER_DEFINED] + [NORMAL] * (len(tokens) - 3),
    }
    assert_as_llama_cpp(tmp_path / "a.gguf", model="gpt2", pre=rule, bos_token_id=1, eos_token_id=0, **keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [{}, {"add_space_prefix": False}, {"name": "Phi3"}], ids=["Llama", "Gemma", "Phi-3"]
)
def test_sentence_piece_is_llama_cpps(tmp_path, changes):
    special = ["<unk>", "<s>", "</s>", "<|endoftext|>", "<|im_end|>", "<tool>", *(f"<0x{n:02X}>" for n in range(256))]
    tokens, _ = trained(pre_tokenizers.Metaspace(split=False), special, limit_alphabet=70)
    types = [UNKNOWN, *[CONTROL] * 4, USER_DEFINED, *[BYTE] * 256] + [NORMAL] * (len(tokens) - len(special))
    scores = [-float(n) for n in range(len(tokens))]
    assert_as_llama_cpp(tmp_path / "a.gguf", model="llama", tokens=tokens, token_type=types, scores=scores, **changes)


@pytest.mark.slow
def test_smollms_tokenizer_from_a_gguf_file(queue):
    from benchmarks import smollm

    rebuilt, original = text_of(smollm.gguf_file("135M", "Q4_0"), queue), text_of(smollm.name("135M"), queue)
    for prompt in SAMPLE, [{"role": "user", "content": HARD_TEXT}]:
        assert rebuilt.encode(prompt) == original.encode(prompt)
    assert set(original.stop_tokens) <= set(rebuilt.stop_tokens)
