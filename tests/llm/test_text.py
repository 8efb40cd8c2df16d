"""What a folder says about text, chat templates, and the text of a reply."""

import json
import time

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from clkern.llm.chat_template import ChatTemplate
from clkern.llm.folder_text import FolderText
from clkern.llm.gguf_text import GgufText
from clkern.llm.opening import open_checkpoint, open_text
from clkern.llm.reply import Reply
from clkern.llm.sampling import GREEDY, Sampling
from clkern.llm.settings import BadInput
from clkern.llm.text import Text
from tests.llm.tiny_model import update

ASKED = [{"role": "user", "content": "w3"}]
HARMONY = ["<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>"]


def text_of(path, queue):
    return open_text(open_checkpoint(str(path), queue))


def bytes_tokenizer(*special):
    """Each byte is a token."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: n for n, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens([*special])
    return tokenizer


def test_saved_truncation_and_padding_are_off(folder, queue):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=9)
    tokenizer.save(str(folder / "tokenizer.json"))
    assert text_of(folder, queue).encode("w3 w4 w5") == [3, 4, 5]


@pytest.fixture
def listed_tokens(tmp_path):
    """A tokenizer's folder, in which only tokenizer_config.json knows two tokens."""
    bytes_tokenizer().save(str(tmp_path / "tokenizer.json"))
    listed = {
        "257": {"content": "<tool>", "special": False},
        "256": {"content": "<end>", "special": True, "rstrip": True},
    }
    update(tmp_path / "tokenizer_config.json", added_tokens_decoder=listed, eos_token="<end>")
    return tmp_path


def test_tokens_that_only_the_tokenizers_config_lists(listed_tokens):
    tokenizer = FolderText(listed_tokens).tokenizer()
    assert tokenizer.encode("<tool><end> ").ids == [257, 256]
    assert tokenizer.decode([257, 256]) == "<tool>"


@pytest.mark.slow
def test_a_folders_tokens_and_chat_are_those_of_transformers(listed_tokens):
    transformers = pytest.importorskip("transformers")
    template = """{% for m in messages %}
      {% if m.role == 'tool' %}{% continue %}{% endif %}
      {{- loop.index ~ '/' ~ loop.length ~ ('!' if loop.last) }} {{ m | tojson(indent=2) }}{{ m.content[::-1] * 2 }}
      {% generation %}{{ eos_token + '<tool>' }}{% endgeneration %}
    {% endfor %}
    {{ messages | selectattr('role', 'eq', 'user') | map(attribute='content') | join('é') }}{{ enable_thinking }}"""
    (listed_tokens / "chat_template.jinja").write_text(template, "utf-8")
    messages = [{"role": role, "content": "<b> 'é'\n"} for role in ("system", "tool", "user", "assistant", "user")]
    source, peer = FolderText(listed_tokens), transformers.PreTrainedTokenizerFast.from_pretrained(listed_tokens)
    expected = peer.apply_chat_template(messages, add_generation_prompt=True, enable_thinking=False)["input_ids"]
    assert Text(source.tokenizer(), source.template(), [], 258).encode(messages, think=False) == expected


@pytest.mark.parametrize(
    ("config", "generation", "expected"),
    [
        ({}, {}, [256]),
        ({"eos_token_id": 1}, {}, [1, 256]),
        ({"text_config": {"eos_token_id": [1, 2]}}, {}, [1, 2, 256]),
        ({"eos_token_id": 1}, {"eos_token_id": [256, 3]}, [256, 3]),
    ],
)
def test_the_tokenizers_end_token_joins_those_of_the_configs(listed_tokens, config, generation, expected):
    update(listed_tokens / "config.json", **config)
    update(listed_tokens / "generation_config.json", **generation)
    source = FolderText(listed_tokens)
    assert source.stop_tokens(source.tokenizer()) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, GREEDY),
        ({"do_sample": True, "seed": 3}, Sampling(1, 50)),
        ({"do_sample": True, "temperature": 0.6, "top_k": 0, "top_p": 0.9, "min_p": None}, Sampling(0.6, None, 0.9)),
        (
            {"do_sample": False, "temperature": 0.6, "top_p": 0.9, "repetition_penalty": 1.1},
            Sampling(repetition_penalty=1.1),
        ),
    ],
)
def test_a_folders_sampling_settings(tmp_path, settings, expected):
    update(tmp_path / "generation_config.json", **settings)
    assert FolderText(tmp_path).sampling() == expected


def test_a_gguf_files_sampling_settings():
    keys = {"temp": 0.5, "top_k": 20, "top_p": 0.75, "min_p": 0.125, "penalty_repeat": 1.25}
    metadata = {f"general.sampling.{key}": value for key, value in keys.items()}
    assert GgufText("tiny", metadata).sampling() == Sampling(*keys.values())
    with pytest.raises(BadInput, match=r"general.sampling.top_p in tiny is 2"):
        GgufText("tiny", {"general.sampling.top_p": 2}).sampling()


@pytest.mark.parametrize(
    "template",
    [
        "{% if strftime_now('%Y') == year %}w5{% endif %}".replace("year", repr(time.strftime("%Y"))),
        "{% generation %}w5{% endgeneration %}",
        "{% for n in [5, 6] %}w{{ n }} {% break %}{% endfor %}",
        "{% if tools is none and '<é' | tojson == '\"<é\"' %}w5{% endif %}",
        "{% macro word(n) %}w{{ n + 1 }}{% endmacro %}{% set ns = namespace(n=2 ** 2) %}{{ word(ns.n) }}",
        "{{ bos_token }}",
        [{"name": "tool_use", "template": "w6"}, {"name": "default", "template": "w5"}],
    ],
    ids=["strftime_now", "generation", "break", "tojson", "macro", "special tokens", "list"],
)
def test_what_a_template_may_use(folder, queue, template):
    update(folder / "tokenizer_config.json", chat_template=template, bos_token={"content": "w5"})
    assert text_of(folder, queue).encode(ASKED) == [5]


def test_where_a_template_may_lie(folder, queue):
    update(folder / "tokenizer_config.json", chat_template=None)
    update(folder / "chat_template.json", chat_template="w5")
    assert text_of(folder, queue).encode(ASKED) == [5]
    (folder / "chat_template.jinja").write_bytes("w6\r\n{% if true %}\r\nw7{% endif %}".encode("utf-8-sig"))
    assert text_of(folder, queue).render(ASKED) == "w6\nw7"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "has not ended"),
        ("{% set s = 'x' * 99999 %}{% for a in s %}{% for b in s if false %}{% endfor %}{% endfor %}", "has not ended"),
        ("{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}", "has not ended"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "recursion"),
        ("{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}", "larger than"),
        ("{% set n = namespace(s='x') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}", "larger than"),
        ("{{ 'x' * 99999999999 }}", "larger than"),
        ("{{ 9 ** (9 ** 9) }}", "larger than"),
        ("{{ 'x' | center(99999999999) }}", "larger than"),
        ("{{ 'x'.ljust(99999999999) }}", "larger than"),
        ("{{ " + "(" * 9999 + ")" * 9999 + " }}", "recursion"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception('Roles must\nalternate') }}", "Roles must alternate$"),
        ("{% if %}", "Expected an expression"),
        ("caf\udce9", "not valid UTF-8"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_a_template_that_cannot_end_well(source, message, monkeypatch):
    monkeypatch.setattr("clkern.llm.sandbox._SECONDS", 0.1 if message == "has not ended" else 5)
    with pytest.raises(BadInput, match=message):
        ChatTemplate(source, {}).render(ASKED)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("chat_template.jinja", b"caf\xe9", "not valid UTF-8"),
        ("tokenizer_config.json", b'{"chat_template": "caf\xe9"}', "utf-8"),
        ("tokenizer_config.json", b'{"added_tokens_decoder": {"1": 2}}', "added_tokens_decoder"),
        ("generation_config.json", b'{"temperature": "hot"}', "temperature in generation_config.json is 'hot'"),
        ("generation_config.json", b'{"eos_token_id": "w2"}', "eos_token_id 'w2'"),
        *(
            (name, b'{"a":' + b"[" * 100_000, "nested too deeply")
            for name in ("config.json", "special_tokens_map.json")
        ),
        ("tokenizer.json", b'{"model":' + b"[" * 100_000, "cannot read .*tokenizer.json"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file(folder, queue, name, content, message):
    (folder / name).write_bytes(content)
    with pytest.raises(BadInput, match=message):
        text_of(folder, queue)


def reply_to(prompt, written, special=(), stops=(), is_chat=True, max_new_tokens=999):
    """The pieces that are shown when a model writes `written`, and why they end."""
    tokenizer = bytes_tokenizer("<eos>", *special)
    reply = Reply(Text(tokenizer, None, [256], 300), tokenizer.encode(prompt).ids, is_chat, stops, max_new_tokens, 999)
    pieces = [*reply.pieces(tokenizer.encode(written).ids)]
    assert "".join(pieces) == reply.text
    return pieces, reply.ending


@pytest.mark.parametrize(
    ("written", "stops", "pieces", "ending"),
    [
        ("aENDb", ["END"], ["a"], "stop string"),
        ("aENEND", ["END"], ["a", "EN"], "stop string"),
        ("aaab", ["aab"], ["a"], "stop string"),
        ("xabc", ["abcd", "bc"], ["x", "a"], "stop string"),
        ("aEN<eos>D", ["END"], ["a", "EN"], "end token"),
        ("é雪☃!", ["☃"], ["é", "雪"], "stop string"),
        ("a<mark>b", ["<mark>"], ["a"], "stop string"),
        ("a<mark>b<eos>", [], ["a", "b"], "end token"),
    ],
)
def test_no_part_of_a_stop_string_is_shown(written, stops, pieces, ending):
    assert reply_to("?", written, ["<mark>"], stops) == (pieces, ending)


def test_a_reply_that_is_cut_short_shows_what_it_held_back():
    assert reply_to("?", "aEND", stops=["END"], max_new_tokens=3) == (["a", "EN"], "max_new_tokens")
    assert reply_to("?", "a☃", max_new_tokens=3) == (["a", "\N{REPLACEMENT CHARACTER}"], "max_new_tokens")
    assert reply_to("?" * 998, "abc") == (["a", "b"], "context")


def test_thoughts_stand_between_the_same_tags_in_every_format():
    harmony = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Yes.<eos>"
    for prompt, written, special in [
        ("?", "<think>\nHm.\n</think>\n\nYes.<eos>", []),
        ("?<think>\n", "Hm.\n</think>\n\nYes.<eos>", ["<think>", "</think>"]),
        ("?<|start|>assistant", harmony, HARMONY),
    ]:
        assert "".join(reply_to(prompt, written, special)[0]) == "<think>\nHm.\n</think>\n\nYes."


def test_harmony_without_its_headers_is_plain_text():
    assert "".join(reply_to("?", "Yes.<eos>", HARMONY, is_chat=False)[0]) == "Yes."
    assert "".join(reply_to("?<|start|>assistant", "<|channel|>final<|message|>Yes.<eos>", HARMONY)[0]) == "Yes."


def test_harmonys_template_gets_past_answers_without_their_thoughts():
    text = Text(bytes_tokenizer(*HARMONY), ChatTemplate("{{ messages | tojson }}{{ reasoning_effort }}", {}), [], 300)
    messages = [{"role": "assistant", "content": "<think>\nHm.\n</think>\n\nYes."}, *ASKED]
    assert text.render(messages, think=False) == json.dumps([{"role": "assistant", "content": "Yes."}, *ASKED]) + "low"
