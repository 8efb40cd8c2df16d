"""Finds what a flag names: a path, or a name on the Hugging Face hub, which is downloaded once."""

from __future__ import annotations

from pathlib import Path

from language_model.settings import BadInput

# Each is the files whose presence in the cache spares asking the hub, and the others that are wanted if it has them.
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
    cached = _cached(repository)
    if cached and all((cached / each).is_file() for each in needed):
        return cached / file
    from huggingface_hub import snapshot_download

    try:
        found = Path(snapshot_download(repository, allow_patterns=needed + others), file)
    except Exception as error:  # the hub's errors and its HTTP library's share no base
        if cached and not file:  # it may lack only files that it can do without
            return cached
        reason = str(error).strip().partition("\n")[0]
        raise BadInput(f"{name} is not a folder or a file, and the hub did not supply it: {reason}") from None
    if not found.exists():
        raise BadInput(f"{repository} on the hub has no {file or needed[0]}")
    return found


def _cached(repository: str) -> Path | None:
    """Reading the cache's documented layout spares importing the hub's client, a tenth of a warm start."""
    from huggingface_hub.constants import HF_HUB_CACHE

    cache = Path(HF_HUB_CACHE, "--".join(["models", *repository.split("/")]))
    main = cache / "refs" / "main"
    return cache / "snapshots" / main.read_text().strip() if main.is_file() else None
