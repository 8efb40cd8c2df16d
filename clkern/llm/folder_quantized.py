"""The quantized matrices of a folder: GPTQ, AWQ and MXFP4."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

import clkern as ck
from clkern.llm.checkpoint import Rows
from clkern.llm.settings import BadInput, Settings
from clkern.llm.tensor_files import FLOATS, TensorFiles

_FILES = "quantize_config.json", "quant_config.json"  # where GPTQ's and AWQ's own tools put their settings
_BLOCK = 32  # weights that share a scale in MXFP4 and Q8_0


class Quantization:
    """What a folder says of its GPTQ or AWQ matrices."""

    def __init__(self, config: Settings, folder: Path) -> None:
        stated = [
            config.section("quantization_config"),
            *(Settings.read(folder / name, optional=True) for name in _FILES),
        ]
        stated = [each for each in stated if each.values]
        merged = {key: value for each in reversed(stated) for key, value in each.values.items() if value is not None}
        settings = Settings(" or ".join(each.source for each in stated), merged)
        self.layout: str | None = None
        self.file_stem = str(stem) if (stem := settings.get("model_file_base_name")) else None
        if not stated:
            return
        if settings.get("quant_method") is None and stated[-1].source in _FILES:
            method = "awq" if "w_bit" in merged else "gptq"
        else:
            method = settings.one_of("quant_method", "gptq", "awq", "mxfp4", required=True)
        if method == "gptq":
            settings.one_of("bits", 4, 8)
            settings.one_of("is_marlin_format", False)
            self.layout = _gptq_format(stated)
        elif method == "awq":
            settings.one_of("w_bit" if "w_bit" in merged else "bits", 4)
            settings.one_of("version" if settings.get("version") else "format", "gemm", "GEMM")
            settings.one_of("zero_point", True)
            self.layout = "awq"
        # Some matrices may have settings of their own, under patterns of names. Their tensors' shapes say which.
        overrides = [settings.section(key) for key in ("dynamic", "extra_config")]
        rules = [
            each.section(name) for each in overrides for name, rule in each.values.items() if isinstance(rule, dict)
        ]
        self._group_sizes = [_group_size(each) for each in [settings, *(r for r in rules if r.get("group_size"))]]

    def reader(
        self, files: TensorFiles, modules: list[str], shape: tuple[int, ...], rows: Rows, queue: cl.CommandQueue
    ) -> Callable[[], ck.PackedWeight]:
        """Checks a matrix of that stored `shape`, or the matrices of a stack, and gives the function that loads it."""
        if self.layout is None:
            raise BadInput(f"{modules[0]} is quantized, and {files.folder} has no settings that say how")
        *stack, n, k = shape
        bits = 8 if self.layout != "awq" and files.entry(f"{modules[0]}.qweight").shape == (k // 4, n) else 4
        count = files.entry(f"{modules[0]}.scales").shape[:1]
        sizes = [k if size == -1 else size for size in self._group_sizes]
        size = next((size for size in sizes if (-(-k // size),) == count), sizes[0])
        groups, order, per_word = -(-k // size), None, 32 // bits
        for module in modules:
            words = (k, n // 8) if self.layout == "awq" else (k // per_word, n)
            files.require(f"{module}.qweight", words, ("I32",))
            files.require(f"{module}.qzeros", (groups, n // per_word), ("I32",))
            files.require(f"{module}.scales", (groups, n), FLOATS[:3])
            if (order := _activation_order(files, f"{module}.g_idx", np.arange(k) // size)) is not None and stack:
                raise BadInput(f"{module} was quantized in activation order, which experts cannot have here")
        return partial(_load, files, modules, bool(stack), self.layout, bits, size, order, rows, queue)


def _gptq_format(stated: list[Settings]) -> str:
    """The two formats differ by one in every zero point, so a wrong guess would spoil the model and show no error."""
    keys = [(each, key) for each in stated for key in ("checkpoint_format", "format") if each.get(key)]
    formats = {each.one_of(key, "gptq", "gptq_v2"): f"{key} in {each.source}" for each, key in keys}
    if len(formats) > 1:
        raise BadInput(f"{formats['gptq']} is 'gptq', but {formats['gptq_v2']} is 'gptq_v2'; correct the wrong one")
    return next(iter(formats), "gptq")


def _group_size(settings: Settings) -> int:
    key = "q_group_size" if settings.get("q_group_size") else "group_size"
    return -1 if settings.get(key) == -1 else settings.count(key, 128)


def _activation_order(files: TensorFiles, name: str, in_order: NDArray[Any]) -> NDArray[np.int32] | None:
    """None for groups that are in order, as any other costs a launch in each product."""
    if name not in files:
        return None
    files.require(name, in_order.shape, ("I32", "I64"))
    if np.array_equal(groups := files.read(name), in_order):
        return None
    if not np.array_equal(np.sort(groups), in_order):
        raise BadInput(f"{name} does not have the groups that config.json's group_size implies")
    return groups.astype(np.int32)


def _load(
    files: TensorFiles,
    modules: list[str],
    is_stack: bool,
    layout: str,
    bits: int,
    group_size: int,
    order: NDArray[np.int32] | None,
    rows: Rows,
    queue: cl.CommandQueue,
) -> ck.PackedWeight:
    def part(name: str, per_element: int) -> NDArray[Any]:
        matrices = [rows.of(files.read(f"{module}.{name}"), 1, per_element) for module in modules]
        return np.stack(matrices) if is_stack else matrices[0]

    # These layouts have a column for each row of the matrix, or a word for several.
    data, scales, zeros = part("qweight", 8 if layout == "awq" else 1), part("scales", 1), part("qzeros", 32 // bits)
    if bits == 8:
        zeros = zeros.view(np.uint32) + np.uint32(0x01010101 if layout == "gptq" else 0)
        return _eight_bits(data, scales, zeros.view(np.uint8), group_size, order, queue)
    shape = (*scales.shape[:-2], scales.shape[-1], data.shape[-2] * (1 if layout == "awq" else 8))
    arrays = [ck.to_device(each, queue) for each in (data, scales, zeros)]
    g_idx = None if order is None else ck.to_device(order, queue)
    try:
        group_size = -1 if group_size == shape[-1] else group_size
        return ck.import_weight(layout, arrays[0], arrays[1], shape, group_size, zeros=arrays[2], g_idx=g_idx)
    except ck.InvalidProblemError as error:
        raise BadInput(f"{modules[0]} is not the {layout} matrix that config.json implies: {error}") from None


def _eight_bits(
    data: NDArray[Any],
    scales: NDArray[Any],
    zeros: NDArray[np.uint8],
    group_size: int,
    order: NDArray[np.int32] | None,
    queue: cl.CommandQueue,
) -> ck.PackedWeight:
    """The usual symmetric kind fits Q8_0 exactly. clkern has no 8-bit format for the others, so they become floats."""
    codes = np.ascontiguousarray(data.swapaxes(-1, -2)).view(np.uint8)
    scales, zeros, k = scales.swapaxes(-1, -2), zeros.swapaxes(-1, -2), codes.shape[-1]
    groups = np.arange(k) // group_size if order is None else order
    if order is None and (zeros == 128).all() and scales.dtype == np.float16 and not (group_size | k) % _BLOCK:
        each_block = np.ascontiguousarray(scales[..., groups[::_BLOCK]])[..., None].view(np.uint8)
        return _from_blocks("gguf_q8_0", each_block, (codes ^ 128).reshape(*codes.shape[:-1], -1, _BLOCK), queue)
    values = (codes.astype(np.float32) - zeros[..., groups]) * scales[..., groups].astype(np.float32)
    return ck.pack_weight(ck.to_device(values, queue), "float16")


def mxfp4_reader(
    files: TensorFiles, module: str, shape: tuple[int, ...], rows: Rows, queue: cl.CommandQueue
) -> Callable[[], ck.PackedWeight]:
    """As `Quantization.reader`, for a stack of gpt-oss."""
    blocks = *shape[:-1], -(-shape[-1] // _BLOCK)
    files.require(f"{module}_blocks", (*blocks, _BLOCK // 2), ("U8",))
    files.require(f"{module}_scales", blocks, ("U8",))

    def load() -> ck.PackedWeight:
        # Here a byte holds the weights 2j and 2j + 1 of its block, and in GGUF the weights j and j + 16.
        first, second = np.split(rows.of(files.read(f"{module}_blocks"), 1), 2, axis=-1)
        codes = np.stack([first & 15 | second << 4, first >> 4 | second & 240], axis=-1).reshape(*first.shape[:-1], -1)
        return _from_blocks("gguf_mxfp4", rows.of(files.read(f"{module}_scales"), 1)[..., None], codes, queue)

    return load


def _from_blocks(layout: str, scales: NDArray[Any], codes: NDArray[Any], queue: cl.CommandQueue) -> ck.PackedWeight:
    """`scales` and `codes` are the bytes of each block, as `[..., N, blocks, bytes]`."""
    *rows, blocks, _ = codes.shape
    data = np.concatenate([scales, codes], axis=-1).reshape(*rows, -1)
    return ck.import_weight(layout, ck.to_device(data, queue), None, (*rows, blocks * _BLOCK), None)
