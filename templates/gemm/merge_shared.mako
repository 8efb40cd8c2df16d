## merge.mako for a GPU and many splits: `members` work-items share those of one vector.
<%page args="kernel, tile, rhs_file, totals, members"/>\
<%namespace name="finish" file="finish.mako"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
% if tile.is_scaled_last:
${rhs.functions(tile)}
% endif
// Adds up the totals that the splits of K have left, always in the same order, and finishes them.
${kernel.signature} {
    ${kernel.pointers}

    ${add_up(kernel.local_size[0] // members)}\
}
<%def name="add_up(abreast)">\
    local ${tile.total} shares[${members}][${abreast}];
    const int member = ${over("get_local_id(0)", abreast)}, column = ${modulo("get_local_id(0)", abreast)};
    const long place = ${times("get_group_id(0)", abreast)} + column, line = place / row_items;
    const int batch = line / M, row = line % M, col = (place - line * row_items) * item_cols;
    ${tile.total} whole = 0;
    if (line < lines) {
        for (int group_split = member; group_split < group_splits; group_split += ${members}) {
            whole += ${totals.read(tile.width, "col", "N - col")};
        }
    }
    shares[member][column] = whole;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (line < lines && member == 0) {
        for (int other = 1; other < ${members}; other++) whole += shares[other][column];
        ${finish.vector("whole", "N - col", "row", "col")}
    }
</%def>\
