"""`python -m benchmarks --peer cuda`: the rows that judge a GPU, timed by events beside cuBLAS and cuDNN.

`--peer cpu` rehearses the same code at small sizes.
"""

from __future__ import annotations

import fnmatch
import json
import multiprocessing
import sys
from concurrent.futures import Executor, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

import clkern as ck
from benchmarks import torch_peer
from clkern.calls.dispatch import operation_of
from clkern.cli.output import device_title, print_table
from clkern.profiling.table import duration
from clkern.runtime.target import state_of
from clkern.selftest.case import mismatch
from clkern.tuner.bench import DeviceBench
from clkern.tuner.ceilings import Ceilings
from clkern.tuner.choose import choose

_COMPARED = 1 << 22  # elements of a result, at most about so many
_TOLERANCES = {"float32": 1e-4, "float16": 1e-2}
_OPTIONS: dict[str, dict[str, Any]] = {
    "conv": {"padding": "same", "channels_last": True},
    "reduce": {"axis": -1},
    "layer_norm": {"eps": 1e-5},
    "rms_norm": {"eps": 1e-6},
}


class Row(NamedTuple):
    name: str
    op: str
    dtype: str
    shapes: list[tuple[int, ...]]
    target: float = 0.75
    of: str = "bandwidth"  # what the target is a share of: that, or the peer's speed


def rows(is_small: bool) -> list[Row]:
    """The inputs of the last four fill 256 MiB. A weight and a KV cache are kept out of the cache by the timers."""
    n, batch = (256, 1) if is_small else (4096, 32)

    def conv(side: int, channels: int, taps: int) -> Row:
        shapes = [(batch, side, side, channels), (channels, taps, taps, channels)]
        return Row(f"conv{taps}x{taps}-{channels}", "conv", "float16", shapes, 0.6, "peer")

    return [
        Row("matmul-f32", "matmul", "float32", [(n, n)] * 2, 0.8, "peer"),
        Row("matmul-f16", "matmul", "float16", [(n, n)] * 2, 0.7, "peer"),
        *(conv(*layer) for layer in [(56, 64, 3), (28, 128, 3), (14, 256, 3), (14, 1024, 1)]),
        Row("int4-gemv", "linear", "float16", [(1, 2 * n), (7 * n, 2 * n)]),
        Row("decode-attention", "attention", "float16", [(8, 32, 1, 128), *[(8, 8, n, 128)] * 2]),
        Row("sum", "reduce", "float32", [(4 * n, n)]),
        *(Row(op, op, "float16", [(8 * n, n)]) for op in ("softmax", "layer_norm", "rms_norm")),
    ]


def run(device: str, patterns: list[str], rounds: int, folder: Path) -> int:
    """Returns 1 if any row failed or differed from the peer. The other rows still run."""
    every = rows(is_small=device == "cpu")
    for pattern in patterns:
        if not fnmatch.filter([row.name for row in every], pattern):
            sys.exit(f"no row matches {pattern!r}; expected one of {', '.join(row.name for row in every)}")
    results, failures = [], {}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as peer:
        try:
            peer_title = peer.submit(torch_peer.describe, device).result()
        except (ImportError, RuntimeError) as error:
            sys.exit(f"--peer {device}: {error}")
        queue = ck.default_queue()
        target = state_of(queue).target
        print(f"{device_title(target.device)} beside {peer_title}", flush=True)
        for row in every:
            if any(fnmatch.fnmatch(row.name, pattern) for pattern in patterns):
                print(row.name, file=sys.stderr)
                try:
                    results.append(_measure(row, queue, peer, device, rounds))
                except (ck.ClkernError, cl.Error, RuntimeError) as error:
                    failures[row.name] = str(error)
    # If the peer reads faster than our own streaming loop does, its rate is the truer ceiling.
    peer_rates = [result["bytes"] / result["peer_seconds"] for result in results if result["name"] == "sum"]
    bandwidth = max([Ceilings.measure(target).bytes_per_s, *peer_rates])
    for result in results:
        best = result["peer_seconds"] if result["of"] == "peer" else result["bytes"] / bandwidth
        result["share"] = best / result["seconds"]
    print_table(map(_cells, results), "row", "peer", "clkern", "reached", "target", "of", "")
    print(
        f"bandwidth: {bandwidth / 1e9:,.1f} GB/s",
        *(f"{name} failed: {why}" for name, why in failures.items()),
        sep="\n",
    )
    folder.mkdir(parents=True, exist_ok=True)
    facts = {"device": device_title(target.device), "peer": peer_title, "bytes_per_s": bandwidth}
    (folder / f"peer-{device}.json").write_text(json.dumps({**facts, "rows": results, "failed": failures}, indent=1))
    return int(bool(failures))


def _measure(row: Row, queue: cl.CommandQueue, peer: Executor, device: str, rounds: int) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    hosts = [rng.standard_normal(shape, np.float32).astype(row.dtype) for shape in row.shapes]
    arguments: list[Any] = [ck.to_device(host, queue) for host in hosts]
    if row.op == "linear":  # the peer multiplies by the same values in float16
        arguments[1] = ck.pack_weight(arguments[1], "int4", scale_dtype=np.float16)
        hosts[1] = ck.to_host(arguments[1].dequantize()).astype(row.dtype)
    elif row.op == "conv":
        arguments[1] = ck.pack_filter(arguments[1], channels_last=True)
    elif row.op == "reduce":
        arguments.insert(0, "sum")
    expected, peer_seconds = peer.submit(torch_peer.measure, device, row.op, hosts, row.of == "bandwidth").result()

    function, options = getattr(ck, row.op), _OPTIONS.get(row.op, {})
    op = operation_of(function)
    _, values, state = op.key(call := op.call_of(*arguments, **options))
    problem, args = op.describe(call, state)
    default = choose(problem, args, state.target, with_records=False)
    config = default.schedule.config
    got = ck.to_host(function(*arguments, **options, config=config))
    step = got.size // _COMPARED | 1
    if fault := mismatch(got.ravel()[::step], expected.ravel()[::step], _TOLERANCES[row.dtype]):
        raise RuntimeError(f"it differs from the peer: {fault}")
    bench = DeviceBench(default, values)
    return row._asdict() | {
        "config": config,
        "seconds": min(bench.time(config) for _ in range(rounds)),
        "peer_seconds": peer_seconds,
        "bytes": sum(problem.bytes_touched(slot.tensor) for slot in args.slots if slot.tensor),
    }


def _cells(result: dict[str, Any]) -> list[str]:
    times = duration(result["peer_seconds"]), duration(result["seconds"])
    verdict = "missed" if result["share"] < result["target"] else ""
    return [result["name"], *times, f"{result['share']:.2f}", f"{result['target']:.2f}", result["of"], verdict]
