"""The package, installed away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT


def installed(requirement, folder):
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", folder, requirement]
    subprocess.run(command, check=True)
    return {**os.environ, "PYTHONPATH": str(folder)}


def demo(folder, environment):
    code = "import clkern.cli, clkern.resources as r; print(r.TEMPLATES); exit(clkern.cli.main(['demo', '--budget=0']))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=folder, env=environment, text=True)
    assert output.startswith(str(folder / "clkern" / "templates"))
    assert "linear_f32_q4g32" in output


def test_a_wheel_built_from_the_sdist_holds_every_data_file_and_runs_the_demo(tmp_path):
    left_out = shutil.ignore_patterns(".*", "*.egg-info", "dist", "__pycache__")
    shutil.copytree(ROOT, tmp_path / "source", ignore=left_out)
    shutil.rmtree(tmp_path / "source" / "build", ignore_errors=True)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, tmp_path / "source"],
        check=True,
        capture_output=True,
    )
    (wheel,) = tmp_path.glob("*.whl")
    environment = installed(wheel, tmp_path / "site")
    for path in [*(ROOT / "templates").rglob("*.mako"), *(ROOT / "tuning").rglob("*.json")]:
        assert (tmp_path / "site" / "clkern" / path.relative_to(ROOT)).exists()
    assert (tmp_path / "site" / "bin" / "clkern").exists()
    demo(tmp_path / "site", environment)


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a git checkout")
def test_a_git_url_runs_the_demo(tmp_path):
    demo(tmp_path, installed(f"git+{ROOT.as_uri()}", tmp_path))
