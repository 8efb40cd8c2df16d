## Split-K's second pass. `splits` work-items share the partial sums of one vector, which is as wide as those of `tile`.
<%page args="kernel, tile, rhs_file, totals, splits"/>\
<%namespace name="finish" file="finish.mako"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
% if tile.is_scaled_last:
${rhs.functions(tile)}
% endif
// Adds up the totals that the splits of K have left, always in the same order, and finishes them.
${kernel.signature} {
    ${kernel.pointers}

% if splits > 1:
    ${add_up(kernel.local_size[0] // splits)}\
% else:
    const long item = get_global_id(0), line = item / row_items;
    if (line >= lines) return;
    const int batch = line / M, row = line % M, first_col = (item - line * row_items) * item_cols;
    for (int col = first_col; col < N && col - first_col < item_cols; col += ${tile.width}) {
        ${tile.total} whole = 0;
        for (int group_split = 0; group_split < group_splits; group_split++) {
            whole += ${totals.read(tile.width, "col", "N - col")};
        }
        ${finish.vector("whole", "N - col", "row", "col")}
    }
% endif
}
<%def name="add_up(abreast)">\
    local ${tile.total} shares[${splits}][${abreast}];
    const int split = ${over("get_local_id(0)", abreast)}, column = ${modulo("get_local_id(0)", abreast)};
    const long place = ${times("get_group_id(0)", abreast)} + column, line = place / row_items;
    const int batch = line / M, row = line % M, col = (place - line * row_items) * item_cols;
    ${tile.total} whole = 0;
    if (line < lines) {
        for (int group_split = split; group_split < group_splits; group_split += ${splits}) {
            whole += ${totals.read(tile.width, "col", "N - col")};
        }
    }
    shares[split][column] = whole;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (line < lines && split == 0) {
        for (int other = 1; other < ${splits}; other++) whole += shares[other][column];
        ${finish.vector("whole", "N - col", "row", "col")}
    }
</%def>\
