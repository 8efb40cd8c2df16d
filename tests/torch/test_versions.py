"""Which releases of PyTorch are taken. `make test-torch-versions` runs the whole folder on each real one."""

import re

import pytest

from clkern.torch.compat import accelerator, versions
from scripts.test_torch_versions import VERSIONS
from tests.support import ROOT, run_python


def imported_as(version, before=""):
    return run_python(f"""
        import torch
        torch.__version__ = type(torch.__version__)("{version}")
        {before}
        import clkern.torch
        assert torch.ones(2).to("opencl").tolist() == [1, 1]
    """)


def test_an_old_release_is_refused():
    assert "PyTorch 2.10.1, which is too old" in imported_as("2.10.1").stderr


@pytest.mark.skipif(versions.RELEASE == (2, 11), reason="it lacks a name that later releases must have")
def test_a_newer_release_is_tried():
    done = imported_as("3.0.0a0+git1234")
    assert done.returncode == 0, done.stderr


def test_a_newer_release_is_refused_if_it_lacks_a_name():
    errors = imported_as("2.100.0", "del torch._C._acc.create_empty_tensor").stderr
    assert re.search(r"ImportError: .* 2.100.0, which lacks .*torch._C._acc.create_empty_tensor.* pip install", errors)


def test_every_private_name_in_use_is_checked():
    sources = "".join(path.read_text() for path in (ROOT / "clkern" / "torch").rglob("*.py"))
    used = {*re.findall(r"(?<![.\w])torch\.((?:\w+\.)*_[a-zA-Z]\w*(?:\.\w+)*)", sources)}
    used |= {".".join(pair) for pair in re.findall(r"from torch\.(_[\w.]+) import (\w+)", sources)}
    used |= {f"_C._accelerator_{name}" for name in accelerator.FUNCTIONS}
    listed = [f"{name}." for name in versions.PRIVATE_NAMES.split()]

    def is_listed(name):
        return any(each.startswith(f"{name}.") or f"{name}.".startswith(each) for each in listed)

    assert len(used) > 20
    assert [name for name in used if not name.startswith("_foreach_") and not is_listed(name)] == []


def test_the_extras_and_the_make_target_name_the_same_releases():
    oldest, newest = (".".join(map(str, release)) for release in (versions.OLDEST, versions.NEWEST_TESTED))
    assert (VERSIONS[0], VERSIONS[-1]) == (oldest, newest)
    assert {*re.findall(r"torch>(.*)", (ROOT / "setup.cfg").read_text())} == {f"={oldest}"}
