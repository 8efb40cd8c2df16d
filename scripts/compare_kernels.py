"""Shows how a change alters the generated kernels: `python -m scripts.compare_kernels OLD [NEW]`.

Each tree lowers its standard workloads for its described devices, in a process of its own. Nothing is built.
The exit status is 1 if any source, grid, use of memory or config differs.
"""

from __future__ import annotations

import argparse
import difflib
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_WRITE = "import runpy, sys; runpy.run_path(sys.argv[1])['write'](*sys.argv[2:])"


def write(options: str) -> None:
    """Prints the kernels of the tree in the current folder, as JSON. It uses only names that old commits have too."""
    from clkern.device import POCL
    from clkern.kernels.base import candidates

    described = importlib.import_module("tests.devices.described")
    names, every_schedule = json.loads(options)
    texts = {}
    for name in names or described.DEVICES:
        device = described.DEVICES[name]
        device = replace(device, platform=POCL) if device.isa.startswith("avx") else device
        for label, problem, chosen in described.standard_problems(device, SimpleNamespace(setattr=setattr)):
            others = candidates(problem, device) if every_schedule else []
            defaults = {other.name: other for other in reversed(others)}
            key = f"{name}: {label}"
            while key in texts:  # a label leaves out the options that are numbers
                key += "'"
            lines = [line for each in (chosen, *defaults.values()) for line in _lines(problem, each, device)]
            texts[key] = "\n".join([*lines, *(f"candidate {other.config}" for other in others)])
    print(json.dumps(texts))


def _lines(problem: Any, schedule: Any, device: Any) -> Iterator[str]:
    from clkern.render import link

    yield f"config {schedule.config}"
    for launch in schedule.lower(problem, device):
        yield f"launch {launch.name}, global {launch.global_size}, local {launch.local_size}"
        yield f"bytes: local {launch.local_bytes}, private {launch.private_bytes}"
        yield " ".join(["constants", *(f"{constant.name}={constant.value}" for constant in launch.constants)])
        yield link([launch.text(device)], device)


def kernels_of(commit: str | None, devices: list[str], every_schedule: bool) -> dict[str, str]:
    """The text of each device's workloads, at `commit` or else in the working tree."""
    with tempfile.TemporaryDirectory() as folder:
        if commit:
            archive = subprocess.run(["git", "archive", commit], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
            subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        tree = folder if commit else str(ROOT)
        command = [sys.executable, "-c", _WRITE, __file__, json.dumps([devices, every_schedule])]
        environment = {**os.environ, "PYTHONPATH": tree}
        if commit:  # its compiled templates would only clutter the user's cache
            environment["XDG_CACHE_HOME"] = folder
        return dict(json.loads(subprocess.check_output(command, cwd=tree, env=environment)))


def differences(old: dict[str, str], new: dict[str, str], code_only: bool) -> dict[str, str]:
    """A unified diff for each workload that differs."""

    def lines(text: str) -> list[str]:
        if not code_only:
            return text.splitlines()
        return [" ".join(line.split()) for line in _COMMENT.sub("", text).splitlines() if line.strip()]

    def tokens(text: list[str]) -> list[str]:
        return re.findall(r"\w+|\S", " ".join(text)) if code_only else text

    texts = {key: (old.get(key, ""), new.get(key, "")) for key in old | new if old.get(key) != new.get(key)}
    pairs = {key: (lines(before), lines(after)) for key, (before, after) in texts.items()}
    return {
        key: "\n".join(difflib.unified_diff(before, after, key, key, n=2, lineterm=""))
        for key, (before, after) in pairs.items()
        if tokens(before) != tokens(after)
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old", help="a commit")
    parser.add_argument("new", nargs="?", help="another commit (default: the working tree)")
    parser.add_argument("--devices", nargs="+", default=[], help="names in tests/devices/described.py (default: all)")
    parser.add_argument("--code-only", action="store_true", help="ignore comments and white space")
    parser.add_argument("--every-schedule", action="store_true", help="also each schedule's default and candidates")
    parser.add_argument("--diffs", type=int, default=3, help="how many diffs to print (default: 3)")
    options = parser.parse_args()
    old, new = (kernels_of(commit, options.devices, options.every_schedule) for commit in (options.old, options.new))
    found = differences(old, new, options.code_only)
    print(*list(found.values())[: options.diffs], *found, f"{len(found)} of {len(old | new)} differ", sep="\n")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
