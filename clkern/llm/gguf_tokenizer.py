"""Rebuilds a tokenizer from a GGUF file's `tokenizer.*` keys. The file only names its rule for splitting words."""

from __future__ import annotations

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from clkern.llm.chat_template import ChatTemplate
from clkern.llm.settings import BadInput, Settings

_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4  # types of token
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"  # SentencePiece's
_LLAMA3 = "llama-bpe", "llama3", "llama-v3", "falcon3"
_QWEN = "qwen2", "deepseek-r1-qwen"
_WORDS = (  # how Llama 3 and Qwen split text; they differ only in the longest run of digits
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,%d}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# A file has room for one end token, so llama.cpp knows a model's others by their text.
_ENDINGS = {"<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|end|>"}


def tokenizer(settings: Settings) -> Tokenizer:
    try:
        is_bytes = settings.one_of("ggml.model", "gpt2", "llama", required=True) == "gpt2"
        rule = is_bytes and settings.one_of("ggml.pre", "gpt-2", "smollm", *_LLAMA3, *_QWEN, required=True)
        tokens, types = _tokens(settings)
        built = _byte_pairs(settings, tokens, rule) if is_bytes else _sentence_piece(settings, tokens, types)
    except Exception as error:  # tokenizers raises nothing narrower
        raise BadInput(f"cannot build the tokenizer: {error}. Give the original one with --tokenizer") from None
    whole = [(token, kind) for token, kind in zip(tokens, types, strict=True) if _UNKNOWN <= kind <= _USER_DEFINED]
    built.add_tokens([AddedToken(token, normalized=False, special=kind != _USER_DEFINED) for token, kind in whole])

    # A prompt gets no end token, whatever the file says: it is to be continued.
    first = _special_tokens(settings).get("bos_token")
    if first and settings.get("ggml.add_bos_token", not is_bytes or rule in _LLAMA3):
        start = {"id": "start", "ids": [settings.get("ggml.bos_token_id")], "tokens": [first]}
        built.post_processor = processors.TemplateProcessing("start $A", special_tokens=[start])
    return built


def template(settings: Settings) -> ChatTemplate | None:
    source = settings.get("chat_template")
    return ChatTemplate(source, _special_tokens(settings)) if isinstance(source, str) else None


def stop_tokens(settings: Settings) -> list[int]:
    named = {settings.get(f"ggml.{name}_token_id") for name in ("eos", "eot", "eom")} - {None}
    return sorted(named | {n for n, token in enumerate(settings.list_of("ggml.tokens", str, [])) if token in _ENDINGS})


def _tokens(settings: Settings) -> tuple[list[str], list[int]]:
    tokens = settings.list_of("ggml.tokens", str)
    types = settings.list_of("ggml.token_type", int, [_NORMAL] * len(tokens))
    if len(types) != len(tokens):
        raise settings.refusal("ggml.token_type", f"one for each of {len(tokens)} tokens")
    return tokens, types


def _special_tokens(settings: Settings) -> dict[str, str]:
    tokens, names = settings.get("ggml.tokens", []), {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
    ids = {name: settings.get(f"ggml.{key}_token_id") for name, key in names.items()}
    return {f"{name}_token": tokens[n] for name, n in ids.items() if type(n) is int and 0 <= n < len(tokens)}


def _byte_pairs(settings: Settings, tokens: list[str], rule: str) -> Tokenizer:
    merges = [tuple(merge.split(" ")) for merge in settings.list_of("ggml.merges", str)]
    ids = {token: n for n, token in enumerate(tokens)}
    built = Tokenizer(models.BPE(ids, merges, ignore_merges=rule in _LLAMA3))
    splits = [pre_tokenizers.Digits(individual_digits=True)] if rule == "smollm" else []
    if has_own_words := rule in _LLAMA3 + _QWEN:
        splits.append(pre_tokenizers.Split(Regex(_WORDS % (3 if rule in _LLAMA3 else 1)), "isolated"))
    if rule in _QWEN:
        built.normalizer = normalizers.NFC()
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not has_own_words)
    built.pre_tokenizer, built.decoder = pre_tokenizers.Sequence([*splits, as_bytes]), decoders.ByteLevel()
    return built


def _sentence_piece(settings: Settings, tokens: list[str], types: list[int]) -> Tokenizer:
    """SentencePiece first merges the pair whose token scores highest, so merges in order of score make BPE match it."""
    ids = {token: n for n, token in enumerate(tokens)}
    scored = zip(settings.list_of("ggml.scores", float), tokens, types, strict=True)
    ranked = [token for _, token, kind in sorted(scored, key=lambda each: -each[0]) if kind == _NORMAL]
    cuts = ((token[:cut], token[cut:]) for token in ranked for cut in range(1, len(token)))
    merges = [(left, right) for left, right in cuts if left in ids and right in ids]
    unknown = tokens[types.index(_UNKNOWN)] if _UNKNOWN in types else None
    built = Tokenizer(models.BPE(ids, merges, unk_token=unknown, byte_fallback=True))
    spell = [normalizers.Replace(" ", _SPACE)]
    read = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if settings.get("ggml.add_space_prefix", True):
        spell.append(normalizers.Prepend(_SPACE))
        read.append(decoders.Strip(" ", 1))
    built.normalizer, built.decoder = normalizers.Sequence(spell), decoders.Sequence(read)
    return built
