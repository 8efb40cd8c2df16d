<%namespace name="sums" file="sums.mako"/>\
<%namespace name="lhs" file="${context['lhs_file']}"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
${sums.functions()}
// For a few rows: each work-item streams ${tile.cols} columns of the weights once, against ${tile.rows} row(s).
% if splits > 1:
//
//     +------+------+
//     | item | item |  split 0     ${splits} work-items share the K of a tile,
//     +------+------+              and add up their totals in local memory
//     | item | item |  split 1
//     +------+------+
% endif
${kernel.signature} {
    ${kernel.pointers}

    const int batch = get_global_id(2), row = get_global_id(1) * ${tile.rows};
    ${lhs.prepare(tile) if thin.quantize == "inside" else ""}\
    ${lhs.locate(tile)}
% if walks:
    const int first_col = get_global_id(0) * item_cols, last_col = first_col + min(item_cols, N - first_col);
    for (int col = first_col; col < last_col; col += ${tile.cols}) {
        ${product()}
    }
% else:
    const int item = get_local_id(0);
    const int column = item ${f"/ {splits}" if interleaves else f"% {columns}"};
    const int col = (get_group_id(0) * ${columns} + column) * ${tile.cols};
    ${product()}
% endif
}
<%def name="product()">\
    ${rhs.locate(tile)}\
    ${sums.declare_totals()}
% if splits == 1:
    ${stream("0", "K")}
    % if walks:
    ${tile.total} kept[${tile.size}];
    ${sums.finish_on_cpu("kept")}\
    % else:
    ${sums.finish_all()}\
    % endif
% else:
    const int split = item ${f"% {splits}" if interleaves else f"/ {columns}"};
    for (int begin = split * stretch; begin < K; begin += ${splits} * stretch) {
        const int end = min(begin + stretch, K);
        ${stream("begin", "end")}
    }

    ${sums.share_and_finish(splits, columns, "column")}\
% endif
</%def>\
<%def name="stream(begin, end)">\
    <%sums:segments begin="${begin}" end="${end}">\
        ${rhs.prefetch(tile) if thin.prefetch else ""}\
        ${lhs.fetch(tile)}\
        ${rhs.fetch(tile)}\
        ${sums.multiply(lhs.piece, sums.unpacked)}\
    </%sums:segments>\
</%def>\
