"""The manual's code samples run, its links lead somewhere, and its reference is current."""

import ast
import re

import numpy as np
import pytest

import clkern as ck
from clkern.calls.dispatch import OPERATIONS
from clkern.resources import TEMPLATES
from clkern.templating import LOOKUP
from scripts import reference
from tests.support import ROOT, scattered

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, torch=False):
    """Those that use PyTorch run in tests/torch."""
    found = re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [sample for sample in found if ("torch." in sample) == torch]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.fixture
def run_samples(tmp_path, tuning_dir, monkeypatch):
    """Runs a page's samples in order, with the templates that it shows, and gives the names that they leave."""
    monkeypatch.chdir(tmp_path)
    operations = dict(OPERATIONS)

    def run(page):
        shown = re.findall(
            r"`templates(/[\w/]+\.mako)`:\s*```mako\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL
        )
        for name, text in shown:
            if not (TEMPLATES / name[1:]).exists():
                LOOKUP.put_string(name, text)
        names = {"__name__": __name__}
        for sample in samples(page):
            exec(compile(sample, str(page), "exec"), names)
        return names

    yield run
    for name in OPERATIONS.keys() - operations.keys():
        del OPERATIONS[name]


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page)], ids=lambda page: page.name)
def test_the_samples_of_a_page_run_in_order(page, run_samples):
    assert run_samples(page)["ck"] is ck


def test_the_op_that_the_manual_adds_works(run_samples, queue, rng):
    (page,) = (page for page in PAGES if "def scale_rows(" in page.read_text())
    scale_rows, x = run_samples(page)["scale_rows"], rng.integers(-9, 9, (5, 37)).astype(np.float32)
    view = scattered(queue, x, rng)
    plan = ck.Plan.from_json(ck.plan(scale_rows, view, epilogue="y + 1").to_json(), queue)
    for op in (scale_rows, plan):
        np.testing.assert_array_equal(ck.to_host(op(view, epilogue="y + 1")), x * np.arange(5)[:, None] + 1)
    with ck.capture(queue) as graph:
        fused = ck.elementwise("a + 1", {"a": scale_rows(view)})
    assert graph.launches == 1
    np.testing.assert_array_equal(ck.to_host(fused), x * np.arange(5)[:, None] + 1)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_reference_is_current():
    assert reference.PAGE.read_text("utf-8") == reference.page(), "run `make reference`"


def test_every_public_name_is_in_the_reference_with_a_docstring():
    exports = [export for listed in reference.sections().values() for export in listed]
    assert {*ck.__all__, "clkern.llm.load", "clkern.torch.QuantizationConfig"} <= {export.name for export in exports}
    assert [export.name for export in exports if not ast.get_docstring(export.node)] == []


def test_the_ops_page_lists_every_op():
    table = (ROOT / "docs/ops.md").read_text().partition("\n## ")[0]
    assert [name for name in ck.__all__ if name in OPERATIONS and f"`{name}`" not in table] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []
