<%namespace name="tile" file="tile.mako"/>\
<%namespace name="lhs" file="${context['lhs_file']}"/>\
<%namespace name="rhs" file="${context['rhs_file']}"/>\
${tile.functions()}
// For a few rows: each work-item streams ${t.cols} columns of the weights once, against ${t.rows} row(s).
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

    const int batch = get_global_id(2), row = get_global_id(1) * ${t.rows};
    ${lhs.prepare(t) if thin.quantize == "inside" else ""}\
    ${lhs.locate(t)}
% if walks:
    const int first_col = get_global_id(0) * item_cols, last_col = first_col + min(item_cols, N - first_col);
    for (int col = first_col; col < last_col; col += ${t.cols}) {
        ${product()}
    }
% else:
    const int item = get_local_id(0);
    const int column = item ${f"/ {splits}" if takes_turns else f"% {columns}"};
    const int col = (get_group_id(0) * ${columns} + column) * ${t.cols};
    ${product()}
% endif
}
<%def name="product()">\
    ${rhs.locate(t)}\
    ${tile.declare_totals()}
% if splits == 1:
    ${stream("0", "K")}
    % if walks:
    ${t.total} kept[${t.size}];
    ${tile.finish_on_cpu("kept")}\
    % else:
    ${tile.finish_all()}\
    % endif
% else:
    const int split = item ${f"% {splits}" if takes_turns else f"/ {columns}"};
    for (int begin = split * stretch; begin < K; begin += ${splits} * stretch) {
        const int end = min(begin + stretch, K);
        ${stream("begin", "end")}
    }

    ${tile.share_and_finish(splits, columns, "column")}\
% endif
</%def>\
<%def name="stream(begin, end)">\
    <%tile:segments begin="${begin}" end="${end}">\
        ${rhs.prefetch(t) if thin.prefetch else ""}\
        ${lhs.fetch(t)}\
        ${rhs.fetch(t)}\
        ${tile.multiply(lhs.piece, tile.unpacked)}\
    </%tile:segments>\
</%def>\
