"""A checkpoint in Hugging Face's format: where each of the model's tensors is stored, and in what form."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clkern.llm.checkpoint import Checkpoint, Rows, Stored
from clkern.llm.folder_config import described_by
from clkern.llm.folder_quantized import Quantization, mxfp4_reader
from clkern.llm.folder_text import FolderText
from clkern.llm.settings import BadInput, Settings
from clkern.llm.tensor_files import TensorFiles

_TRUNKS = "model.", "model.language_model.", "language_model.model."  # the last two lie beside a vision part
_HEADS = "lm_head", "language_model.lm_head"
_SUFFIXES = {"weight": (".weight", "", ".qweight", "_blocks"), "bias": (".bias", "_bias")}


def _in_mixture(*names: str) -> list[str]:
    return [f"{block}.{name}" for block in ("mlp", "block_sparse_moe") for name in names]


# For each of our names, the modules that may hold it. Where {} stands for an expert's number, each has its own.
_MODULES = {
    "token_embd": ["embed_tokens"],
    "output_norm": ["norm"],
    "attn_norm": ["input_layernorm"],
    "attn_q": ["self_attn.q_proj"],
    "attn_k": ["self_attn.k_proj"],
    "attn_v": ["self_attn.v_proj"],
    "attn_qkv": ["linear_attn.in_proj_qkv", "self_attn.qkv_proj"],
    "attn_gate": ["linear_attn.in_proj_z", "self_attn.q_proj"],
    "attn_q_norm": ["self_attn.q_norm"],
    "attn_k_norm": ["self_attn.k_norm"],
    "attn_sinks": ["self_attn.sinks"],
    "attn_output": ["self_attn.o_proj"],
    "post_attention_norm": ["post_attention_layernorm"],
    "ssm_conv1d": ["linear_attn.conv1d"],
    "ssm_alpha": ["linear_attn.in_proj_a"],
    "ssm_beta": ["linear_attn.in_proj_b"],
    "ssm_a": ["linear_attn.A_log"],
    "ssm_dt": ["linear_attn.dt"],
    "ssm_norm": ["linear_attn.norm"],
    "ssm_out": ["linear_attn.out_proj"],
    "ffn_norm": ["post_attention_layernorm"],
    "ffn_gate": ["mlp.gate_proj", "mlp.gate_up_proj"],
    "ffn_up": ["mlp.up_proj", "mlp.gate_up_proj"],
    "ffn_down": ["mlp.down_proj"],
    "post_ffw_norm": ["post_feedforward_layernorm"],
    "ffn_gate_inp": _in_mixture("gate", "router", "router.layer"),
    "ffn_gate_exps": _in_mixture("experts.{}.gate_proj", "experts.{}.w1", "experts.gate_up_proj", "input_linear"),
    "ffn_up_exps": _in_mixture("experts.{}.up_proj", "experts.{}.w3", "experts.gate_up_proj", "input_linear"),
    "ffn_down_exps": _in_mixture("experts.{}.down_proj", "experts.{}.w2", "experts.down_proj", "output_linear"),
    "ffn_gate_inp_shexp": ["mlp.shared_expert_gate"],
    "ffn_gate_shexp": ["mlp.shared_expert.gate_proj"],
    "ffn_up_shexp": ["mlp.shared_expert.up_proj"],
    "ffn_down_shexp": ["mlp.shared_expert.down_proj"],
}


class Folder(Checkpoint):
    """Opening it checks every tensor's name, shape and type against config.json."""

    default_format = "int8"

    def __init__(self, path: Path, queue: cl.CommandQueue) -> None:
        config = Settings.read(path / "config.json")
        self._queue, (self.family, self.architecture) = queue, described_by(config)
        self.text, self._quantization = FolderText(path), Quantization(config, path)
        self._files = files = TensorFiles(path, self._quantization.file_stem)
        self._trunk = next((trunk for trunk in _TRUNKS if f"{trunk}norm.weight" in files), _TRUNKS[0])
        self._modules = _MODULES | (
            {"ffn_norm": ["pre_feedforward_layernorm"]} if self.architecture.has_post_norms else {}
        )
        self._readers = {layer: self._readers_of(layer) for layer in range(self.architecture.layers)}
        self._ends = self._readers_of_ends()
        files.unmap()

    def take(self, layer: int | None) -> dict[str, Stored]:
        tensors = {name: read() for name, read in (self._ends if layer is None else self._readers[layer]).items()}
        self._files.unmap()
        return tensors

    def _readers_of(self, layer: int) -> dict[str, Callable[[], Stored]]:
        prefix = f"{self._trunk}layers.{layer}."
        is_joined = any(f"{prefix}self_attn.qkv_proj{suffix}" in self._files for suffix in _SUFFIXES["weight"])
        return {
            name: self._reader(name, shape, [prefix + module for module in self._modules[name.partition(".")[0]]])
            for name, shape in self.architecture.shapes(layer, is_joined).items()
        }

    def _readers_of_ends(self) -> dict[str, Callable[[], Stored]]:
        """A tied matrix may be stored under either name, or both. If the two differ, they were untied for training."""
        files, tables = self._files, [f"{self._trunk}embed_tokens"]
        if self.architecture.is_tied:
            table, heads = f"{tables[0]}.weight", [f"{head}.weight" for head in _HEADS if f"{head}.weight" in files]
            if table not in files:
                tables += _HEADS
            elif any(f"{head}.qweight" in files for head in _HEADS) or (
                heads and not np.array_equal(files.read(table), files.read(heads[0]))
            ):
                self.architecture = replace(self.architecture, is_tied=False)
        modules = {
            "token_embd.weight": tables,
            "output_norm.weight": [f"{self._trunk}norm"],
            "output.weight": [*_HEADS],
        }
        return {
            name: self._reader(name, shape, modules[name]) for name, shape in self.architecture.shapes(None).items()
        }

    def _reader(self, name: str, shape: tuple[int, ...], modules: list[str]) -> Callable[[], Stored]:
        """Checks the first of `modules` that the files have, and gives the function that reads our tensor from it."""
        ours, _, kind = name.partition(".")
        places = [(module, suffix) for module in modules for suffix in _SUFFIXES[kind or "weight"]]
        module, suffix = next((place for place in places if "".join(place).format(0) in self._files), places[0])
        if "".join((module, suffix)).format(0) not in self._files:
            raise BadInput(f"{self._files.folder} has no tensor {module.format(0)}{suffix}")

        axis = 1 if ours.endswith("_exps") else 0  # that of the matrix's rows
        rows = self._rows(ours, module, shape[axis])
        stored = (*shape[:axis], 2 * shape[axis], *shape[axis + 1 :]) if rows.run else shape
        each = [module.format(expert) for expert in range(shape[0])] if "{}" in module else [module]
        if suffix == ".qweight":
            return self._quantization.reader(self._files, each, stored, rows, self._queue)
        if suffix == "_blocks":
            return mxfp4_reader(self._files, module, stored, rows, self._queue)

        is_transposed = self.family.has_mingled_experts and len(shape) == 3
        if "{}" in module:
            stored = stored[1:]
        elif is_transposed:
            stored = stored[0], stored[2], stored[1]
        elif ours == "ssm_conv1d":
            stored = stored[0], 1, stored[1]
        for key in (keys := [part + suffix for part in each]):
            self._files.require(key, stored)
        return partial(self._floats, ours, keys, shape, rows, axis, is_transposed)

    def _rows(self, name: str, module: str, count: int) -> Rows:
        """Some modules hold two of our matrices, and then this picks one."""
        if module.endswith(("gate_up_proj", "input_linear")):
            return Rows(1 if self.family.has_mingled_experts else count, name.startswith("ffn_up"))
        if module.endswith("q_proj") and self.architecture.has_output_gate:
            return Rows(self.architecture.head_size, name == "attn_gate")
        return Rows()

    def _floats(
        self, name: str, keys: list[str], shape: tuple[int, ...], rows: Rows, axis: int, is_transposed: bool
    ) -> NDArray[Any]:
        parts = [self._files.read(key) for key in keys]
        tensor = np.stack(parts) if parts[0].ndim < len(shape) else parts[0]
        tensor = rows.of(tensor.swapaxes(1, 2) if is_transposed else tensor, axis).reshape(shape)
        if name == "ssm_a":
            return -np.exp(tensor.astype(np.float32))
        if self.family.has_centered_norms and name.endswith("_norm") and name != "ssm_norm":
            return tensor.astype(np.float32) + 1
        return tensor
