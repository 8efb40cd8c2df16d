"""The shape of the code base."""

import ast
import configparser
import graphlib
import importlib
from typing import is_typeddict

import pytest

import clkern as ck
from tests.support import ROOT

LAYERS = [
    {"errors", "symbolic", "ctext", "resources"},
    {"dtypes", "settings", "files", "templating"},
    {"device", "layout"},
    {"formats", "render"},
    {"expr"},
    {"kernels"},
    {"runtime"},
    {"tuner"},
    {"calls"},
    {"ops.checks"},
    {"weights", "graphs", "profiling"},
    {"ops"},
    {"__init__", "reference"},
    {"llm", "selftest", "torch"},
    {"cli"},
    {"__main__"},
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}
SOURCES = sorted((ROOT / "clkern").rglob("*.py"))


def module_of(path):
    return ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")


def layer_of(name):
    parts = name.split(".")[1:]
    return "ops.checks" if parts[:2] == ["ops", "checks"] else "".join(parts[:1])


def imports(path):
    """All that a file imports, also inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_layer_imports_only_from_those_before_it():
    for path in SOURCES:
        own = layer_of(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for name in imports(path):
            package, used = name.partition(".")[0], layer_of(name)
            if package == "clkern" and used != own:
                assert own != "reference", f"{path} shares {name} with the kernels"
                assert LEVELS.get(used, LEVELS["__init__"]) < LEVELS[own], f"{path} imports {name}"
            assert package != "pyopencl" or LEVELS[own] > LEVELS["kernels"], path


def test_the_pytorch_device_reaches_the_core_through_one_file():
    public = {"clkern", *(f"clkern.{name}" for name in ck.__all__)}
    for path in (ROOT / "clkern" / "torch").rglob("*.py"):
        inner = {name for name in imports(path) if name.startswith("clkern") and layer_of(name) != "torch"} - public
        assert bool(inner) == (path.name == "core.py"), f"{path} imports {inner}"


def test_the_language_models_use_only_the_public_interface():
    public = {"clkern", *(f"clkern.{name}" for name in ck.__all__)}
    for path in (ROOT / "clkern" / "llm").rglob("*.py"):
        inner = {name for name in imports(path) if name.startswith("clkern") and layer_of(name) != "llm"} - public
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                is_private = node.attr.startswith("_") and not node.attr.endswith("__") and node.value.id != "self"
                if is_private or (node.value.id == "ck" and node.attr not in ck.__all__):
                    inner.add(ast.unparse(node))
        assert not inner, f"{path} uses {inner}"


def test_no_imports_go_in_a_circle():
    modules = {module_of(path): path for path in SOURCES}
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports(path)} & modules.keys()
        for module, path in modules.items()
    }
    assert "clkern.calls.call" in graph["clkern.calls.dispatch"]
    graphlib.TopologicalSorter(graph).prepare()  # its error shows the circle


@pytest.mark.parametrize("path", sorted((ROOT / "clkern" / "ops").glob("[!_]*.py")), ids=lambda path: path.stem)
def test_ops_holds_public_ops_alone(path):
    own = vars(importlib.import_module(module_of(path)))
    defined = {name: value for name, value in own.items() if getattr(value, "__module__", None) == module_of(path)}
    ops = {name for name, value in defined.items() if hasattr(value, "_operation")}
    assert ops, "a file without an op belongs in a lower layer"
    assert ops <= set(ck.__all__)
    # Beside its ops, a file has only its own helpers and the keywords of its overloads.
    assert [name for name in defined.keys() - ops if name[0] != "_" and not is_typeddict(defined[name])] == []


def test_every_public_op_is_in_ops():
    exports = (getattr(ck, name) for name in ck.__all__)
    assert [op for op in exports if hasattr(op, "_operation") and not op.__module__.startswith("clkern.ops.")] == []


def test_setup_lists_every_package():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(path.parent.relative_to(ROOT).parts) for path in SOURCES}
    assert set(setup["options"]["packages"].split()) == found | {"clkern.templates", "clkern.tuning"}
