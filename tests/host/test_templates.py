"""The templates, and the source that they generate, stay fit to read."""

import builtins
import re

import pytest

from clkern import render
from clkern.kernels.conv.pixels import WindowsRhs
from clkern.kernels.gemm.problem import Product
from clkern.kernels.gemm.quantized_lhs import SharedLhs
from clkern.resources import TEMPLATES
from clkern.templating import LOOKUP
from tests.devices.described import DEVICES, standard_problems
from tests.support import run_python

TEXTS = {f"/{path.relative_to(TEMPLATES).as_posix()}": path.read_text() for path in sorted(TEMPLATES.rglob("*.mako"))}
MAKO_NAMES = ("caller", "capture", "local", "parent", "self")
DEAD_ARITHMETIC = re.compile(r"(?:[+-] 0|[*/] 1)[uUlL]*(?![\w.])|(?<![\w.])(?:0 \+|[01] \*) ")


def having(pattern):
    return [name for name, text in TEXTS.items() if re.search(pattern, text, re.MULTILINE)]


def test_templates_hold_no_python_blocks():
    assert having(r"<%[\s!]") == []


def test_lines_fit():
    assert having(r"^.{121}") == []


def test_templates_declare_their_arguments():
    def undeclared(name):
        read = set(re.findall(r"= context\['(\w+)'\]", LOOKUP.get_template(name).code))
        page = re.search(r'<%page args="([^"]*)"', TEXTS[name])
        declared = re.findall(r"\w+", page[1]) if page else []
        return read - {*declared, *render._GLOBALS, *vars(builtins), *MAKO_NAMES}

    assert {name: names for name in TEXTS if (names := undeclared(name))} == {}


def test_loaders_have_the_defs_that_they_declare(monkeypatch):
    def defs_of(name):
        parents = re.findall(r'<%inherit file="(.*)"', TEXTS[name])
        return set(LOOKUP.get_template(name).list_defs()).union(*(defs_of(f"/gemm/rhs/{file}") for file in parents))

    products = (
        getattr(problem, "delegate", problem) for _, problem, _ in standard_problems(DEVICES["avx2"], monkeypatch)
    )
    loaders = [WindowsRhs, SharedLhs, *(side for p in products if isinstance(p, Product) for side in (p.lhs, p.rhs))]
    assert {loader.template for loader in loaders} >= {
        name for name in having(r'<%def name="fetch\(') if "/gemm/" in name
    }
    assert {
        (loader.template, name) for loader in loaders for name in {*loader.defs} - defs_of(loader.template)
    } == set()


def test_no_two_helpers_share_a_name():
    common = (text for name, text in TEXTS.items() if name.startswith("/common/"))
    names = [name for text in common for name in re.findall(r'<%def name="(\w+)\(v\)"', text)]
    assert sorted(names) == sorted(set(names))


@pytest.mark.parametrize("name", ["nvidia", "avx2", "avx512"])
def test_sources_carry_no_dead_arithmetic(name, monkeypatch):
    device, found = DEVICES[name], {}
    for label, problem, schedule in standard_problems(device, monkeypatch):
        texts = [launch.text(device) for launch in schedule.lower(problem, device)]
        source = render.without_comments(render.link(texts, device))
        found |= {line.strip(): label for line in source.splitlines() if DEAD_ARITHMETIC.search(line)}
    assert found == {}


@pytest.mark.parametrize("can_write", [True, False])
def test_compiled_templates_are_kept_where_they_can_be(tmp_path, can_write):
    cache = tmp_path / "cache"
    if not can_write:
        cache.touch()
    code = "from clkern.render import link; print(link([]), end='')"
    for _ in range(2):
        assert run_python(code, XDG_CACHE_HOME=cache).stdout == render.link([])
    assert len([*cache.glob("clkern/templates/*.py")]) == can_write
