"""Proves a GPU's matrix instruction, type by type, before any schedule may use it."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from clkern.device import Device, MatrixUnit
from clkern.dtypes import ScalarType
from clkern.errors import BuildError
from clkern.kernels.fragments import Block, Fragment, Patch
from clkern.kernels.launch import Launch, Pointer
from clkern.layout import Tensor
from clkern.runtime.build.programs import build_program

_ITEMS = 64  # several warps
_CUT = 3  # elements that each line lacks, so that its last copy is a short one
_ROWS = 128  # of the array of operands, for each block
_COLS = 128
_COMPLAINT = re.compile(r"\berror *: *(?:\S+:\d+: *)?(.+)")  # without its place, which differs from type to type


def with_proven_unit(facts: Device, claim: MatrixUnit, cl_device: cl.Device) -> Device:
    """`facts` with as much of `claim` as gives exact products, and a line for each way of failing."""
    failures, prover = [], _Prover(cl_device)
    # A compiler that refuses cp.async may still take the instruction.
    for unit in dict.fromkeys([claim, claim._replace(has_async_copy=False)]):
        device = replace(facts, matrix_unit=unit)
        by_fault: dict[str | None, tuple[ScalarType, ...]] = {}
        for element in unit.elements:
            fault = _fault(device, element, prover)
            by_fault[fault] = (*by_fault.get(fault, ()), element)
        failures += [f"{unit._replace(elements=elements)}: {fault}" for fault, elements in by_fault.items() if fault]
        if proven := by_fault.get(None):
            facts = replace(facts, matrix_unit=unit._replace(elements=proven))
            break
    return replace(facts, failed_probes=(*facts.failed_probes, *failures))


def probe_launch(fragment: Fragment) -> Launch:
    """Blocks that lie along K, and then, where the schedules stage them so, blocks across it and blocks in slabs."""
    patch = Patch("sums", fragment, 2, 2)
    sides = {"left": _ITEMS // fragment.lanes * patch.rows, "right": patch.cols}
    is_float = fragment.element.is_float

    def block(side: str, way: str) -> Block:
        is_across = way == "across" or (way == "slabs" and side == "right" and is_float)
        slab = fragment.slab(side, is_across) if way == "slabs" else 0
        return Block(f"{side}_{way}", side, fragment.element, sides[side], 2 * fragment.depth, 1, is_across, slab)

    ways = {"along": True, "across": is_float, "slabs": fragment.instruction.has_block_reads}
    products = tuple((block("left", way), block("right", way)) for way, is_used in ways.items() if is_used)
    blocks = sum(products, ())
    pitch = _COLS + fragment.chunk // 2  # every other line is off the alignment of a copy
    operands = Tensor.contiguous("operands", fragment.element, (len(blocks), _ROWS, pitch))
    results = Tensor.contiguous("results", fragment.sums.scalar, (len(products), *sides.values()))
    return Launch(
        "probe_matrix",
        f"probe_matrix_{fragment.element.tag}",
        {"fragment": fragment, "patch": patch, "products": products, "shape": operands.shape[1:], "cut": _CUT},
        [Pointer("operands", operands), Pointer("results", results, writes=True)],
        items=(_ITEMS,),
        local_size=(_ITEMS,),
    )


def _fault(device: Device, element: ScalarType, prover: _Prover) -> str | None:
    fragment = Fragment.of(device, element)
    assert fragment
    launch = probe_launch(fragment)
    shape, result = launch.pointers[0].tensor.shape, launch.pointers[1].tensor
    # Any order of summing these is exact. Bytes take all their values, as each side reads them its own way.
    operands = np.random.default_rng(0).integers(0, 64 if element.is_float else 256, shape).astype(element.dtype)
    results = np.zeros(result.shape, result.type.dtype)
    try:
        prover.run(launch, device, operands, results)
    except BuildError as error:
        complaint = _COMPLAINT.search(error.log)
        return f"does not build: {complaint[1][:160]}" if complaint else "does not build"
    except cl.Error as error:
        return f"does not run: {error}"
    blocks = [_seen(block, array) for block, array in zip(sum(launch.arguments["products"], ()), operands, strict=True)]
    expected = [left @ right.T for left, right in zip(blocks[::2], blocks[1::2], strict=True)]
    return None if np.array_equal(results, expected) else "gives wrong sums"


def _seen(block: Block, array: NDArray[Any]) -> NDArray[np.int64]:
    """The block's lines, as the instruction should read them."""
    is_codes = block.side == "right" and not block.element.is_float
    values = (array.view(np.uint8) if is_codes else array)[: block.shape[0], : block.shape[1]].astype(np.int64)
    values[:, -_CUT:] = 0
    return values.T if block.is_across else values


class _Prover:
    """Runs probes in a context of its own, which it gives up after a fault: that may leave a context unusable."""

    def __init__(self, cl_device: cl.Device) -> None:
        self._cl_device = cl_device
        self._context: cl.Context | None = None

    def run(self, launch: Launch, device: Device, operands: NDArray[Any], results: NDArray[Any]) -> None:
        context = self._context = self._context or cl.Context([self._cl_device])
        (kernel,) = build_program(context, self._cl_device, device, launch).all_kernels()
        self._context = None
        queue, flags = cl.CommandQueue(context), cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        source, target = (cl.Buffer(context, flags, hostbuf=array.view(np.uint8)) for array in (operands, results))
        kernel(queue, launch.global_size, launch.local_size, source, np.uint64(0), target, np.uint64(0)).wait()
        cl.enqueue_copy(queue, results, target)
        self._context = context
