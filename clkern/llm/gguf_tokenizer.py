"""Rebuilds a tokenizer from a GGUF file's `tokenizer.ggml.*` keys."""

from __future__ import annotations

import re
from functools import cached_property

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from clkern.llm.settings import BadInput, Settings, is_utf8
from clkern.llm.word_rules import WORD_RULES, WordRule

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4  # types of token
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's
_LONGEST_PIECE = 512  # far above a real one. Cutting a damaged file's token at every place could take hours
_SENTENCE_PIECE_IDS = {"unknown": 0, "bos": 1, "eos": 2}  # where the file does not say

# A file has room for few end tokens, so llama.cpp knows a model's others by their text.
_ENDINGS = {
    *("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|end|>", "<end_of_turn>"),
    *("<|return|>", "<|call|>", "<EOT>", "<\uff5cend\u2581of\u2581sentence\uff5c>"),
}
_CONTROL_ENDINGS = {"</s>", "<eos>"}  # only as control tokens: to Qwen and Gemma, "</s>" is a tag of HTML


class Vocabulary:
    def __init__(self, file: Settings) -> None:
        self._settings = settings = Settings(file.source, file.values, "tokenizer.ggml.")
        self._is_phi3 = bool(re.search("phi[-_ ]?3", str(file.get("general.name", "")), re.IGNORECASE))
        self._tokens = settings.list_of("tokens", str, [])
        if not is_utf8("".join(self._tokens)):  # no text can hold such a token, but the others keep their ids
            self._tokens = [token if is_utf8(token) else f"[INVALID{n}]" for n, token in enumerate(self._tokens)]
        self._types = settings.list_of("token_type", int, [_NORMAL] * len(self._tokens))
        if len(self._types) != len(self._tokens):
            raise settings.refusal("token_type", f"one for each of {len(self._tokens)} tokens")

    def tokenizer(self) -> Tokenizer:
        settings = self._settings
        try:
            if settings.one_of("model", "gpt2", "llama", required=True) == "gpt2":
                rule = WORD_RULES[settings.one_of("pre", *WORD_RULES, required=True)]
                built, adds_start = self._byte_pairs(rule), rule.adds_start
            else:
                built, adds_start = self._sentence_piece(), True
        except Exception as error:  # tokenizers raises nothing narrower
            raise BadInput(f"cannot build the tokenizer: {error}. Give the original one with --tokenizer") from None
        whole = self.endings | {n for n, kind in enumerate(self._types) if _UNKNOWN <= kind <= _USER_DEFINED}
        built.add_tokens([self._added(n) for n in sorted(whole) if n < len(self._tokens)])

        # A prompt gets no end token, whatever the file says: it is to be continued.
        if (first := self.special_tokens().get("bos_token")) and settings.get("add_bos_token", adds_start):
            start = {"id": "start", "ids": [self._id("bos")], "tokens": [first]}
            built.post_processor = processors.TemplateProcessing("start $A", special_tokens=[start])
        return built

    def special_tokens(self) -> dict[str, str]:
        """By the names that a chat template knows."""
        ids = {"bos": self._id("bos"), "eos": self._id("eos"), "unk": self._id("unknown"), "pad": self._id("padding")}
        return {f"{name}_token": self._tokens[n] for name, n in ids.items() if n is not None and n < len(self._tokens)}

    @cached_property
    def endings(self) -> set[int]:
        found = {
            token: n
            for n, token in enumerate(self._tokens)
            if token in _ENDINGS or (token in _CONTROL_ENDINGS and self._types[n] == _CONTROL)
        }
        ids = {*found.values(), *(n for n in map(self._id, ["eos", "eot", "eom"]) if n is not None)}
        if {"<|return|>", "<|call|>", "<|end|>"} <= found.keys():  # in Harmony, <|end|> parts thoughts from the answer
            ids.remove(found["<|end|>"])
        return ids

    def _id(self, name: str) -> int | None:
        default = _SENTENCE_PIECE_IDS.get(name) if self._settings.get("model") == "llama" else None
        number = self._settings.get(f"{name}_token_id", default)
        return number if type(number) is int and number >= 0 else None

    def _added(self, n: int) -> AddedToken:
        """A token that is found in text before the rest is split. Phi-3's swallow the spaces after them."""
        token = self._tokens[n]
        strips = self._is_phi3 and token not in ("<unk>", "<s>", "<|endoftext|>")
        return AddedToken(token, normalized=False, rstrip=strips, special=self._types[n] in (_UNKNOWN, _CONTROL))

    def _ids(self) -> dict[str, int]:
        if not self._tokens:
            raise self._settings.refusal("tokens", "a list of str")
        return {token: n for n, token in enumerate(self._tokens)}

    def _byte_pairs(self, rule: WordRule) -> Tokenizer:
        merges = [merge.partition(" ")[::2] for merge in self._settings.list_of("merges", str)]
        built = Tokenizer(models.BPE(self._ids(), merges, ignore_merges=rule.keeps_known_words))
        if rule.is_composed:
            built.normalizer = normalizers.NFC()
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in rule.patterns]
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        built.pre_tokenizer, built.decoder = pre_tokenizers.Sequence([*splits, as_bytes]), decoders.ByteLevel()
        return built

    def _sentence_piece(self) -> Tokenizer:
        ids, unknown = self._ids(), self.special_tokens().get("unk_token")
        built = Tokenizer(models.BPE(ids, self._merges_by_score(ids), unk_token=unknown, byte_fallback=True))
        spell: list[normalizers.Normalizer] = [normalizers.Replace(" ", _SPACE)]
        read = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        if self._settings.get("add_space_prefix", True):
            spell.append(normalizers.Prepend(_SPACE))
            read.append(decoders.Strip(" ", 1))
        built.normalizer, built.decoder = normalizers.Sequence(spell), decoders.Sequence(read)
        return built

    def _merges_by_score(self, ids: dict[str, int]) -> list[tuple[str, str]]:
        """SentencePiece first merges the pair whose token scores highest, so BPE matches it with merges in that order.

        Of equal pairs it takes the leftmost. In a run of spaces, that is the one whose left part has grown longest.
        """
        scores = self._settings.get("scores", [0] * len(self._tokens))
        if not isinstance(scores, list) or len(scores) != len(self._tokens):
            raise self._settings.refusal("scores", f"one for each of {len(self._tokens)} tokens")
        ranked = sorted(
            (-score, -cut, token[:cut], token[cut:])
            for token, score, kind in zip(self._tokens, scores, self._types, strict=True)
            if kind in (_NORMAL, _USER_DEFINED) and len(token) <= _LONGEST_PIECE
            for cut in range(1, len(token))
            if token[:cut] in ids and token[cut:] in ids
        )
        return [(left, right) for _, _, left, right in ranked]
