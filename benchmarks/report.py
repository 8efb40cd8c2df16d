"""Writes a run as JSON, a Markdown table and a plot."""

from __future__ import annotations

import json
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import pyopencl as cl

from clkern.profiling.table import duration

Result = dict[str, Any]
_CLIFF = 1.5
_MODELS = ("llm-", "resnet", "torch-compiled-", "torch-int8-", "torch-eager-")
_PACKAGES = ("pyopencl", "numpy", "torch", "onnxruntime", "openvino", "pyclblast", "llama-cpp-python")


def one_line(result: Result) -> str:
    ours, theirs = duration(result["seconds"]), duration(result["peer_seconds"])
    cost = f"; {result['cost']:.2f}x the cost for each element" if "cost" in result else ""
    return f"{result['name']}: {ours} against {theirs} for {result['peer']}, {result['ratio']:.2f}x{cost}"


def write(
    folder: Path, queue: cl.CommandQueue, results: list[Result], skipped: dict[str, str], flops_per_s: float
) -> None:
    machine = {**_machine(queue), "multiply-add ceiling": f"{flops_per_s / 1e9:.0f} GFLOP/s"}
    rows = [r for r in results if "beside" not in r]
    parts = (
        _table("Model", [r for r in rows if r["name"].startswith(_MODELS)]),
        _table("Kernel", [r for r in rows if not r["name"].startswith(_MODELS)]),
        _remarks(results, skipped, machine),
    )
    table = "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"
    print(table)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(
        json.dumps({"machine": machine, "rows": results, "skipped": skipped}, indent=1)
    )
    (folder / "results.md").write_text(table)
    if results:
        _plot([r for r in rows if r["name"].startswith(_MODELS)] or results, machine, folder / "results.png")


def _machine(queue: cl.CommandQueue) -> dict[str, str]:
    import threadpoolctl  # here, as the GPU rows need nothing but PyTorch

    cpuinfo = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    model = [re.search(rf"^{key}\s*: (.*)", cpuinfo, re.MULTILINE) for key in ("model name", "cpu family", "model")]
    machine = {
        "processor": "{} (family {}, model {})".format(*(m[1] for m in model)) if all(model) else platform.processor(),
        "matrix units (AMX)": "yes" if "amx_tile" in cpuinfo else "no",
        "device": f"{queue.device.name}, {queue.device.max_compute_units} compute units",
        "runtime": f"{queue.device.platform.name} {queue.device.driver_version}",
    }
    for package in _PACKAGES:
        try:
            machine[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    kernels = {pool["architecture"] for pool in threadpoolctl.threadpool_info() if "architecture" in pool}
    return {**machine, "OpenBLAS kernel": ", ".join(sorted(kernels))}


def _table(heading: str, results: list[Result]) -> list[str]:
    lines = [f"| {heading} | Peer | Peer's time | clkern | Ratio |", "|---|---|--:|--:|--:|"]
    for r in results:
        cells = r["title"], r["peer"], duration(r["peer_seconds"]), duration(r["seconds"]), f"**{r['ratio']:.2f}**"
        lines.append(f"| {' | '.join(cells)} |")
    return lines if results else []


def _remarks(results: list[Result], skipped: dict[str, str], machine: dict[str, str]) -> list[str]:
    missed = (r for r in results if r["target"] and r["ratio"] < r["target"])
    lines = [f"- {r['name']} misses its target: {r['ratio']:.2f} against {r['target']}" for r in missed]
    cliffs = (r for r in results if r.get("cost", 0) > _CLIFF)
    lines += [f"- a cliff beside {r['beside']}: {r['title']} costs {r['cost']:.2f} times as much" for r in cliffs]
    lines += [f"- {r['name']}, {key}: {value}" for r in results for key, value in r["notes"].items()]
    lines += [f"- {name} was not run: {reason}" for name, reason in skipped.items()]
    return lines + [f"- {key}: {value}" for key, value in machine.items()]


def _plot(results: list[Result], machine: dict[str, str], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 1.2 + 0.3 * len(results)), layout="constrained")
    ratios = figure.subplots()
    for row, r in enumerate(results):
        ratios.barh(row, r["ratio"] - 1, left=1, color="tab:red" if r["ratio"] < 1 else "tab:blue", height=0.6)
        ratios.plot(r["spread"], [row, row], color="black", linewidth=1)
        ratios.annotate(f" {r['ratio']:.2f}", (max(1, r["ratio"], r["spread"][1]), row), va="center", fontsize=8)
    ratios.set_yticks(range(len(results)), [f"{r['title']} / {r['peer']}" for r in results], fontsize=8)
    ratios.set_ylim(len(results) - 0.5, -0.5)
    ratios.set_xscale("log", base=2)
    ratios.xaxis.set_major_formatter("{x:g}x")
    ratios.margins(x=0.12)
    ratios.axvline(1, color="black", linewidth=0.8)
    ratios.set_xlabel("peer's time / clkern's (line: the rounds' spread)")
    figure.suptitle(f"{machine['processor']}; {machine['runtime']}", fontsize=10)
    figure.savefig(path, dpi=110)
