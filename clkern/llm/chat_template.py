"""Turns messages into the text that a model was trained on, by the conventions of Hugging Face's templates."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NoReturn

from clkern.llm.settings import BadInput

Message = dict[str, str]  # "role" and "content"


@dataclass(frozen=True)
class ChatTemplate:
    source: str
    special_tokens: dict[str, str]  # such as "bos_token"

    def render(self, messages: list[Message]) -> str:
        """The text up to where the model's next reply begins."""
        environment = _environment()
        names = {"messages": messages, "add_generation_prompt": True, "tools": None, "documents": None}
        try:
            return environment.from_string(self.source).render(self.special_tokens | names)
        except Exception as error:  # a template is a program, and may raise anything
            raise BadInput(f"cannot apply the chat template: {error}") from None


@cache
def _environment() -> Any:
    from jinja2.ext import Extension, loopcontrols
    from jinja2.nodes import Scope
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Generation(Extension):
        """Marks the model's own text, which matters only in training."""

        tags = frozenset({"generation"})

        def parse(self, parser: Any) -> Scope:
            next(parser.stream)
            return Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))

    def raise_exception(message: str) -> NoReturn:
        raise ValueError(message)

    extensions = [Generation, loopcontrols]
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    environment.filters["tojson"] = partial(json.dumps, ensure_ascii=False)  # Jinja's own escapes for HTML
    environment.globals.update(raise_exception=raise_exception, strftime_now=lambda form: time.strftime(form))
    return environment
