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

    const int item = get_local_id(0);
    const int column = item ${f"/ {splits}" if takes_turns else f"% {columns}"};
    const int batch = get_global_id(2), row = get_global_id(1) * ${t.rows};
    const int col = (get_group_id(0) * ${columns} + column) * ${t.cols};
    ${lhs.locate(t)}\
    ${rhs.locate(t)}\
    ${t.total} total[${t.size}] = {${", ".join(["0"] * t.size)}};

% if splits == 1:
    ${stream("0", "K")}
    ${tile.finish_all(unrolled=t.size <= 2)}
% else:
    const int split = item ${f"% {splits}" if takes_turns else f"/ {columns}"};
    for (int begin = split * stretch; begin < K; begin += ${splits} * stretch) {
        const int end = min(begin + stretch, K);
        ${stream("begin", "end")}
    }

    local ${t.total} shares[${t.size}][${splits}][${columns}];
    % for i in range(t.size):
    shares[${i}][split][column] = total[${i}];
    % endfor
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = split; i < ${t.size}; i += ${splits}) {
        const int out_row = row + i / ${t.vectors}, out_col = col + i % ${t.vectors} * ${t.width};
        if (out_row < M && out_col < N) {
            ${t.total} whole = shares[i][0][column];
            for (int other = 1; other < ${splits}; other++) whole += shares[i][other][column];
            ${tile.finish("whole", "N - out_col", "out_row", "out_col")}
        }
    }
% endif
}
<%def name="stream(begin, end)">\
    <%tile:segments begin="${begin}" end="${end}">\
        ${lhs.fetch(t)}\
        ${rhs.fetch(t)}\
        ${tile.multiply(lhs.piece, tile.unpacked)}\
    </%tile:segments>\
</%def>\
