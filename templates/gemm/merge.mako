## The second pass of a product whose K was split across work-groups. `tile` is one vector of the first pass's tile.
<%page args="kernel, tile, rhs_file, totals"/>\
<%namespace name="finish" file="finish.mako"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
% if tile.is_scaled_last:
${rhs.functions(tile)}
% endif
// Adds up the totals that the splits of K have left, always in the same order, and finishes them.
${kernel.signature} {
    ${kernel.pointers}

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
}
