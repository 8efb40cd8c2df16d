<%namespace name="sums" file="sums.mako"/>\
<%namespace name="lhs" file="${context['lhs_file']}"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
${sums.functions()}
// A work-group computes ${span[0]} x ${span[1]} outputs. It walks K in steps of ${staged.depth}: load, sync, multiply.
//
//                      +--------------+
//                      |  rhs_tiles   |  unpacked once, for the whole group
//     +-----------+    +--+--+--+--+--+
//     | lhs_tiles |    |##|  |  |##|  |  each work-item owns ${tile.rows} rows of ${tile.vectors} vector(s); neighbours
//     |           |    +--+--+--+--+--+  take adjacent vectors, so their reads fall in different banks
//     +-----------+    +--------------+
${kernel.signature} {
    ${kernel.pointers}

    local ${tile.dot.piece.c} lhs_tiles[${staged.buffers}][${staged.depth // 4 * tile.dot.pieces}][${lhs_step}] __attribute__((aligned(32)));
    local ${tile.dot.piece.c} rhs_tiles[${staged.buffers}][${staged.depth // 4 * tile.dot.pieces}][${span[1]}] __attribute__((aligned(32)));
    const int item = get_local_id(0), batch = get_global_id(2);
    const int first_row = get_global_id(1) * ${span[0]}, first_col = get_group_id(0) * ${span[1]};
    const int down = item / ${staged.items_across} * ${tile.rows}, across = item % ${staged.items_across} * 4;
    const int row = min(first_row + down, (M - 1) / ${tile.rows} * ${tile.rows}), col = first_col + across;
    ${tile.total} total[${tile.size}] = {${", ".join(["0"] * tile.size)}};
    ${sums.declare_sums()}
% if staged.buffers == 2:
    ${load("0", "0")}
% endif
    for (int begin = 0; begin < K; begin += ${staged.depth}) {
% if staged.buffers == 2:
        const int now = begin / ${staged.depth} % 2;
        barrier(CLK_LOCAL_MEM_FENCE);
        ${load(f"begin + {staged.depth}", "1 - now", waits=False)}
% else:
        const int now = 0;
        ${load("begin", "0")}
        barrier(CLK_LOCAL_MEM_FENCE);
% endif
        #pragma unroll
        for (int step = 0; step < ${staged.depth}; step += 4) {
            if (begin + step < K) {
                const int piece = step / 4 * ${tile.dot.pieces};
                ${sums.multiply(staged_left, staged_right)}\
% if tile.dot.is_integer:
                const int next = begin + step + 4, group = (begin + step) / ${tile.segment};
                if ((step + 4) % ${fold_step} == 0 && next % ${tile.segment} == 0 && next < K) {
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
    const int group = (K - 1) / ${tile.segment};
% endif
    ${sums.fold()}\
    if (first_row + down < M) {
        ${sums.finish_all()}
    }
}
<%def name="load(begin, buffer, waits=True)">\
% if staged.copy == "async":
    ${copy_weights(begin, buffer)}\
% else:
    for (int task = item; task < ${staged.depth // 4} * ${span[1] // loaded.cols}; task += ${kernel.local_size[0]}) {
    % if rhs_along_depth:
        const int quad = task % ${staged.depth // 4}, strip = task / ${staged.depth // 4} * ${loaded.cols};
    % else:
        const int quad = task / ${span[1] // loaded.cols}, strip = task % ${span[1] // loaded.cols} * ${loaded.cols};
    % endif
        const int col = first_col + strip, k = ${begin} + 4 * quad;
        if (k < K) {
            ${rhs.locate(loaded)}\
            ${rhs.fetch(loaded)}\
    % for v in range(loaded.vectors):
        % if scales_first:
            const ${loaded.piece} scale${v} = ${loaded.piece.convert(rhs.scale(loaded, loaded.col(v), tile.depth.group_of("k")), f32)};
        % endif
        % for j in range(tile.dot.pieces):
            ${loaded.piece.vstore(sums.unpacked(loaded, v, j) + f" * scale{v}" * scales_first, f"&rhs_tiles[{buffer}][quad * {tile.dot.pieces} + {j}][strip + {v * loaded.width}]")};
        % endfor
    % endfor
        }
    }
% endif
    for (int task = item; task < ${staged.depth // 4} * ${span[0]}; task += ${kernel.local_size[0]}) {
        const int quad = task % ${staged.depth // 4}, line = task / ${staged.depth // 4};
        const int row = first_row + line, k = ${begin} + 4 * quad;
        if (k < K) {
            ${lhs.locate(loaded)}\
            ${lhs.fetch(loaded)}\
    % for j in range(tile.dot.pieces):
            lhs_tiles[${buffer}][quad * ${tile.dot.pieces} + ${j}][line] = ${lhs.piece(loaded, 0, j)};
    % endfor
        }
    }
% if staged.copy == "async" and waits:
    wait_group_events(1, &copied);
% endif
</%def>\
<%def name="copy_weights(begin, buffer)">\
    event_t copied = 0;
    for (int line = 0; line < ${staged.depth}; line++) {
    % for strip in range(0, span[1], copy_cols):
        copied = async_work_group_copy(
            &rhs_tiles[${buffer}][line][${strip}],
            ${rhs.address(f"first_col + {strip}", f"min({begin} + line, K - 1)", copy_cols)},
            ${copy_cols}, copied);
    % endfor
    }
</%def>\
<%def name="staged_left(tile, r, j)" buffered="True">lhs_tiles[now][piece + ${j}][down + ${r}]</%def>\
<%def name="staged_right(tile, v, j)" buffered="True">\
*(local const ${tile.piece} *)&rhs_tiles[now][piece + ${j}][across + ${v * tile.vector_step}]\
</%def>\
