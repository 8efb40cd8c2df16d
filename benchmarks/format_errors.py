"""Each packed format's size and error on a real layer: `python -m benchmarks.format_errors`."""

from __future__ import annotations

import numpy as np
import safetensors
from huggingface_hub import hf_hub_download

import clkern as ck
from clkern import to_device, to_host

MODEL, LAYER = "HuggingFaceTB/SmolLM2-135M-Instruct", "model.layers.15.mlp.up_proj.weight"
FORMATS = [
    ("float16", None, "float32"),
    ("int8", None, "float32"),
    ("int8", 32, "float16"),
    ("float8_e4m3fn", None, "float32"),
    ("float8_e5m2", None, "float32"),
    ("int4", 32, "float32"),
    ("int4", 32, "float16"),
    ("int4", 128, "float32"),
]


def main() -> None:
    with safetensors.safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as file:
        w = file.get_tensor(LAYER)
    x = np.random.default_rng(0).standard_normal((256, w.shape[1]), np.float32)
    exact, queue = x @ w.astype(np.float64).T, ck.default_queue()

    def error(weight: ck.PackedWeight, activations: str | None) -> str:
        y = to_host(ck.linear(to_device(x, queue), weight, activations=activations))
        return f"{np.linalg.norm(y - exact) / np.linalg.norm(exact):.2%}"

    print(
        "| Format | Group | Scales | Bytes for each weight | Error | With int8 activations |\n|---|---|---|--:|--:|--:|"
    )
    for format, group_size, scale_dtype in FORMATS:
        weight = ck.pack_weight(to_device(w, queue), format, group_size=group_size, scale_dtype=scale_dtype)
        size = f"{weight.nbytes / w.size:.3f}"
        cells = [group_size or "row", scale_dtype, error(weight, "int8")] if weight.group_size else [""] * 3
        print(f"| {format} | {cells[0]} | {cells[1]} | {size} | {error(weight, None)} | {cells[2]} |")


if __name__ == "__main__":
    main()
