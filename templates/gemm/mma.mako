## `blocks` are the two rings, and `patch` is a warp's sums. `tile` is a lane's part of those, and one load of the
## weights takes a tile `loaded`. An operand that lies in memory as its block does is `copied` as it is. Without
## asynchronous copies, an item's chunks are `held` in registers during the multiplication.
## Integer weights become halves straight from their codes, as the tile `coded` gives them.
<%page args="kernel, tile, grid, epilogue, lhs_file, rhs_file, fragment, patch, warps_across, blocks, loaded,
             coded, copied, held, lhs_along_depth, fold_step, is_roomy"/>\
<%namespace name="place" file="grid.mako"/>\
<%namespace name="sums" file="sums.mako"/>\
<%namespace name="finish" file="finish.mako"/>\
<%namespace name="warp" file="/matrix/warp.mako"/>\
<%namespace name="copies" file="/matrix/copies.mako"/>\
<%namespace name="lhs" file="${context['lhs_file']}"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
${lhs.functions()}
${rhs.functions(tile)}
${warp.functions(blocks)}
% if coded:
${warp.halves_of_codes()}
% endif
% if copied or fragment.defers_copies:
${copies.functions()}
% endif

${product(*blocks)}
<%def name="product(left, right)">\
// A work-group computes ${left.lines} x ${right.lines} outputs on the matrix unit, \
and a warp ${patch.rows} x ${patch.cols} of them.
// K goes by in steps of ${left.depth}, through a ring of ${left.buffers} buffers:
// one is multiplied while the others are filled.
${warp.signature(is_roomy)} {
    ${kernel.pointers}

    ${warp.enter(blocks, [patch])}
    ${copies.enter(blocks)}
    ${place.locate()}\
    const int first_row = down * ${left.lines}, warp_row = ${times(over("warp", warps_across), patch.rows)};
    const int first_col = across * ${right.lines}, warp_col = ${times(modulo("warp", warps_across), patch.cols)};
    const int lane_row = first_row + warp_row + lane_down * ${tile.rows};
    const int row = min(lane_row, (M - 1) / ${tile.rows} * ${tile.rows}), col = first_col + warp_col + lane_col;
    ${sums.declare_totals()}
    ${warp.declare(patch)}
    #pragma nounroll
    for (int filled = 0; filled < ${left.buffers - 1}; filled++) {
        const int ahead = ${plus(grid.first_k, times("filled", left.depth))};
        ${fill(left, right)}
    }
    int begin = ${grid.first_k}, now = 0;
% if held:
    ${steady_steps(left, right)}\
% endif
    for (; begin < ${grid.last_k}; begin += ${left.depth}) {
        ${copies.wait(left.buffers - 2)}
        ${find_next(left)}
        ${fill(left, right)}
        ${multiply(left, right)}\
    }

% if tile.group:
    const int group = (${grid.last_k} - 1) / ${tile.segment};
% endif
    ${fold()}\
    if (lane_row < M) {
% if epilogue.sinks[0].is_unit("row") and not tile.is_scaled:
        ${finish_columns(tile.accumulator.vector(min(8, tile.rows)))}
% else:
        ${finish.inside()}
% endif
    }
}\
</%def>\
<%def name="find_next(block)">\
    const int filled = (now ? now : ${block.buffers}) - 1, ahead = begin + ${(block.buffers - 1) * block.depth};\
</%def>\
## A step `is_followed` if more of K is sure to come. Sums that then always start anew need not be set to zero.
<%def name="multiply(left, right, is_followed=False)">\
    ${warp.unroll()}
    for (int step = 0; step < ${left.depth}; step += ${fragment.depth}) {
        ${warp.multiply(
            patch, (left, left.at("warp_row", "step", "now")), (right, right.at("warp_col", "step", "now"))
        )}
% if fold_step:
        const int next = begin + step + ${fragment.depth};
    ## Without the branch, ROCm would load all of an integer fold's scales early, and spill.
    % if is_followed and fold_step == tile.segment and fragment.element.is_float:
        if ((next - begin) % ${fold_step} == 0) {
    % else:
        if ((next - begin) % ${fold_step} == 0 && next % ${tile.segment} == 0 && next < ${grid.last_k}) {
    % endif
            const int group = (begin + step) / ${tile.segment};
            ${fold()}\
            ${" = ".join(patch.names)} = 0;
        }
% endif
    }
    now = now == ${left.buffers - 1} ? 0 : now + 1;
</%def>\
<%def name="steady_steps(left, right)">\
    // If all the group's chunks are whole and aligned, then until K nears its end they need no tests.
    local int is_irregular;
    if (item == 0) is_irregular = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    global const ${fragment.stored.c} ${", ".join(f"*from{n}" for n in range(len(held)))};
% for n, (block, first) in enumerate(held):
    {
        const int task = ${plus("item", first)}, ahead = begin + ${(left.buffers - 1) * left.depth};
        ${find_source(block)}
        from${n} = (global const ${fragment.stored.c} *)chunk;
        if (chunk_length < ${fragment.chunk} || (size_t)chunk % 16) atomic_or(&is_irregular, 1);
    }
% endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    const int steady_k = is_irregular ? 0 : min(${grid.last_k}, length);
    for (; begin <= steady_k - ${left.buffers * left.depth}; begin += ${left.depth}) {
        ${find_next(left)}
% for n, (block, _) in enumerate(held):
        const uint4 held${n} = *(global const uint4 *)from${n};
        from${n} += ${times(f"(long){block.depth}", depth_stride(block))};
% endfor
        ${copies.wait()}
% for block in left, right:
    % if block not in dict(held):
        ${fill_block(block)}
    % endif
% endfor
        ${multiply(left, right, is_followed=True)}\
% for n, (block, first) in enumerate(held):
        {
            const int task = ${plus("item", first)};
            ${copies.find_chunk(block)}
            *(local uint4 *)(${block.at("block_line", "block_k", "filled")}) = held${n};
        }
% endfor
    }
</%def>\
<%def name="depth_stride(block)" buffered="True">${rhs.depth_stride() if block.is_across else 1}</%def>\
<%def name="fold()">\
% for r in range(tile.rows):
    const ${tile.sum} ${", ".join(f"sum{r}_{v} = {patch.vector(r, v)}" for v in range(tile.vectors))};
    % if patch.sums_rows:
    const ${tile.sum} row_sum${r} = ${patch.vector(r, patch.across)};
    % endif
% endfor
    ${sums.fold()}\
</%def>\
## Fills the buffers `filled` with K from `ahead` on. Past the end of K both hold zeros, as either might hide a NaN.
<%def name="fill(left, right)">\
    if (ahead < ${grid.last_k}) {
        ${fill_block(left)}
        ${fill_block(right)}
    }
    ${copies.commit()}\
</%def>\
<%def name="fill_block(block)">\
% if block in copied:
    <%copies:each_task count="${block.chunks}">\
        ${find_source(block)}
        ${copies.copy(block, "filled", "chunk", f"k < {grid.last_k} ? chunk_length : 0")}\
    </%copies:each_task>\
% else:
    ${(load_rows if block.side == "left" else load_weights)(block, block.depth // 4)}\
% endif
</%def>\
## Declares the `chunk` of memory that `task` copies.
<%def name="find_source(block)">\
    ${copies.find_chunk(block)}
% if block.side == "left":
    const int row = first_row + ${patch.dealt("block_line")}, k = ahead + block_k;
    ${lhs.locate(loaded)}\
    ${lhs.chunk(loaded)}\
% else:
    const int col = first_col + block_line, k = ahead + block_k;
    ${rhs.chunk(fragment.chunk)}\
% endif
</%def>\
<%def name="load_rows(block, quads)">\
    <%copies:each_task count="${block.lines * quads}">\
% if lhs_along_depth:
        const int block_line = task / ${quads}, block_k = task % ${quads} * 4;
% else:
        const int block_line = task % ${block.lines}, block_k = task / ${block.lines} * 4;
% endif
        const int row = first_row + ${patch.dealt("block_line")}, k = ahead + block_k;
        local ushort4 *to = (local ushort4 *)(${block.at("block_line", "block_k", "filled")});
        if (k < ${grid.last_k}) {
            ${lhs.locate(loaded)}\
            ${lhs.fetch(loaded)}\
            *to = ${bits(lhs.piece(loaded, 0, j) for j in range(4))};
        } else {
            *to = 0;
        }\
    </%copies:each_task>\
</%def>\
<%def name="load_weights(block, quads)">\
    <%copies:each_task count="${block.lines // loaded.cols * quads}">\
        const int block_line = task / ${quads} * ${loaded.cols}, block_k = task % ${quads} * 4;
        const int col = first_col + block_line, k = ahead + block_k;
        local ${quad_type()} *to = (local ${quad_type()} *)(${block.at("block_line", "block_k", "filled")});
        if (k < ${grid.last_k}) {
            ${rhs.locate(loaded)}\
            ${rhs.fetch(loaded)}\
% for v in range(loaded.vectors):
            ${(store_codes if coded else store_pieces)(v, block.pitch // 4)}\
% endfor
        } else {
            for (int c = 0; c < ${loaded.cols}; c++) to[c * ${block.pitch // 4}] = 0;
        }\
    </%copies:each_task>\
</%def>\
<%def name="store_codes(v, pitch)">\
    const ${coded.piece} word${v} = ${rhs.codes(coded, v)};
% for lane in range(coded.width):
    to[${(v * coded.width + lane) * pitch}] = \
halves_of_codes(${coded.piece.lane(f"word{v}", lane)}, ${tile.weights.offset});
% endfor
</%def>\
<%def name="store_pieces(v, pitch)">\
% for j in range(tile.dot.pieces):
    const ${loaded.piece} piece${v}_${j} = ${sums.unpacked(loaded, v, j)};
% endfor
% for lane in range(loaded.width):
    to[${(v * loaded.width + lane) * pitch}] = \
${bits(loaded.piece.lane(f"piece{v}_{j}", lane) for j in range(tile.dot.pieces))};
% endfor
</%def>\
<%def name="quad_type()">${"ushort4" if fragment.element.is_float else "uint"}</%def>\
## A quad, from its pieces. The fragment's type holds them exactly.
<%def name="bits(pieces)" filter="trim" buffered="True">
% if fragment.element.tag == "bf16":
convert_ushort4(as_uint4(${f32.vector(4).join(pieces)}) >> 16)
% elif fragment.element.tag == "f16":
convert_ushort4(encode_f16x4(${f32.vector(4).join(pieces)}))
% else:
${next(pieces)}
% endif
</%def>\
## Where the output's rows are adjacent, as with NCHW, a `column` of a lane's rows is one vector.
<%def name="finish_columns(column)">\
% for c, offset in enumerate(patch.lane_cols):
    % for first in range(0, tile.rows, column.width):
    if (${plus("row", first)} < M && ${plus("col", offset)} < N) {
        const ${column} y = ${column.join(patch.cell(first + r, c) for r in range(column.width))};
        ${epilogue.statements(
            column.width, "row", f"M - {grouped(plus('row', first))}", {"y": "y"},
            row=plus("row", first), col=plus("col", offset),
        )}
    }
    % endfor
% endfor
</%def>\
