## `staged` is the config, and `block` the group's rows and columns. One load of the weights takes a tile `loaded`.
## With `scales_first` they are scaled on their way into local memory. Every work-item reaches every barrier.
<%page args="kernel, tile, grid, lhs_file, rhs_file, staged, block, lhs_step, loaded, scales_first, rhs_along_depth,
             fold_step"/>\
<%namespace name="place" file="grid.mako"/>\
<%namespace name="sums" file="sums.mako"/>\
<%namespace name="finish" file="finish.mako"/>\
<%namespace name="lhs" file="${context['lhs_file']}"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
${lhs.functions()}
${rhs.functions(loaded if scales_first else tile)}
// A work-group computes ${block[0]} x ${block[1]} outputs, by steps of ${staged.depth} along K: load, sync, multiply.
//
//                      +--------------+
//                      |  rhs_block   |  unpacked once, for the whole group
//     +-----------+    +--+--+--+--+--+
//     | lhs_block |    |##|  |  |##|  |  a work-item owns ${tile.rows} rows of ${tile.vectors} vector(s); neighbours
//     |           |    +--+--+--+--+--+  take adjacent vectors, so their reads fall in different banks
//     +-----------+    +--------------+
${kernel.signature} {
    ${kernel.pointers}

    ${declare_block("lhs_block", lhs_step)}
    ${declare_block("rhs_block", block[1])}
    ${place.locate()}\
    const int item = get_local_id(0), first_row = ${times("down", block[0])}, first_col = across * ${block[1]};
    const int item_row = ${times(over("item", staged.items_across), tile.rows)};
    const int item_col = ${times(modulo("item", staged.items_across), 4)};
    const int row = min(first_row + item_row, ${times(over("M - 1", tile.rows), tile.rows)});
    const int col = first_col + item_col;
    ${sums.declare_totals()}
    ${sums.declare()}
% if staged.buffers == 2:
    ${load(grid.first_k, "0")}
    for (int begin = ${grid.first_k}, now = 0; begin < ${grid.last_k}; begin += ${staged.depth}, now = 1 - now) {
        barrier(CLK_LOCAL_MEM_FENCE);
        ${load(plus("begin", staged.depth), "1 - now", waits=False)}
% else:
    for (int begin = ${grid.first_k}; begin < ${grid.last_k}; begin += ${staged.depth}) {
        const int now = 0;
        ${load("begin", "0")}
        barrier(CLK_LOCAL_MEM_FENCE);
% endif
        #pragma unroll
        for (int step = 0; step < ${staged.depth}; step += 4) {
            if (begin + step < ${grid.last_k}) {
                const int piece = ${times("step / 4", tile.dot.pieces)};
                ${sums.multiply(staged_left, staged_right)}\
% if tile.dot.is_integer:
                const int next = begin + step + 4, group = (begin + step) / ${tile.segment};
                if ((step + 4) % ${fold_step} == 0 && next % ${tile.segment} == 0 && next < ${grid.last_k}) {
                    ${sums.fold()}\
                    ${" = ".join(f"sum{r}_{v}" for r, v in tile.cells)} = 0;
                }
% endif
            }
        }
% if staged.buffers == 1:
        barrier(CLK_LOCAL_MEM_FENCE);
% elif staged.copy == "async":
        wait_group_events(1, &copied);
% endif
    }

% if tile.group:
    const int group = (${grid.last_k} - 1) / ${tile.segment};
% endif
    ${sums.fold()}\
    if (first_row + item_row < M) {
        ${finish.inside()}
    }
}
<%def name="declare_block(name, length)">\
local ${tile.dot.piece.c} ${name}[${staged.buffers}][${staged.depth // 4 * tile.dot.pieces}][${length}] \
__attribute__((aligned(32)));\
</%def>\
<%def name="load(begin, buffer, waits=True)">\
% if staged.copy == "async":
    ${copy_weights(begin, buffer)}\
% else:
    ${load_weights(begin, buffer, staged.depth // 4, block[1] // loaded.cols)}\
% endif
    ${load_rows(begin, buffer, staged.depth // 4)}\
% if staged.copy == "async" and waits:
    wait_group_events(1, &copied);
% endif
</%def>\
<%def name="load_weights(begin, buffer, quads, strips)">\
    for (int task = item; task < ${quads * strips}; task += ${kernel.local_size[0]}) {
% if rhs_along_depth:
        const int quad = ${modulo("task", quads)}, strip = ${times(over("task", quads), loaded.cols)};
% else:
        const int quad = ${over("task", strips)}, strip = ${times(modulo("task", strips), loaded.cols)};
% endif
        const int col = first_col + strip, k = ${plus(begin, "4 * quad")};
        if (k < K) {
            ${rhs.locate(loaded)}\
            ${rhs.fetch(loaded)}\
% if scales_first:
            ${sums.declare_scales(loaded, tile.depth.group_of("k"))}\
% endif
% for v in range(loaded.vectors):
    % for j in range(tile.dot.pieces):
            ${loaded.piece.vstore(
                (sums.dequantized if scales_first else sums.unpacked)(loaded, v, j),
                f"&rhs_block[{buffer}][{piece_of_quad(j)}][{plus('strip', v * loaded.width)}]",
            )};
    % endfor
% endfor
        }
    }
</%def>\
<%def name="load_rows(begin, buffer, quads)">\
    for (int task = item; task < ${quads * block[0]}; task += ${kernel.local_size[0]}) {
        const int quad = ${modulo("task", quads)}, block_row = ${over("task", quads)};
        const int row = first_row + block_row, k = ${plus(begin, "4 * quad")};
        if (k < K) {
            ${lhs.locate(loaded)}\
            ${lhs.fetch(loaded)}\
% for j in range(tile.dot.pieces):
            lhs_block[${buffer}][${piece_of_quad(j)}][block_row] = ${lhs.piece(loaded, 0, j)};
% endfor
        }
    }
</%def>\
<%def name="copy_weights(begin, buffer)">\
    event_t copied = 0;
    for (int step = 0; step < ${staged.depth}; step++) {
        const int k = min(${plus(begin, "step")}, K - 1);
        ${rhs.async_copy(f"rhs_block[{buffer}][step]", block[1])}\
    }
</%def>\
<%def name="piece_of_quad(j)" buffered="True">${plus(times("quad", tile.dot.pieces), j)}</%def>\
<%def name="staged_left(tile, r, j)" buffered="True">\
lhs_block[now][${plus("piece", j)}][${plus("item_row", r)}]\
</%def>\
<%def name="staged_right(tile, v, j)" buffered="True">\
*(local const ${tile.piece} *)&rhs_block[now][${plus("piece", j)}][${plus("item_col", v * tile.vector_step)}]\
</%def>\
