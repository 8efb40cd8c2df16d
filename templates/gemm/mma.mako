## `blocks` are the two rings, and `patch` is a warp's sums. `tile` is a lane's part of those, and one load of the
## weights takes a tile `loaded`. An operand that lies in memory as its block does is copied as it is.
<%page args="kernel, tile, grid, epilogue, lhs_file, rhs_file, fragment, patch, warps_across, blocks, loaded,
             copies_rows, copies_weights, lhs_along_depth, fold_step"/>\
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
% if copies_rows or copies_weights or fragment.defers_copies:
${copies.functions()}
% endif

${product(*blocks)}
<%def name="product(left, right)">\
// A work-group computes ${left.lines} x ${right.lines} outputs on the matrix unit, \
and a warp ${patch.rows} x ${patch.cols} of them.
// K goes by in steps of ${left.depth}, through a ring of ${left.buffers} buffers:
// one is multiplied while the others are filled.
${warp.signature()} {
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
    for (int begin = ${grid.first_k}, now = 0; begin < ${grid.last_k}; begin += ${left.depth}) {
        ${copies.wait(left.buffers - 2)}
        const int filled = (now ? now : ${left.buffers}) - 1, ahead = begin + ${(left.buffers - 1) * left.depth};
        ${fill(left, right)}
        ${warp.unroll()}
        for (int step = 0; step < ${left.depth}; step += ${fragment.depth}) {
            ${warp.multiply(
                patch, (left, left.at("warp_row", "step", "now")), (right, right.at("warp_col", "step", "now"))
            )}
% if fold_step:
            const int next = begin + step + ${fragment.depth};
            if ((next - begin) % ${fold_step} == 0 && next % ${tile.segment} == 0 && next < ${grid.last_k}) {
                const int group = (begin + step) / ${tile.segment};
                ${fold()}\
                ${" = ".join(patch.names)} = 0;
            }
% endif
        }
        now = now == ${left.buffers - 1} ? 0 : now + 1;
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
        ${copy_rows(left) if copies_rows else load_rows(left, left.depth // 4)}
        ${copy_weights(right) if copies_weights else load_weights(right, right.depth // 4)}
    }
    ${copies.commit()}\
</%def>\
<%def name="copy_rows(block)">\
    <%copies:each_task count="${block.chunks}">\
        ${copies.find_chunk(block)}
        const int row = first_row + ${patch.dealt("block_line")}, k = ahead + block_k;
        ${lhs.locate(loaded)}\
        ${lhs.chunk(loaded)}
        ${copies.copy(block, "filled", "chunk", f"k < {grid.last_k} ? chunk_length : 0")}\
    </%copies:each_task>\
</%def>\
<%def name="copy_weights(block)">\
    <%copies:each_task count="${block.chunks}">\
        ${copies.find_chunk(block)}
        const int col = first_col + block_line, k = ahead + block_k;
        ${rhs.chunk(fragment.chunk)}
        ${copies.copy(block, "filled", "chunk", f"k < {grid.last_k} ? chunk_length : 0")}\
    </%copies:each_task>\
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
    % for j in range(tile.dot.pieces):
            const ${loaded.piece} piece${v}_${j} = ${sums.unpacked(loaded, v, j)};
    % endfor
    % for lane in range(loaded.width):
            to[${(v * loaded.width + lane) * block.pitch // 4}] = \
${bits(loaded.piece.lane(f"piece{v}_{j}", lane) for j in range(tile.dot.pieces))};
    % endfor
% endfor
        } else {
            for (int c = 0; c < ${loaded.cols}; c++) to[c * ${block.pitch // 4}] = 0;
        }\
    </%copies:each_task>\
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
