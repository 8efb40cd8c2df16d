"""Finds what a user names: a path, or a name on the Hugging Face hub, which is downloaded once."""

from __future__ import annotations

import glob
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from clkern.llm.extra import require
from clkern.llm.folder_config import described_by
from clkern.llm.settings import BadInput, Settings

# Of a repository's files, gives those that are needed, also where they are missing. The first is the one to open.
# Its second argument is the folder of what has been downloaded so far.
Choice = Callable[[Collection[str], Path | None], list[str]]

_NAME = re.compile(r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)(:(?P<quantization>[\w.-]+)|/(?P<file>.+))?")
_PART = re.compile(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", re.IGNORECASE)
_NOT_A_MODEL = re.compile(
    r"mmproj|(^|\W)imatrix\.gguf$|^\._", re.IGNORECASE
)  # a vision part, statistics, macOS's notes
_DEFAULT_QUANTIZATION = "Q4_K_M"
_TOKENIZER_FILES = "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja", "chat_template.json"
_MODEL_FILES = "generation_config.json", "quantize_config.json", "quant_config.json"
_WHOLE, _INDEX = "model.safetensors", ".safetensors.index.json"
_LARGE_FILES = ".safetensors", ".gguf"


def _tokenizer(files: Collection[str], folder: Path | None) -> list[str]:
    return [".", "tokenizer.json", *(name for name in _TOKENIZER_FILES if name in files)]


def _weights(files: Collection[str], folder: Path | None) -> list[str]:
    """A model whose tokenizer comes from elsewhere."""
    own = sorted((name for name in files if "/" not in name), key=lambda name: (not name.startswith("model."), name))
    weights = [name for name in own if name.endswith(".safetensors")]
    if not weights and gguf_models(files):
        return _quantized(_DEFAULT_QUANTIZATION, files)
    # A repository may hold its weights twice, as Mistral's do in consolidated.safetensors.
    if _WHOLE not in files and (index := next((name for name in own if name.endswith(_INDEX)), None)):
        shards = Settings.read(folder / index).section("weight_map").values.values() if folder else []
        weights = [index, *sorted({*map(str, shards)})]
    elif _WHOLE in files or not weights:
        weights = [_WHOLE]
    return [".", "config.json", *(name for name in (*_MODEL_FILES, *_TOKENIZER_FILES) if name in files), *weights]


def _model(files: Collection[str], folder: Path | None) -> list[str]:
    needed = _weights(files, folder)
    return [*needed, "tokenizer.json"] if "config.json" in needed else needed


TOKENIZER: Choice = _tokenizer
WEIGHTS: Choice = _weights
MODEL: Choice = _model


def find(name: str, choose: Choice) -> Path:
    """A name on the hub is OWNER/MODEL for a folder, OWNER/MODEL/FILE, or OWNER/MODEL:Q4_K_M for a GGUF file."""
    path = Path(name).expanduser()
    if name and path.exists():
        return path
    parts = _NAME.fullmatch(name.removesuffix("/"))
    if not parts or parts["repository"].lower().endswith((*_LARGE_FILES, ".clkern", ".json")) or ".." in path.parts:
        raise BadInput(f"{name or repr(name)} is not a folder or a file")
    require("huggingface_hub")

    def needed(files: Collection[str], folder: Path | None) -> list[str]:
        if parts["quantization"]:
            return _quantized(parts["quantization"], files)
        return _parts(parts["file"]) if parts["file"] else choose(files, folder)

    cached = _cached(parts["repository"], needed)
    # Another program may have downloaded only a part of a folder. If the hub cannot add to it, it has to do.
    if cached and (cached.is_file() or (cached / "tokenizer_config.json").exists()):
        return cached
    try:
        return _downloaded(name, parts["repository"], needed)
    except BadInput:
        if cached:
            return cached
        raise


def gguf_models(files: Collection[str]) -> list[str]:
    """One name for each model among `files`: that of its first part, if it is split."""
    names = (name for name in files if name.lower().endswith(".gguf") and not _NOT_A_MODEL.search(Path(name).name))
    return sorted({_parts(name)[0] for name in names})


def _parts(name: str) -> list[str]:
    if not (split := _PART.fullmatch(name)) or not int(split[2]):
        return [name]
    return [f"{split[1]}-{n + 1:05}-of-{split[2]}{split[3]}" for n in range(int(split[2]))]


def _quantized(quantization: str, files: Collection[str]) -> list[str]:
    stems = {name: split[1] if (split := _PART.fullmatch(name)) else name[:-5] for name in gguf_models(files)}
    ending = re.compile(rf"(^|[-_./]){re.escape(quantization)}$", re.IGNORECASE)
    found = {stem: name for name, stem in stems.items() if ending.search(stem)}  # one may be there whole and split too
    if len(found) != 1:
        fault = "several GGUF files" if found else "no GGUF file"
        others = ", ".join(found.values() or stems)
        raise BadInput(f"it has {fault} of {quantization}" + (f"; name one of {others:.400}" if others else ""))
    return _parts(*found.values())


def _cached(repository: str, choose: Choice) -> Path | None:
    from huggingface_hub import CacheNotFound, constants, scan_cache_dir

    try:
        repos = scan_cache_dir(constants.HF_HUB_CACHE).repos
        repositories = {each.repo_id: each for each in repos if each.repo_type == "model"}
        snapshot = repositories[repository].refs["main"].snapshot_path
        needed = choose([file.relative_to(snapshot).as_posix() for file in snapshot.rglob("*")], snapshot)
    except (CacheNotFound, KeyError, OSError, ValueError):
        return None
    return snapshot / needed[0] if all((snapshot / name).exists() for name in needed) else None


def _downloaded(name: str, repository: str, choose: Choice) -> Path:
    from huggingface_hub import list_repo_files, snapshot_download

    with _asking(name):
        files = list_repo_files(repository)
    # The weights come last, so a cache that has them has the rest too, even after a download was interrupted.
    snapshot = None
    for are_weights in False, True:
        try:
            needed = choose(files, snapshot)
        except BadInput as error:
            raise BadInput(f"{repository} is on the hub, but {error}") from None
        if missing := [each for each in needed if each not in (".", *files)]:
            raise BadInput(f"{repository} on the hub has no {missing[0]}")
        if snapshot and "config.json" in needed:
            described_by(Settings.read(snapshot / "config.json"))  # refuses a model before its weights are downloaded
        if names := [each for each in needed if each != "." and each.lower().endswith(_LARGE_FILES) == are_weights]:
            with _asking(name):
                snapshot = Path(snapshot_download(repository, allow_patterns=[*map(glob.escape, names)]))
    return Path(snapshot or "", needed[0])


@contextmanager
def _asking(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's errors and its HTTP library's share no base
        reason = " ".join(str(error).split())
        raise BadInput(f"{name} is not a folder or a file, and the hub did not supply it: {reason:.400}") from None
