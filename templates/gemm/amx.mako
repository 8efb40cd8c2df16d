## `amx` is the config, and `tile` one row of a strip. One instruction takes `depth` of K.
## Tile registers 0 to 3 hold sums, 4 and 5 rows, and 6 and 7 weights.
<%page args="kernel, tile, grid, lhs_file, rhs_file, amx, depth, groups_at_once, prefetch"/>\
<%namespace name="place" file="grid.mako"/>\
<%namespace name="sums" file="sums.mako"/>\
<%namespace name="finish" file="finish.mako"/>\
<%namespace name="tiles" file="tile_registers.mako"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
${rhs.functions(tile)}
// One work-item takes a strip of ${tile.cols} columns. It unpacks a block of the strip's weights into signed bytes.
// The matrix unit multiplies ${amx.rows} rows at a time by them, and the vector unit scales the sums.
${kernel.signature} {
    ${kernel.pointers}

    ${place.locate()}\
    const int first_row = down * item_rows, last_row = first_row + min(item_rows, M - first_row);
    const int col = across * ${tile.cols};
    ${tile.piece} weights[${amx.block_depth // 4}][2];
    ${tile.sum} products[${groups_at_once}][${amx.rows}][2];
    ${tile.total} totals[${amx.block_rows}][2];
    ${tiles.configure([(16, 64)] * 4 + [(16, depth)] * 2 + [(depth // 4, 64)] * 2)}
    ${rhs.locate(tile)}\

    for (int begin = 0; begin < K; begin += block_depth) {
        const int end = begin + min(block_depth, K - begin);
        ${unpack()}

        for (int top = first_row; top < last_row; top += ${amx.rows}) {
            global const char *rows = (global const char *)(x_pieces + top * x_row_step);
            const int bottom = min(top + ${amx.rows}, last_row);
            const int step = ${groups_at_once * tile.group if tile.group else "block_depth"};
            for (int first = begin; first < end; first += step) {
                ${multiply()}
                ${fold()}
            }
            for (int row = top; row < bottom && end == K; row++) {
                ${tile.total} total[2] = {totals[row - first_row][0], totals[row - first_row][1]}, kept[2];
                ${finish.on_cpu("kept")}
            }
        }
    }
    ${tiles.release()}
}
<%def name="unpack()">\
    int k = begin;
    while (k < end) {
        const int group = ${tile.depth.group_of("k")}, stop = ${f"min(k + {tile.group}, end)" if tile.group else "end"};
        ${rhs.prefetch_group(tile) if prefetch else ""}\
        for (; k < stop; k += 4) {
            ${rhs.prefetch(tile) if prefetch else ""}\
            ${rhs.fetch(tile)}\
% for v in range(2):
            weights[(uint)(k - begin) / 4][${v}] = ${sums.unpacked(tile, v, 0)};
% endfor
        }
    }
    // The last instruction may reach past K, where the rows hold anything.
    for (; k % ${depth}; k += 4) weights[(k - begin) / 4][0] = weights[(k - begin) / 4][1] = 0;\
</%def>\
<%def name="multiply()">\
    for (int n = 0, k = first; n < ${groups_at_once}; n++) {
% for sum in range(amx.rows // 8):
        ${tiles.zero(sum)}
% endfor
        for (const int stop = ${f"min(k + {tile.group}, end)" if tile.group else "end"}; k < stop; k += ${depth}) {
% for v in range(2):
            ${tiles.load(6 + v, f"&weights[(uint)(k - begin) / 4][{v}]", 128)}
% endfor
% for half in range(amx.rows // 16):
            ${tiles.load(4 + half, plus("rows + k", times(64 * half, "x_row_step")), "x_row_step * 4")}
    % for v in range(2):
            ${tiles.multiply(2 * half + v, 4 + half, 6 + v)}
    % endfor
% endfor
        }
% for sum in range(amx.rows // 8):
        ${tiles.store(sum, f"&products[n][{sum // 2 * 16}][{sum % 2}]", 128)}
% endfor
    }\
</%def>\
<%def name="fold()">\
    for (int row = top; row < bottom; row++) {
        ${sums.declare_totals()}
        if (first) total[0] = totals[row - first_row][0], total[1] = totals[row - first_row][1];
        #pragma unroll
        for (int n = 0; n < ${groups_at_once}; n++) {
            const int group = ${f"(uint)first / {tile.group} + n" if tile.group else 0};
            const ${tile.sum} sum0_0 = products[n][row - top][0], sum0_1 = products[n][row - top][1];
            ${sums.fold()}\
        }
        totals[row - first_row][0] = total[0], totals[row - first_row][1] = total[1];
    }\
</%def>\
