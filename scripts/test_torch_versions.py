"""Runs the PyTorch device's tests on each release of PyTorch: `make test-torch-versions [VERSIONS="2.11 2.14"]`."""

from __future__ import annotations

import argparse
import configparser
import subprocess
import sys
import venv

from scripts.ensure_runtime import HOME, ROOT

VERSIONS = ("2.11", "2.12", "2.13", "2.14")


def _requirements(version: str) -> list[str]:
    """Those of the extra `test-torch`, with another PyTorch."""
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    listed = setup["options.extras_require"]["test-torch"].strip().splitlines()
    return [f"torch=={version}.*", *(each for each in listed if not each.startswith("torch=="))]


def _verdict(version: str, pytest_arguments: list[str]) -> str:
    """Each release has a virtual environment of its own. PyPI's builds for Linux take about 6 GB each."""
    folder = HOME / f"torch-{version}"
    python = folder / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    if not python.exists():
        venv.create(folder, with_pip=True)
    print(f"== PyTorch {version}", flush=True)
    if subprocess.run(
        [python, "-m", "pip", "install", "--quiet", "--editable", ROOT, *_requirements(version)]
    ).returncode:
        return "could not be installed"
    tests = subprocess.run([python, "-m", "pytest", "-q", "-m", "not slow", *pytest_arguments], cwd=ROOT)
    return "failed" if tests.returncode else "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest, in place of the usual.")
    parser.add_argument("--versions", nargs="*", help=f"such as 2.11 or 2.12.1 (default: {' '.join(VERSIONS)})")
    options, pytest_arguments = parser.parse_known_args()
    pytest_arguments = pytest_arguments or ["-n", "auto", "tests/torch"]
    verdicts = {version: _verdict(version, pytest_arguments) for version in options.versions or VERSIONS}
    for version, verdict in verdicts.items():
        print(f"PyTorch {version}: {verdict}")
    return 0 if set(verdicts.values()) == {"passed"} else 1


if __name__ == "__main__":
    sys.exit(main())
