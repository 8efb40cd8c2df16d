"""Turns templates into OpenCL C.

A kernel calls helpers by names such as `silu_f32x8`: a def in templates/common, then a vector's tag.
Rendering finds those calls and puts each definition in front, so a source holds only what it uses.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from clkern import dtypes
from clkern.ctext import grouped, modulo, over, plus, times
from clkern.device import Device
from clkern.resources import TEMPLATES
from clkern.templating import LOOKUP

_Helper = tuple[str, str, str]  # its def, its scalar's tag and its width

_HELPER_CALL = re.compile(rf"\b(\w+?)_({'|'.join(dtypes.BY_TAG)})x(\d+)\(")
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DEF = re.compile(r'<%def name="(\w+)\(v\)"')
_OWN_FUNCTION = re.compile(r"^(?:INLINE \w+|void) (\w+)\(", re.MULTILINE)
_TYPES = {tag: dtypes.BY_TAG[tag] for tag in ("i8", "i16", "i32", "u32", "i64", "f32")}
_GLOBALS = _TYPES | {function.__name__: function for function in (plus, times, over, modulo, grouped)}


def render(template: str, **arguments: Any) -> str:
    """The text of one template, without the helpers that it calls. Templates also see `_GLOBALS`."""
    return str(LOOKUP.get_template(f"/{template}.mako").render(**_GLOBALS, **arguments))


def link(kernels: Iterable[str], device: Device | None = None) -> str:
    """One program from rendered kernels: the prelude, the helpers that they call, then the kernels.

    The result is right for any device. Its loads and stores are those that suit `device`.
    """
    body = "\n\n".join(with_distinct_names(kernels))
    helpers: dict[_Helper, str] = {}
    _collect_helpers(body, helpers, device)
    return _indented(
        "\n\n".join(
            [render("common/prelude", is_mesa_gpu=bool(device and device.is_mesa_gpu)), *helpers.values(), body]
        )
    )


def without_comments(source: str) -> str:
    return _COMMENT.sub(" ", source)


def with_distinct_names(kernels: Iterable[str]) -> Iterable[str]:
    """Numbers a function again when an earlier kernel of the program has one of its name."""
    taken: set[str] = set()
    for position, text in enumerate(dict.fromkeys(kernels), 1):
        names = set(_OWN_FUNCTION.findall(text))
        for name in names & taken:
            text = re.sub(rf"\b{name}\(", f"{name}_{position}(", text)
        taken |= names
        yield text


def _collect_helpers(text: str, found: dict[_Helper, str], device: Device | None, own: _Helper | None = None) -> None:
    for call in _HELPER_CALL.findall(without_comments(text)):
        if call not in found and call != own and call[0] in _helper_files():
            needs_alignment = bool(device and device.needs_alignment(dtypes.BY_TAG[call[1]]))
            definition = _helper(*call, needs_alignment, bool(device and device.is_mesa_gpu))
            _collect_helpers(definition, found, device, call)
            found[call] = definition


@cache
def _helper(name: str, tag: str, width: str, needs_alignment: bool, is_mesa_gpu: bool) -> str:
    template = LOOKUP.get_template(_helper_files()[name]).get_def(name)
    vector = dtypes.BY_TAG[tag].vector(int(width))
    return str(template.render(v=vector, needs_alignment=needs_alignment, is_mesa_gpu=is_mesa_gpu, **_GLOBALS)).strip()


@cache
def _helper_files() -> dict[str, str]:
    paths = sorted((TEMPLATES / "common").glob("*.mako"))
    return {name: f"/common/{path.name}" for path in paths for name in _DEF.findall(path.read_text("utf-8"))}


def _indented(text: str) -> str:
    """Indents by bracket depth, so templates can nest their pieces without minding white space."""
    lines: list[str] = []
    depth = 0
    for raw in text.splitlines():
        line = raw.strip()
        if not line:
            if lines and lines[-1] and not lines[-1].endswith("{"):
                lines.append("")
        elif depth == 0 and line.startswith("//"):
            lines.append(line)
        else:
            if line.startswith("}") and not lines[-1]:
                lines.pop()
            continues = line[0] in "?:"
            lines.append("    " * (depth - (line[0] in "})") + continues) + line)
            code = line.partition("//")[0]
            depth += sum(map(code.count, "{(")) - sum(map(code.count, "})"))
    return "\n".join(lines).strip() + "\n"
