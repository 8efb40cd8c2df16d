"""Writes docs/reference.md from the signatures and docstrings of the public names.

It parses the sources and imports nothing of clkern, so it needs neither PyTorch nor a device.
"""

from __future__ import annotations

import ast
import copy
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "reference.md"
WIDTH = 116

# Names that a module exports on first use, and so leaves out of its `__all__`.
LAZY_EXPORTS = {"clkern.torch": ["QuantizationConfig"]}
# A name of `clkern` itself is listed under the subpackage that defines it.
SECTIONS = {
    "Ops": ["ops"],
    "Devices and transfers": ["runtime"],
    "Packed weights and their files": ["weights"],
    "Graphs, plans and tuning": ["calls", "graphs", "profiling", "tuner"],
    "Errors": ["errors"],
}
MODULES = {"Language models": "clkern.llm", "PyTorch": "clkern.torch"}
COMMON_KEYWORDS = "queue=None, wait_for=None, config=None"

INTRODUCTION = f"""\
# Reference

These are all the public names. `make reference` writes this page from their docstrings, so edit those.

A signature that ends in `...` also takes `{COMMON_KEYWORDS}`. [Ops](ops.md#what-every-op-does) explains these,
and `out`, `dtype`, `epilogue`, `operands` and `out_of_range`."""

Definition = ast.FunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Export:
    name: str  # as a program writes it, less the prefix `clkern.` of the top module's names
    module: str  # where it is defined
    node: Definition


@cache
def parsed(module: str) -> ast.Module:
    path = ROOT.joinpath(*module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8"))


def definition(module: str, name: str) -> tuple[str, ast.stmt] | None:
    """Follows the imports to the last statement that defines a name, past any overloads. None outside clkern."""
    for node in reversed(parsed(module).body):
        if isinstance(node, Definition) and node.name == name:
            return module, node
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == name:
            return module, node
    imports = (node for node in ast.walk(parsed(module)) if isinstance(node, ast.ImportFrom))
    for found in imports:
        if found.module and found.module.startswith("clkern.") and name in (alias.name for alias in found.names):
            return definition(found.module, name)
    return None


def constant(module: str, name: str) -> ast.expr:
    found = definition(module, name)
    if not found or not isinstance(found[1], ast.Assign):
        raise LookupError(f"{module}.{name} is not a constant of clkern")
    return found[1].value


def exports(module: str) -> list[Export]:
    names = ast.literal_eval(constant(module, "__all__"))
    listed = []
    for name in sorted([*names, *LAZY_EXPORTS.get(module, [])], key=str.lower):
        found = definition(module, name)
        if not found or not isinstance(found[1], Definition):
            raise LookupError(f"{module}.{name} is not a function or a class of clkern")
        listed.append(Export(name if module == "clkern" else f"{module}.{name}", found[0], found[1]))
    return listed


def sections() -> dict[str, list[Export]]:
    titles = {package: title for title, packages in SECTIONS.items() for package in packages}
    found: dict[str, list[Export]] = {title: [] for title in SECTIONS}
    for export in exports("clkern"):
        found[titles[export.module.split(".")[1]]].append(export)
    return found | {title: exports(module) for title, module in MODULES.items()}


def methods(module: str, node: ast.ClassDef) -> Iterator[ast.FunctionDef]:
    """Its methods and properties, and then those that it inherits from classes of clkern."""
    yield from (member for member in node.body if isinstance(member, ast.FunctionDef))
    for base in node.bases:
        if (found := definition(module, ast.unparse(base))) and isinstance(found[1], ast.ClassDef):
            yield from methods(found[0], found[1])


def signature(module: str, name: str, node: ast.FunctionDef) -> str:
    """Without `self` and the annotations, whose aliases are private names. A named default shows its value."""
    arguments = copy.deepcopy(node.args)
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    parameters = ast.unparse(arguments).removeprefix("self").removeprefix(", ")
    parameters = re.sub(r"(?<==)[A-Z_]{2,}\b", lambda named: ast.unparse(constant(module, named[0])), parameters)
    return f"{name}({parameters})".replace("'", '"').replace(f"{COMMON_KEYWORDS})", "...)")


def code(text: str) -> str:
    return f"```py\n{textwrap.fill(text, WIDTH, subsequent_indent='    ')}\n```"


def entry(export: Export) -> Iterator[str]:
    """Its paragraphs. A member of a class is public if it has a docstring, and so is the constructor."""
    module, node = export.module, export.node
    if isinstance(node, ast.FunctionDef):
        yield from (f"### {export.name}", code(signature(module, node.name, node)), ast.get_docstring(node) or "")
        return
    yield from (f"### class {export.name}", ast.get_docstring(node) or "")
    for member in methods(module, node):
        name = {"__init__": node.name, "__call__": node.name.lower()}.get(member.name, f".{member.name}")
        if (text := ast.get_docstring(member)) and not name.startswith("._"):
            is_property = "property" in map(ast.unparse, member.decorator_list)
            heading = name if is_property else signature(module, name, member)
            yield f"- `{heading}`: " + textwrap.indent(text, "  ").lstrip()


def link(title: str) -> str:
    anchor = re.sub(r"[^\w ]", "", title.lower()).replace(" ", "-")
    return f"[{title}](#{anchor})"


def page() -> str:
    paragraphs = [INTRODUCTION, "\n".join(f"- {link(title)}" for title in sections())]
    for title, listed in sections().items():
        paragraphs += [f"## {title}", *(paragraph for export in listed for paragraph in entry(export))]
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
