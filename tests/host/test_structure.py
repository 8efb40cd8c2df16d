"""The shape of the code base."""

import ast
import configparser
import inspect
import re

import pytest

import clkern as ck
from tests.support import ROOT

LAYERS = [
    {"errors", "symbolic", "ctext", "resources", "files"},
    {"dtypes", "settings"},
    {"device", "layout"},
    {"formats", "render"},
    {"expr"},
    {"kernels"},
    {"runtime"},
    {"tuner"},
    {"calls"},
    {"weights"},
    {"ops"},
    {"__init__", "reference"},
    {"selftest"},
    {"cli"},
    {"__main__"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
SOURCES = sorted((ROOT / "clkern").rglob("*.py"))


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_layer_imports_only_from_those_before_it():
    for path in SOURCES:
        own = path.relative_to(ROOT / "clkern").with_suffix("").parts[0]
        for name in imports(path):
            package, used, *_ = [*name.split("."), ""]
            if package == "clkern" and used != own:
                assert own != "reference", f"{path} shares {name} with the kernels"
                assert LEVELS.get(used, LEVELS["__init__"]) < LEVELS[own], f"{path} imports {name}"
            assert package != "pyopencl" or LEVELS[own] > LEVELS["kernels"], path


def test_setup_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in SOURCES}
    assert set(setup["options"]["packages"].split()) == found | {"clkern.templates", "clkern.tuning"}


def test_templates_hold_no_python_blocks():
    assert [path for path in (ROOT / "templates").rglob("*.mako") if re.search(r"<%[\s!]", path.read_text())] == []


def test_no_two_helpers_share_a_name():
    texts = (path.read_text() for path in (ROOT / "templates" / "common").glob("*.mako"))
    names = [name for text in texts for name in re.findall(r'<%def name="(\w+)\(v\)"', text)]
    assert sorted(names) == sorted(set(names))


@pytest.mark.parametrize("name", ck.__all__)
def test_everything_public_is_documented(name):
    assert inspect.getdoc(getattr(ck, name))
    assert re.search(rf"\b{name}\b", (ROOT / "docs" / "api.md").read_text())
