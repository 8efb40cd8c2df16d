"""How byte-level tokenizers split text into words, by the names that llama.cpp gives them in `tokenizer.ggml.pre`."""

from __future__ import annotations

from typing import NamedTuple


class WordRule(NamedTuple):
    patterns: tuple[str, ...]  # each splits the pieces that the one before has left
    keeps_known_words: bool = False  # a word that is a token is not put together by merges
    adds_start: bool = False  # where the file does not say
    is_composed: bool = False  # text is first brought to Unicode's form NFC


_CONTRACTION = r"'s|'t|'re|'ve|'m|'ll|'d"
_LEAD = r"[^\r\n\p{L}\p{N}]?"  # a space or a sign before a word
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = rf"{_CONTRACTION}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)|\s+"


def _by_letters(digits: str, letters: str = r"\p{L}") -> tuple[str]:
    return (rf"(?i:{_CONTRACTION})|{_LEAD}[{letters}]+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{_SPACES}",)


def _by_case(digits: str, suffix: str = "") -> tuple[str]:
    """A capital letter starts a new word."""
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{suffix}|{_LEAD}{_UPPER}+{_LOWER}*{suffix}"
    return (rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",)


_RULES = {
    "gpt-2 phi-2 mellum granite-docling": WordRule((_GPT2,)),
    "smollm starcoder refact": WordRule((_DIGIT, _GPT2)),
    "llama-bpe llama3 llama-v3 falcon3": WordRule(_by_letters(_THREE_DIGITS), keeps_known_words=True, adds_start=True),
    "dbrx smaug-bpe": WordRule(_by_letters(_THREE_DIGITS)),
    "qwen2 deepseek-r1-qwen": WordRule(_by_letters(_DIGIT), is_composed=True),
    "qwen35": WordRule(_by_letters(_DIGIT, r"\p{L}\p{M}"), is_composed=True),
    "tekken pixtral": WordRule(_by_case(_DIGIT), keeps_known_words=True, adds_start=True),
    "gpt-4o llama4": WordRule(_by_case(_THREE_DIGITS, f"(?i:{_CONTRACTION})?")),
}
WORD_RULES = {name: rule for names, rule in _RULES.items() for name in names.split()}
