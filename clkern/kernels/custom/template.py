"""A user's template: what it sees of an array, and errors that point at its own lines."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mako import exceptions, parsetree
from mako.lexer import Lexer
from mako.template import Template

from clkern.dtypes import BOOL, ScalarType
from clkern.errors import InvalidProblemError

PREFIX = "ck_"  # of the C names that clkern adds, so that the user's own cannot clash
_MARK = re.compile("\0([0-9]+)\0")


@dataclass(frozen=True)
class TemplateArray:
    """What a template sees of an argument or a result. It holds no size, so one program serves them all."""

    name: str
    type: ScalarType
    ndim: int
    is_last_axis_unit: bool
    is_result: bool
    index: ScalarType  # the type that addresses are computed in

    @property
    def dtype(self) -> Any:
        return self.type.dtype

    @property
    def ctype(self) -> str:
        """The C type that `load` gives and `store` takes."""
        return self.type.c

    @property
    def shape(self) -> tuple[str, ...]:
        return tuple(f"{PREFIX}{self.name}_size{axis}" for axis in range(self.ndim))

    @property
    def strides(self) -> tuple[str, ...]:
        names = [f"{PREFIX}{self.name}_stride{axis}" for axis in range(self.ndim)]
        return (*names[:-1], "1") if self.is_last_axis_unit else tuple(names)

    def load(self, *indices: object) -> str:
        return self.type.vector(1).load(self._address(indices))

    def store(self, *indices: object, value: object) -> str:
        if not self.is_result:
            raise TypeError(f"{self.name} is an argument, and only a result can be stored to")
        converted = f"(uchar)(({value}) != 0)" if self.type is BOOL else f"({self.ctype})({value})"
        return self.type.vector(1).store(converted, self._address(indices))

    def __str__(self) -> str:
        raise TypeError(f"{self.name} is an array; write {self.name}.load(...), .store(...) or .shape[...]")

    def _address(self, indices: tuple[object, ...]) -> str:
        if len(indices) != self.ndim:
            raise TypeError(f"{self.name} has {self.ndim} axes, but {len(indices)} indices are given")
        # The casts keep an unsigned index from wrapping a reversed view's negative stride.
        terms = (
            f" + ({self.index.c})({index}) * {stride}" for index, stride in zip(indices, self.strides, strict=True)
        )
        return f"{PREFIX}{self.name}{''.join(terms)}"


class _MarkingLexer(Lexer):  # type: ignore[misc]
    """Starts each line of literal text, and each expression, with the number of the template's line."""

    def append_node(self, nodecls: Any, *args: Any, **kwargs: Any) -> None:
        if nodecls is parsetree.Expression and not (self.tag and self.tag[-1].keyword == "text"):
            super().append_node(parsetree.Text, f"\0{self.matched_lineno}\0")
        elif nodecls is parsetree.Text:
            lines = enumerate(args[0].split("\n"), self.matched_lineno)
            args = ("\n".join(f"\0{number}\0{line}" if line else line for number, line in lines),)
        super().append_node(nodecls, *args, **kwargs)


class UserTemplate:
    """`place` is what messages call it: its file, or its op."""

    def __init__(self, text: str, place: str) -> None:
        self.digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
        self._lines, self._place = text.split("\n"), place
        try:
            self._template = Template(text, strict_undefined=True, lexer_cls=_MarkingLexer)
        except (exceptions.SyntaxException, exceptions.CompileException) as error:
            reason = re.sub(r" at line: \d+ char: \d+$", "", str(error))
            raise InvalidProblemError(f"{self._at(error.lineno)}\n{reason}") from None

    def mentions(self, text: str) -> bool:
        return any(text in line for line in self._lines)

    def render(self, names: Mapping[str, Any]) -> str:
        """C with `#line` directives, so that the driver's compiler counts the template's lines."""
        try:
            marked = str(self._template.render(**names))
        except Exception as error:
            raise InvalidProblemError(f"{self._at(self._line_of(error))}\n{type(error).__name__}: {error}") from error
        lines: list[str] = []
        expected = None
        for line in marked.split("\n"):
            if not (text := _MARK.sub("", line)).strip():
                continue
            mark = _MARK.search(line)
            if mark and int(mark[1]) != expected and not (lines and lines[-1].rstrip().endswith("\\")):
                lines.append(f'#line {(expected := int(mark[1]))} "template"')
            lines.append(text)
            expected = None if expected is None or "*/" in text else expected + 1  # a comment may have hidden one
        return "\n".join(lines)

    def blame(self, log: str) -> str | None:
        """The line that a compiler's first error is on, and that error."""
        found = re.search(r"^.*(?:error.*\btemplate:(\d+)|\btemplate:(\d+).*error).*", log, re.MULTILINE)
        return found and f"{self._at(int(found[1] or found[2]))}\n{found[0].strip()}"

    def _line_of(self, error: Exception) -> int:
        # Mako looks up all the names before it runs the first line.
        if isinstance(error, NameError) and (name := re.search(r"'(\w+)'", str(error))):
            use = re.compile(rf"(\$\{{|^\s*%|<%).*\b{name[1]}\b")
            if number := next((n for n, line in enumerate(self._lines, 1) if use.search(line)), None):
                return number
        return int(exceptions.RichTraceback().lineno)

    def _at(self, number: int) -> str:
        shown = self._lines[number - 1].strip() if 0 < number <= len(self._lines) else ""
        return f"line {number} of {self._place}: {shown}"
