"""Finds what a flag names: a path, or a name on the Hugging Face hub, which is downloaded once."""

from __future__ import annotations

from pathlib import Path

from clkern.llm.settings import BadInput

# Each is a pair: the files that must all be cached for the hub not to be asked, and optional ones to download too.
TOKENIZER = ["tokenizer.json", "tokenizer_config.json"], ["special_tokens_map.json", "chat_template.jinja"]
MODEL = (
    [*TOKENIZER[0], "config.json", "generation_config.json", "model.safetensors"],
    [*TOKENIZER[1], "quantize_config.json", "model.safetensors.index.json", "model*-of-*.safetensors"],
)


def find(name: str, files: tuple[list[str], list[str]]) -> Path:
    """A name on the hub is OWNER/MODEL for a folder, or OWNER/MODEL/FILE for one file."""
    path, parts = Path(name).expanduser(), name.split("/")
    if name and path.exists():
        return path
    if not name or path.is_absolute() or name.startswith(".") or (len(parts) < 3 and path.suffix == ".gguf"):
        raise BadInput(f"{name or repr(name)} is not a folder or a file")
    repository, file = "/".join(parts[:2]), "/".join(parts[2:])
    needed, others = ([file], []) if file else files
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(repository, each) for each in needed]
        if all(isinstance(each, str) for each in cached):
            return Path(cached[0]) if file else Path(cached[0]).parent
        # Where the hub cannot be reached, this gives what the cache has.
        found = Path(snapshot_download(repository, allow_patterns=needed + others), file)
    except Exception as error:  # the hub's errors and its HTTP library's share no base
        reason = str(error).strip().partition("\n")[0]
        raise BadInput(f"{name} is not a folder or a file, and the hub did not supply it: {reason}") from None
    if not found.exists():
        raise BadInput(f"{repository} on the hub has no {file or needed[0]}")
    return found
