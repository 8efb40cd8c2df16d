"""Writes a run as JSON, a Markdown table and a plot."""

from __future__ import annotations

import json
import platform
import re
import statistics
from importlib import metadata
from pathlib import Path
from typing import Any

import pyopencl as cl
import threadpoolctl

from clkern.cli.output import duration

Result = dict[str, Any]
_CLIFF = 1.5
_CONVOLUTIONS_TARGET = 1.2
_PACKAGES = ("pyopencl", "numpy", "torch", "onnxruntime", "pyclblast", "llama-cpp-python")


def one_line(result: Result) -> str:
    ours, theirs = duration(result["seconds"]), duration(result["peer_seconds"])
    cost = f"; {result['cost']:.2f}x the cost for each element" if "cost" in result else ""
    return f"{result['name']}: {ours} against {theirs} for {result['peer']}, {result['ratio']:.2f}x{cost}"


def write(
    folder: Path, queue: cl.CommandQueue, results: list[Result], skipped: dict[str, str], flops_per_s: float
) -> None:
    machine = {**_machine(queue), "multiply-add ceiling": f"{flops_per_s / 1e9:.0f} GFLOP/s"}
    parts = (
        _table([r for r in results if "beside" not in r]),
        _neighbours([r for r in results if "beside" in r]),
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
        _plot([r for r in results if r["target"]] or results, machine, folder / "results.png")


def _machine(queue: cl.CommandQueue) -> dict[str, str]:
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


def _table(results: list[Result]) -> list[str]:
    lines = [
        "| Workload | Peer | Peer's time | clkern | Ratio | Spread | Target | Share of ceiling (peer's) |",
        "|---|---|--:|--:|--:|--:|--:|---|",
    ]
    for r in results:
        ceiling = f"{r['read_bytes_per_s'] / 1e9:.0f} GB/s" if r["bound_by"] == "read" else r["bound_by"]
        cells = [
            r["title"],
            r["peer"],
            duration(r["peer_seconds"]),
            duration(r["seconds"]),
            f"**{r['ratio']:.2f}**",
            "{:.2f} to {:.2f}".format(*r["spread"]),
            "" if r["target"] is None else f"{r['target']}{'' if r['ratio'] >= r['target'] else ', missed'}",
            f"{r['share']:.0%} of {ceiling} ({r['peer_share']:.0%})" if r["share"] else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return lines if results else []


def _neighbours(results: list[Result]) -> list[str]:
    def cell(r: Result) -> str:
        cost = f"**{r['cost']:.2f}**" if r["cost"] > _CLIFF else f"{r['cost']:.2f}"
        return f"{r['title']}: {cost} ({r['ratio']:.2f}x)"

    lines = ["| Row | Its neighbours: cost for each element (ratio to the peer) |", "|---|---|"]
    for beside in dict.fromkeys(r["beside"] for r in results):
        lines.append(f"| {beside} | {'; '.join(cell(r) for r in results if r['beside'] == beside)} |")
    return lines if results else []


def _remarks(results: list[Result], skipped: dict[str, str], machine: dict[str, str]) -> list[str]:
    lines = []
    if convolutions := [r["ratio"] for r in results if r["name"].startswith("conv-") and r["target"]]:
        mean = statistics.geometric_mean(convolutions)
        lines.append(f"- {len(convolutions)} convolution(s): geometric mean {mean:.2f}, target {_CONVOLUTIONS_TARGET}")
    for r in results:
        if any(r.get("workspace_bytes", ())):
            lines.append("- {}, workspace: {:,} bytes become {:,}".format(r["name"], *r["workspace_bytes"]))
    lines += [f"- {r['name']}, {key}: {value}" for r in results for key, value in r["notes"].items()]
    lines += [f"- {name} was not run: {reason}" for name, reason in skipped.items()]
    return lines + [f"- {key}: {value}" for key, value in machine.items()]


def _plot(results: list[Result], machine: dict[str, str], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 1.2 + 0.3 * len(results)), layout="constrained")
    ratios, shares = figure.subplots(1, 2, sharey=True, width_ratios=(3, 1))
    for row, r in enumerate(results):
        colour = "tab:red" if r["target"] and r["ratio"] < r["target"] else "tab:blue"
        ratios.barh(row, r["ratio"] - 1, left=1, color=colour, height=0.6)
        ratios.plot(r["spread"], [row, row], color="black", linewidth=1)
        ratios.annotate(f" {r['ratio']:.2f}", (max(1, r["ratio"], r["spread"][1]), row), va="center", fontsize=8)
        if r["target"]:
            ratios.plot(r["target"], row, marker="|", markersize=12, color="tab:orange", markeredgewidth=2)
        shares.barh(row, 100 * r["share"], color="tab:gray", height=0.6)
    ratios.set_yticks(range(len(results)), [f"{r['title']} / {r['peer']}" for r in results], fontsize=8)
    ratios.set_ylim(len(results) - 0.5, -0.5)
    ratios.set_xscale("log", base=2)
    ratios.xaxis.set_major_formatter("{x:g}x")
    ratios.margins(x=0.12)
    ratios.axvline(1, color="black", linewidth=0.8)
    ratios.set_xlabel("peer's time / clkern's (line: spread; orange: target)")
    shares.set_xlabel("% of ceiling")
    figure.suptitle(f"{machine['processor']}; {machine['runtime']}", fontsize=10)
    figure.savefig(path, dpi=110)
