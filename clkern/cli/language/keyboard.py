"""Reads what a user types, pastes or pipes in."""

from __future__ import annotations

import select
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress

from clkern.llm.settings import BadInput

_PASTE_SECONDS = 0.05  # lines that follow each other sooner were not typed
_BYTES_PER_TOKEN = 64  # far more than any text has on average


def is_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def piped_text(context: int) -> str:
    """Without the line break that `echo` adds. Input that cannot fit the context is not read to its end."""
    limit = context * _BYTES_PER_TOKEN
    content = getattr(sys.stdin, "buffer", sys.stdin).read(limit + 1) if sys.stdin else ""
    if len(content) > limit:
        raise BadInput(f"the piped text has more than {limit} bytes; the model's context holds {context} tokens")
    text: str = content if isinstance(content, str) else content.decode("utf-8-sig", "surrogateescape")
    return text.replace("\r\n", "\n").removesuffix("\n") if text.strip() else ""


def entries(commands: Collection[str]) -> Iterator[str]:
    """What a terminal's user sends, until Ctrl-D or Ctrl-C. Pasted lines are one entry, and a command is its own."""
    with suppress(ImportError):
        import readline  # gives `input` line editing and a history

        # A terminal then marks a paste, which waits for Enter. Python turns that off, and macOS's libedit lacks it.
        if "libedit" not in (readline.__doc__ or ""):
            readline.parse_and_bind("set enable-bracketed-paste on")
    lines: list[str] = []
    while True:
        try:
            line = input("  " if lines else "\n> ")
        except UnicodeDecodeError:
            line = "\udcff"  # it is refused as any other text that is not UTF-8
        except (EOFError, KeyboardInterrupt) as ending:
            print()
            if lines and isinstance(ending, EOFError):
                yield "\n".join(lines)
            return
        if line.strip().lower() in commands:
            yield from ["\n".join(lines), line]
        else:
            lines.append(line)
            if _is_more_coming():
                continue
            yield "\n".join(lines)
        lines = []


def _is_more_coming() -> bool:
    if sys.platform == "win32":
        import msvcrt

        return msvcrt.kbhit()
    with suppress(OSError):  # the input is no file, as in IDLE
        return bool(select.select([sys.stdin], [], [], _PASTE_SECONDS)[0])
    return False
