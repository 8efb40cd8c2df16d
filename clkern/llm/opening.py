"""Opens the model and the tokenizer that a user names."""

from __future__ import annotations

import pyopencl as cl

from clkern.llm import hub
from clkern.llm.checkpoint import Checkpoint
from clkern.llm.folder import Folder
from clkern.llm.folder_text import FolderText
from clkern.llm.gguf_file import GgufFile, is_gguf
from clkern.llm.saved import FILE_NAME, SavedFile, is_saved
from clkern.llm.settings import BadInput
from clkern.llm.text import Text


def open_checkpoint(name: str, queue: cl.CommandQueue, needs_tokenizer: bool = True) -> Checkpoint:
    path = hub.find(name, hub.MODEL if needs_tokenizer else hub.WEIGHTS)
    if path.is_dir():
        found = [] if (path / "config.json").exists() else sorted(each.name for each in path.iterdir())
        files = [*hub.gguf_models(found), *(each for each in found if each == FILE_NAME)]
        if not files:
            return Folder(path, queue)
        if len(files) > 1:
            raise BadInput(f"{path} has {len(files)} model files; name one, such as {path / files[0]}")
        path /= files[0]
    if is_saved(path):
        return SavedFile(path, queue)
    if is_gguf(path):
        return GgufFile(path, queue)
    raise BadInput(f"{path} is neither a GGUF file nor a whole file from --save; is it the folder that you want?")


def open_text(checkpoint: Checkpoint, tokenizer_name: str | None = None) -> Text:
    """Another tokenizer replaces the checkpoint's. Its chat template and end token serve where that has none."""
    source, vocabulary = checkpoint.text, checkpoint.architecture.vocabulary
    if tokenizer_name is None:
        tokenizer = source.tokenizer()
        return Text(tokenizer, source.template(), source.stop_tokens(tokenizer), vocabulary, source.sampling())
    path = hub.find(tokenizer_name, hub.TOKENIZER)
    other = FolderText(path) if path.is_dir() else FolderText(path.parent, path.name)
    tokenizer = other.tokenizer()
    stop_tokens = source.stop_tokens(tokenizer) or other.stop_tokens(tokenizer)
    return Text(tokenizer, source.template() or other.template(), stop_tokens, vocabulary, source.sampling())
