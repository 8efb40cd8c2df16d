"""The language model's tokenizers and chat templates."""

import time

import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

import clkern as ck
from benchmarks.gguf_writing import Type, write_gguf
from tests.llm.tiny_model import TEMPLATE, update
from tests.support import ROOT

# isort: split
from clkern.llm import gguf_tokenizer
from clkern.llm.opening import open_checkpoint, open_text
from clkern.llm.settings import BadInput, Settings
from clkern.llm.text import Speller

HARD_TEXT = "It's 12345 o'clock,  café \N{SNOWMAN}\n\n\tx = y**2;<|im_end|> WE'LL see \N{GRINNING FACE} "


def text_of(path, queue, tokenizer=None):
    return open_text(open_checkpoint(str(path), queue), tokenizer and str(tokenizer))


def test_saved_truncation_and_padding_are_off(folder, queue):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=9)
    tokenizer.save(str(folder / "tokenizer.json"))
    assert text_of(folder, queue).encode("w3 w4 w5") == [3, 4, 5]


@pytest.mark.parametrize(
    "template",
    [
        "{% if strftime_now('%Y') == year %}w5{% endif %}".replace("year", repr(time.strftime("%Y"))),
        "{% generation %}w5{% endgeneration %}",
        "{% for n in [5, 6] %}w{{ n }} {% break %}{% endfor %}",
        "{% if tools is none %}w5{% endif %}",
        "{{ bos_token }}",
        [{"name": "tool_use", "template": "w6"}, {"name": "default", "template": "w5"}],
    ],
    ids=["strftime_now", "generation", "break", "tools", "special tokens", "list"],
)
def test_what_a_template_may_use(folder, queue, template):
    update(folder / "tokenizer_config.json", chat_template=template, bos_token={"content": "w5"})
    assert text_of(folder, queue).encode_chat([{"role": "user", "content": "w3"}]) == [5]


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
    assert "".join(map(Speller(text), ids)) == HARD_TEXT.replace("<|im_end|>", "")
    assert (text.template.source, text.stop_tokens) == (TEMPLATE, [0])


def test_sentence_piece_joins_by_score_and_falls_back_on_bytes():
    tokens = ["<unk>", "<s>", "<0xC3>", "<0xA9>", "▁", "a", "b", "c", "ab", "bc", "▁a"]
    keys = {"model": "llama", "tokens": tokens, "token_type": [2, 3, 6, 6, *[1] * 7], "bos_token_id": 1}
    keys["scores"] = [*[0.0] * 8, -2.0, -1.0, -3.0]
    tokenizer = gguf_tokenizer.tokenizer(Settings("tiny", {f"ggml.{key}": value for key, value in keys.items()}))
    encoded = tokenizer.encode("abc abé")
    assert encoded.tokens == ["<s>", "▁a", "bc", "▁", "ab", "<0xC3>", "<0xA9>"]
    assert tokenizer.decode(encoded.ids) == "abc abé"


@pytest.mark.slow
def test_smollms_tokenizer_from_a_gguf_file(queue):
    from benchmarks import smollm

    rebuilt, original = text_of(smollm.gguf_file("135M", "Q4_0"), queue), text_of(smollm.name("135M"), queue)
    messages = [{"role": "user", "content": HARD_TEXT}]
    assert rebuilt.encode(HARD_TEXT) == original.encode(HARD_TEXT)
    assert rebuilt.encode_chat(messages) == original.encode_chat(messages)
    assert set(original.stop_tokens) <= set(rebuilt.stop_tokens)


@pytest.mark.slow
@pytest.mark.parametrize("words", ["gpt-2", "smollm", "llama-bpe", "qwen2"])
def test_words_are_split_as_llama_cpp_splits_them(folder, queue, words):
    llama_cpp, sample = pytest.importorskip("llama_cpp"), HARD_TEXT + (ROOT / "docs" / "checkpoints.md").read_text()
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)  # so tokens span words
    options = {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet(), "special_tokens": ["<|im_end|>"]}
    trained.train_from_iterator(sample.splitlines(True), trainers.BpeTrainer(vocab_size=900, **options))
    trained.save(str(folder / "tokenizer.json"))
    update(folder / "config.json", vocab_size=900)
    path = write_gguf(folder, folder / "tiny.gguf", Type.F16, words)
    tokenizer = gguf_tokenizer.tokenizer(Settings("tiny", ck.load_gguf(path, queue)[1], "tokenizer."))
    peer = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
    assert tokenizer.encode(sample).ids == peer.tokenize(sample.encode(), add_bos=False, special=True)
