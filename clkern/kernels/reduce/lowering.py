"""Deals one reduction out to work-items, and makes its launch."""

from __future__ import annotations

import math
from dataclasses import replace

from clkern.device import Device
from clkern.dtypes import index_type
from clkern.expr.nodes import Input, walk
from clkern.kernels.faults import fault_flag
from clkern.kernels.fusion import Formula, Fusion
from clkern.kernels.launch import Constant, Launch, Param, sizes
from clkern.kernels.reduce.nest import LoopNest
from clkern.kernels.reduce.reduction import Reduction, columns
from clkern.kernels.reduce.stages import Stages
from clkern.layout import ceil_div, merge_axes, next_power_of_two, round_up

_CPU_ELEMENTS_PER_ITEM = 8192
_USUAL_SUB_GROUP = 32
_TEMPLATES = {"along": "along", "across": "across", "turned": "transposed"}  # for each `vectors` of a config


def one_launch(
    reduction: Reduction, name: str, device: Device, nest: LoopNest, local_size: int, split_size: int | None
) -> Launch:
    """`split_size` is how many of an output's elements one block takes, where it is not all of them."""
    team, vectors, width, strip = nest.team, nest.vectors, nest.width, nest.strip
    size, across = reduction.size, vectors != "along"
    row, col = columns(reduction) if across else (reduction.kept, [])
    rows, cols = reduction.extent(row), reduction.extent(col)
    strips = max(1, ceil_div(cols, strip * width))
    strip_cols = round_up(ceil_div(cols, strips), width) if across else 1
    blocks = rows * strips * (ceil_div(size, split_size) if split_size else 1) * (cols > 0)
    if team == "item":
        block_elements = max(1, strip_cols * (split_size or size))
        batch = max(1, _CPU_ELEMENTS_PER_ITEM // block_elements) if device.is_cpu else 1
        items = ceil_div(blocks, batch)
    else:
        batch = max(1, local_size // (nest.team_size or _USUAL_SUB_GROUP))
        items = ceil_div(blocks, batch) * local_size

    numbers = {"blocks": blocks, "size": size} | ({"batch": batch} if team != "group" else {})
    numbers |= {"rows": rows, "split_size": split_size} if split_size else {}
    numbers |= {"cols": cols, "strips": strips, "strip_cols": strip_cols} if across else {}
    whole_size = reduction.original_count or size
    numbers |= {"rescue_size": whole_size} if reduction.rescue_read.roots else {}
    reach = max(whole_size, size + (split_size or size * (not across)))
    index = index_type(blocks + batch * local_size, cols + strip_cols, reach)
    params: list[Param] = sizes(index, **numbers)

    piece = _joinable_run(reduction, width) if vectors == "turned" else 0

    def over_elements(label: str, formula: Formula) -> tuple[Fusion, bool]:
        shape = formula.tensors[0].shape if formula.tensors else reduction.shape
        run, k = reduction.last_run(reduction.reduced, formula)
        run_size = math.prod(shape[axis] for axis in k)
        # Where runs would leave most lanes idle, a transposed block finds each lane's place once for all its rows.
        fills_lanes = piece or 2 * run_size >= width
        keeps_runs = vectors == "along" or (vectors == "turned" and label == "sweep_" and fills_lanes)
        if not (keeps_runs and size):
            run, k = [], reduction.reduced
        if formula.roots:
            params.extend(sizes(index, **{f"{label}size": math.prod(shape[axis] for axis in reduction.axes)}))
        if run:
            abreast = min(local_size, next_power_of_two(ceil_div(run_size, width)))
            params.extend(sizes(index, **{f"{label}run_size": run_size}) + sizes(**{f"{label}abreast": abreast}))
        return formula.along(label, row=row, col=col, run=run, k=k), bool(run)

    read, read_has_runs = over_elements("", reduction.read)
    sweep, sweep_has_runs = over_elements("sweep_", reduction.sweep)
    finish = reduction.finish.along("finish_", row=row, col=col, split=reduction.axes)
    carry = reduction.carry.along("carry_", row=row, col=col)
    rescue_test = reduction.rescue_test.along("test_", row=row, col=col)
    rescue_read = reduction.rescue_read.along("rescue_", row=row, col=col, k=reduction.axes)
    leaves = (node for node in walk(finish.roots + carry.roots + rescue_test.roots) if isinstance(node, Input))
    count_type = next((node.type for node in leaves if node.name == "count"), None)
    if count_type:
        params.append(Constant("count", whole_size, count_type))
    if reduction.fault:
        params.append(fault_flag("fault", reduction.fault))

    stages = Stages(
        reduction.reducers,
        reduction.resumes,
        reduction.carried,
        count_type,
        read.code,
        finish.code,
        carry.code,
        sweep.code if sweep.sinks else None,
        rescue_test.code,
        rescue_read.code,
        read_has_runs,
        sweep_has_runs,
        piece,
    )
    state_bytes = sum(reducer.state_bytes(width if across else 1) for reducer in reduction.reducers)
    batch_bytes = 8 * width * max(width, nest.unroll) * len(reduction.reducers)
    carried_bytes = sum(value.type.computed.size * width for value in reduction.carried)
    return Launch(
        f"reduce/{_TEMPLATES[vectors]}",
        f"{name}_{team}_{vectors}{width}",
        {"nest": replace(nest, index_type=index), "stages": stages},
        [*(p for fusion in (read, finish, carry, sweep, rescue_test, rescue_read) for p in fusion.params()), *params],
        items=(items,),
        local_size=(local_size,),
        local_bytes=state_bytes * local_size * (team != "item"),
        private_bytes=(state_bytes + carried_bytes) * strip + batch_bytes,
        needs_opencl2=team == "sub_group",
    )


def _joinable_run(reduction: Reduction, width: int) -> int:
    """The size of the sweep's runs, if several fill a vector and only arrays that are steady along them cut it up."""
    sweep = reduction.sweep
    if not (sweep.sinks and reduction.size):
        return 0
    run, k = reduction.last_run(reduction.reduced, sweep)
    cut = [tensor for tensor in sweep.tensors if len(merge_axes([tensor], reduction.reduced)) > 1]
    if not run or any(tensor not in sweep.arrays or tensor.strides[k[-1]] for tensor in cut):
        return 0
    run_size = math.prod(cut[0].shape[axis] for axis in k)
    return next((piece for piece in (2, 4, 8) if piece == run_size and piece < width), 0)
