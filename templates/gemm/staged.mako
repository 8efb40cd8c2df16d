## `staged` is the config, and `block` the group's rows and columns. One load of the weights takes a tile `loaded`.
## With `scales_first` they are scaled on their way into local memory. Every work-item reaches every barrier.
<%page args="kernel, tile, grid, lhs_file, rhs_file, staged, block, lhs_step, loaded, scales_first, rhs_along_depth,
             lhs_along_depth, fold_step, prefetches, casts_vectors, parts_quads"/>\
<%namespace name="place" file="grid.mako"/>\
<%namespace name="sums" file="sums.mako"/>\
<%namespace name="finish" file="finish.mako"/>\
<%namespace name="lhs" file="${context['lhs_file']}"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
${sums.extensions()}\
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
    ${locate_tile()}\
    ${sums.declare_totals()}
    ${sums.declare()}
    ${prefetching_steps() if prefetches else steps()}\

% if tile.group:
    const int group = (${grid.last_k} - 1) / ${tile.segment};
% endif
    ${sums.fold()}\
    if (first_row + item_row < M) {
        ${finish.inside()}
    }
}
<%def name="locate_tile()">\
    const int row = min(first_row + item_row, ${times(over("M - 1", tile.rows), tile.rows)});
    const int col = first_col + item_col;
</%def>\
<%def name="steps()">\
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
                ${multiply_quad()}\
            }
        }
% if staged.buffers == 1:
        barrier(CLK_LOCAL_MEM_FENCE);
% elif staged.copy == "async":
        wait_group_events(1, &copied);
% endif
    }
</%def>\
<%def name="prefetching_steps()">\
    ${load(grid.first_k, "0")}
    int begin = ${grid.first_k}, now = 0;
    // The next step's loads are in flight while this one is multiplied. Only the last step may be a short one.
    for (; begin < ${grid.last_k} - ${staged.depth}; begin += ${staged.depth}) {
        ${prefetch(prefetches)}\
% if staged.buffers == 2:
        now = 1 - now;
% endif
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    #pragma nounroll
    for (int step = 0; step < ${grid.last_k} - begin; step += 4) {
        ${multiply_quad()}\
    }
</%def>\
## Each of an item's `tasks` is a scope around the multiplication, which keeps what it has fetched until it is stored.
<%def name="prefetch(tasks)">\
    {
% if tasks:
        const int task = ${plus(modulo("item", tasks[0].total) if tasks[0].is_shared else "item", tasks[0].first)};
        ${find(tasks[0].side, f"min(begin + {staged.depth} + 4 * quad, K - 4)")}\
        ${fetch_side(tasks[0].side)}\
        ${prefetch(tasks[1:])}\
    % if tasks[0].is_shared:
        if (item < ${tasks[0].total}) {
            ${store(tasks[0].side, "1 - now" if staged.buffers == 2 else "0")}\
        }
    % else:
        ${store(tasks[0].side, "1 - now" if staged.buffers == 2 else "0")}\
    % endif
% else:
    % if fold_step:
        ${locate_tile()}\
    % endif
        barrier(CLK_LOCAL_MEM_FENCE);  // it also keeps the compiler from putting off the loads
    % if parts_quads:
        // These tests always pass. Without them, ROCm's compiler would read the whole step into registers at once.
    % endif
    % for step in range(0, staged.depth, 4):
        ${f"if (length > {step // 4}) " if parts_quads else ""}{
            const int step = ${step};
            ${multiply_quad(is_followed=True)}\
        }
    % endfor
    % if staged.buffers == 1:
        barrier(CLK_LOCAL_MEM_FENCE);
    % endif
% endif
    }
</%def>\
## A quad `is_followed` if more of K is sure to come.
<%def name="multiply_quad(is_followed=False)">\
    const int piece = ${times("step / 4", tile.dot.pieces)};
    ${sums.multiply(staged_left, staged_right)}\
% if fold_step:
    const int next = begin + step + 4, group = (begin + step) / ${tile.segment};
    % if is_followed and fold_step == tile.segment:
    if ((step + 4) % ${fold_step} == 0) {
    % else:
    if ((step + 4) % ${fold_step} == 0 && next % ${tile.segment} == 0 && next < ${grid.last_k}) {
    % endif
        ${sums.restart()}\
    }
% endif
</%def>\
<%def name="declare_block(name, length)">\
local ${tile.dot.piece.c} ${name}[${staged.buffers}][${staged.depth // 4 * tile.dot.pieces}][${length}] \
__attribute__((aligned(32)));\
</%def>\
<%def name="load(begin, buffer, waits=True)">\
% if staged.copy == "async":
    ${copy_weights(begin, buffer)}\
% else:
    ${load_block("rhs", begin, buffer, block[1] // loaded.cols)}\
% endif
    ${load_block("lhs", begin, buffer, block[0])}\
% if staged.copy == "async" and waits:
    wait_group_events(1, &copied);
% endif
</%def>\
<%def name="load_block(side, begin, buffer, lines)">\
    for (int task = item; task < ${staged.quads * lines}; task += ${kernel.local_size[0]}) {
        ${find(side, plus(begin, "4 * quad"))}\
        if (k < K) {
            ${fetch_side(side)}\
            ${store(side, buffer)}\
        }
    }
</%def>\
## A task is one quad of a row, or of a strip of columns. Neighbouring tasks are neighbours in memory.
<%def name="find(side, k)">\
% if side == "lhs":
    ${split_task(lhs_along_depth, "block_row", block[0], 1)}\
    const int row = first_row + block_row, k = ${k};
% else:
    ${split_task(rhs_along_depth, "strip", block[1] // loaded.cols, loaded.cols)}\
    const int col = first_col + strip, k = ${k};
% endif
</%def>\
<%def name="split_task(is_along_depth, line, count, span)">\
% if is_along_depth:
    const int quad = ${modulo("task", staged.quads)}, ${line} = ${times(over("task", staged.quads), span)};
% else:
    const int quad = ${over("task", count)}, ${line} = ${times(modulo("task", count), span)};
% endif
</%def>\
<%def name="fetch_side(side)">\
% if side == "lhs":
    ${lhs.locate(loaded)}\
    ${lhs.fetch(loaded)}\
% else:
    ${rhs.locate(loaded)}\
    ${rhs.fetch(loaded)}\
    % if scales_first:
    ${sums.declare_scales(loaded, tile.depth.group_of("k"))}\
    % endif
% endif
</%def>\
<%def name="store(side, buffer)">\
% if side == "lhs":
    % for j in range(tile.dot.pieces):
    lhs_block[${buffer}][${piece_of_quad(j)}][block_row] = ${lhs.piece(loaded, 0, j)};
    % endfor
% else:
    % for v in range(loaded.vectors):
        % for j in range(tile.dot.pieces):
    ${store_vector(
        (sums.dequantized if scales_first else sums.unpacked)(loaded, v, j),
        f"&rhs_block[{buffer}][{piece_of_quad(j)}][{plus('strip', v * loaded.width)}]",
    )};
        % endfor
    % endfor
% endif
</%def>\
<%def name="store_vector(value, pointer)">\
${f"*(local {loaded.piece} *){pointer} = {value}" if casts_vectors else loaded.piece.vstore(value, pointer)}\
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
% if casts_vectors and tile.rows % 4 == 0:
(*(local const ${tile.piece} *)&lhs_block[now][${plus("piece", j)}][${plus("item_row", r - r % 4)}]).s${r % 4}\
% else:
lhs_block[now][${plus("piece", j)}][${plus("item_row", r)}]\
% endif
</%def>\
<%def name="staged_right(tile, v, j)" buffered="True">\
*(local const ${tile.piece} *)&rhs_block[now][${plus("piece", j)}][${plus("item_col", v * tile.vector_step)}]\
</%def>\
